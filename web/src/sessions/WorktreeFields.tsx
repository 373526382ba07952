import { useState } from "preact/hooks";
import type { Schemas } from "../api/types";
import { useSavedField } from "../ui/drafts";
import { Check, Field, type Values } from "../ui/Form";

/** More than a branch's name can use. */
const MAX_TOPIC_CHARACTERS = 200;

/** A checkbox's state, which is kept in its form's draft. */
function useTick(name: string, initial = false) {
  const [saved, remember] = useSavedField(name);
  const [isTicked, setTicked] = useState(saved === undefined ? initial : Boolean(saved));
  function set(value: boolean) {
    setTicked(value);
    remember(value ? "on" : "");
  }
  return [isTicked, set] as const;
}

/** Whether a new session works in a worktree, and where that work goes. */
export function WorktreeFields({ initial = {} }: { initial?: Partial<Schemas["NewSession"]> }) {
  const [wantsWorktree, setWantsWorktree] = useTick("worktree", initial.worktree);
  const [wantsPullRequest, setWantsPullRequest] = useTick("pull_request", initial.pull_request);
  // A pull request needs a worktree.
  const hasWorktree = wantsWorktree || wantsPullRequest;
  function chooseWorktree(isWanted: boolean) {
    setWantsWorktree(isWanted);
    if (!isWanted) setWantsPullRequest(false);
  }
  return (
    <>
      <Check name="worktree" label="Work in a git worktree" value={hasWorktree} onEdit={chooseWorktree} />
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
          defaultValue={initial.base ?? undefined}
          placeholder="The branch that is checked out"
          hint="The work starts from this branch, and is merged into it."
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
