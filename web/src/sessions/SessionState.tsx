import { SESSION_EVENTS, usePolling } from "../api/query";
import type { Session } from "../api/types";
import { Status } from "../ui/Page";

/** What a session is doing changes with each step. That is polled, since a busy feed would have it fetched nonstop. */
const PROGRESS = "progress";

/** When to fetch a session again, for its state and detail. */
export const STATE_EVENTS = [...SESSION_EVENTS, PROGRESS];

/** To be shown while a session on the screen is at work. */
export function PollProgress() {
  usePolling(PROGRESS);
  return null;
}

export function SessionState({ session: { state } }: { session: Session }) {
  // Waiting for a child or a command must not look like waiting for a person.
  return <Status status={state.replaceAll("_", " ")} tone={state === "waiting" ? "accent" : undefined} />;
}
