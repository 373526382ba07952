// How a change stands, in words.

import type { Change, Schemas } from "../api/types";

export const isOpen = ({ status }: Change) => status !== "merged" && status !== "discarded";

/** Whether the agent or Drover is at work on it, and needs nobody. */
export const isBusy = ({ status, attention }: Change) => status === "working" && !attention;

export const nameOf = ({ title, task, branch }: Change) => title || task.trim().split("\n")[0] || branch;

export function stateOf(change: Change) {
  if (!isOpen(change)) return change.status;
  if (change.attention && change.status !== "failed") return "needs you";
  if (change.merge) return "merging";
  return change.status === "in_review" ? "in review" : change.status;
}

type Verdict = Pick<Schemas["CheckResult"], "passed" | "stale"> & { pending?: boolean };

/** A pass on other files proves nothing about these, so it is never shown as one. */
export function verdictOf({ pending, passed, stale }: Verdict) {
  if (pending) return "pending";
  if (stale) return "stale";
  return passed ? "passed" : "failed";
}

/** The worst of its checks. */
export function checksInBrief({ checks }: Change) {
  const verdicts = checks.map(verdictOf);
  const worst = (["failed", "stale", "pending", "passed"] as const).find((verdict) => verdicts.includes(verdict));
  return worst ? `checks ${worst}` : "no check";
}

/** Where it stands in its merge queue, given all the open changes. */
export function placeInQueue({ session_id, merge }: Change, open?: Change[]) {
  if (!merge) return undefined;
  if (merge.stage === "mending") return `Sent back to the agent to fix (round ${merge.rounds})`;
  if (merge.stage === "landing") return "Being updated, checked and merged";
  if (!open) return "Waiting in the queue";
  const ahead = open.filter(({ session_id: other, merge: theirs }) => {
    if (other === session_id || theirs?.queue !== merge.queue || theirs.stage === "mending") return false;
    return theirs.stage === "landing" || Date.parse(theirs.since) < Date.parse(merge.since);
  });
  return ahead.length === 0 ? "Next in the queue" : `Number ${ahead.length + 1} in the queue`;
}
