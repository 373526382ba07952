import type { Event, Schemas } from "../api/types";
import type { Entry } from "./transcript";

const note = (text: string, url?: string): Entry => ({ kind: "note", text, url });
const warning = (text: string): Entry => ({ kind: "note", tone: "warn", text });

/** What a transcript says about an event of its change. Most steps on the way, such as a commit, say nothing. */
export function changeNotes({ type, data }: Event): Entry[] {
  switch (type) {
    case "change.requested":
      return requested(data.request);
    case "change.action_finished":
      if (data.outcome.type !== "opened") return [];
      return [note(`Opened pull request #${data.outcome.number}`, data.outcome.url)];
    case "change.paused":
      return [warning(data.text)];
    case "merge.stopped":
      return [(data.by_person ? note : warning)(`Not merged: ${data.reason}`)];
    case "worktree.closed":
      return closed(data);
    default:
      return [];
  }
}

function requested(request: Schemas["ChangeRequest"]): Entry[] {
  switch (request.type) {
    case "merge":
      return [note(request.force ? "Joined the merge queue as a forced merge" : "Joined the merge queue")];
    case "auto_merge":
      return [note("Joined the merge queue because auto_merge is set")];
    case "revert":
      return [note(`A person reverted changes to ${request.path}`)];
    default:
      return [];
  }
}

function closed({ merged, into, kept_in, kept_on }: Schemas["WorktreeClosed"]) {
  const notes = [note(merged ? `Merged into ${into ?? "its base"}` : "The worktree was discarded")];
  if (kept_in) notes.push(note(`The files that git ignores are kept in ${kept_in}`));
  if (kept_on) notes.push(note(`The work that was not in the pull request is kept on the branch ${kept_on}`));
  return notes;
}
