import { useState } from "preact/hooks";
import { Check, Field, type Values } from "../ui/Form";

/** More than a branch's name can use. */
const MAX_TOPIC_CHARACTERS = 200;

/** Whether a new session works in a worktree, and where that work goes. */
export function WorktreeFields() {
  const [wantsWorktree, setWantsWorktree] = useState(false);
  const [wantsPullRequest, setWantsPullRequest] = useState(false);
  // A pull request needs a worktree.
  const hasWorktree = wantsWorktree || wantsPullRequest;
  function chooseWorktree(isWanted: boolean) {
    setWantsWorktree(isWanted);
    if (!isWanted) setWantsPullRequest(false);
  }
  return (
    <>
      <Check name="worktree" label="Work in a git worktree of its own" value={hasWorktree} onEdit={chooseWorktree} />
      <Check
        name="pull_request"
        label="Open a pull request when the work is done"
        value={wantsPullRequest}
        onEdit={setWantsPullRequest}
      />
      {hasWorktree && (
        <Field
          label="Base branch"
          name="base"
          placeholder="The one that is checked out"
          hint="The work starts from it, and is merged into it."
        />
      )}
    </>
  );
}

/** The branch is named after the start of `task`, or without one after the schedule or the workflow. */
export function readWorktree({ worktree, pull_request, base }: Values, task = "") {
  if (!worktree) return {};
  return {
    worktree: true,
    pull_request: Boolean(pull_request),
    base: base?.trim() || undefined,
    topic: [...task.trim()].slice(0, MAX_TOPIC_CHARACTERS).join("") || undefined,
  };
}
