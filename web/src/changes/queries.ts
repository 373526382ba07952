// Live queries pass `refresh=false`. A look at a worktree can cause an event, which would cause the next look.

import { useEffect, useRef } from "preact/hooks";
import { get } from "../api/client";
import { useList, useQuery } from "../api/query";
import type { Change, Schemas } from "../api/types";

/** The kinds of event that change how a change stands. */
export const CHANGE_EVENTS = ["change", "merge", "worktree", "turn", "title", "session"];

/** All the changes that a filter, such as `open=true`, selects. */
export const useChanges = (filter: string | null) =>
  useList<Change>(filter && `/changes?${filter}&refresh=false`, CHANGE_EVENTS);

export const useChange = (id: string | null) =>
  useQuery<Schemas["ChangeDetail"]>(id && `/changes/${id}?refresh=false`, CHANGE_EVENTS);

/** Has the server look once for edits that were made by hand. What it finds arrives through the feed. */
export function useLookAgain(path: string) {
  useEffect(() => {
    const gone = new AbortController();
    // The live query beside this one shows any error.
    get(path, gone.signal).catch(() => undefined);
    return () => gone.abort();
  }, [path]);
}

/** A change's diff, fetched again when its files may have changed. With `isHeld`, the one on screen stays. */
export function useDiff({ session_id, tree, revision }: Change, isHeld: boolean) {
  const load = (_key: string, signal?: AbortSignal) =>
    get<Schemas["ChangeDiff"]>(`/changes/${session_id}/diff`, signal);
  const { data, error } = useQuery(`diff of ${tree} ${revision}`, [], load);
  const shown = useRef(data);
  if (data && !isHeld) shown.current = data;
  return { data: shown.current, error };
}
