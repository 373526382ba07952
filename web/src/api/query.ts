import { useEffect, useState } from "preact/hooks";
import { messageOf } from "../format";
import { get, getAll, Problem } from "./client";
import { changes } from "./feed";
import type { Page } from "./types";

const POLL_MS = 3000;

/** After an error, `data` is what was last fetched. With `isMissing` there is none, since the thing does not exist. */
export type Query<T> = { data?: T; error?: string; isMissing?: boolean };

/** The kinds of event that change how a session stands. */
export const SESSION_EVENTS = [
  "session",
  "turn",
  "title",
  "interaction",
  "worktree",
  "child",
  "host",
  "event",
  "change",
  "merge",
  "rewind",
  "files",
];

/** Fetches a path, and again after any action, any reconnection and each event of the given kinds. */
export function useQuery<T>(path: string | null, kinds: string[] = [], load: typeof get<T> = get): Query<T> {
  const [state, setState] = useState<Query<T> & { path?: string }>({});
  useEffect(() => {
    if (!path) return;
    const gone = new AbortController();
    let isLoading = false;
    let isStale = false;
    // One request at a time, so that replies cannot overtake each other.
    const update = async () => {
      isStale = true;
      if (isLoading) return;
      isLoading = true;
      while (isStale && !gone.signal.aborted) {
        isStale = false;
        const result = await load(path, gone.signal).then(
          (data): Query<T> => ({ data, error: undefined, isMissing: false }),
          (error: unknown): Query<T> => ({
            error: messageOf(error),
            ...(error instanceof Problem && error.status === 404 && { data: undefined, isMissing: true }),
          }),
        );
        if (!gone.signal.aborted) setState((old) => ({ ...(old.path === path && old), ...result, path }));
      }
      isLoading = false;
    };
    void update();
    const unsubscribe = changes.subscribe((seen) => {
      if (seen === "all" || kinds.some((kind) => seen.has(kind))) void update();
    });
    return () => {
      gone.abort();
      unsubscribe();
    };
  }, [path]);
  return state.path === path ? state : {};
}

/** All the items of a list. */
export function useList<T>(path: string | null, kinds: string[] = []): Query<T[]> {
  const { data, error } = useQuery<Page<T>>(path, kinds, getAll);
  return { data: data?.items, error };
}

/** For what changes with no event: has the queries that name this kind fetched every few seconds. */
export function usePolling(kind: string, { isOn = true, everyMs = POLL_MS } = {}) {
  useEffect(() => {
    if (!isOn) return;
    const timer = setInterval(() => document.hidden || changes.set(new Set([kind])), everyMs);
    return () => clearInterval(timer);
  }, [isOn, everyMs]);
}
