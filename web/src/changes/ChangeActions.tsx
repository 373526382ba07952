import type { ComponentChildren } from "preact";
import { useState } from "preact/hooks";
import { useIsOwner } from "../access/role";
import { post } from "../api/client";
import type { Change } from "../api/types";
import { Merge } from "../sessions/Merge";
import { Action, Destroy, say } from "../ui/Action";
import { DialogButton } from "../ui/Dialog";
import { Check, Form, type Values } from "../ui/Form";
import { Notice } from "../ui/Page";
import { AskForMore } from "./AskForMore";
import { isBusy, isOpen } from "./state";

/** What an owner can do with a change now. `children` come first, for every role. */
export function ChangeActions({ change, children }: { change: Change; children?: ComponentChildren }) {
  const { session_id: id, checks, merge, files } = change;
  const isOwner = useIsOwner();
  const mayAct = isOwner && isOpen(change);
  const mayClear = isOwner && !isOpen(change) && change.needs_person;
  const mayDecide = mayAct && !isBusy(change);
  const mayDeliver = mayDecide && !merge && files > 0;
  const publishing = publishingLabel(change);
  const isClean = !change.attention && change.blockers.length + change.warnings.length === 0;
  if (!mayAct && !mayClear && !children) return null;
  return (
    <div class="actions">
      {children}
      {mayDeliver && (
        <>
          <DialogButton class={isClean ? "primary" : undefined} label="Merge…" title="Merge the change">
            {(close) => <Merge id={id} change={change} onDone={close} />}
          </DialogButton>
          <DialogButton label={`${publishing}…`} title={publishing}>
            {(close) => <Publish change={change} onDone={close} />}
          </DialogButton>
        </>
      )}
      {mayAct && (
        <DialogButton label="Ask for more…" title="Ask for more">
          {(close) => <AskForMore change={change} onDone={close} />}
        </DialogButton>
      )}
      {mayDecide && !merge && checks.some(({ from_forge }) => !from_forge) && (
        <Action run={() => post(`/changes/${id}/check`)}>Check again</Action>
      )}
      {mayAct && merge && <Action run={() => post(`/sessions/${id}/interrupt`)}>Stop the merge</Action>}
      {(mayDecide || mayClear) && <Discard id={id} change={change} />}
    </div>
  );
}

export function Discard({ id, change }: { id: string; change?: Change }) {
  const discard = () => post(`/sessions/${id}/discard`);
  // With no worktree there is nothing to lose: the change only leaves the inbox.
  if (change && !change.has_worktree) return <Action run={discard}>Dismiss</Action>;
  const number = change && isOpen(change) && change.pull_request?.number;
  const loss = "The changes in the worktree will be lost.";
  const effect = number ? `${loss} Pull request #${number} will be closed.` : loss;
  return <Destroy verb="Discard" what="the worktree" effect={effect} run={discard} />;
}

function publishingLabel({ pull_request, wants_pull_request, attention }: Change) {
  if (attention && (pull_request || wants_pull_request)) return "Continue";
  return pull_request ? "Update the pull request" : "Open a pull request";
}

function Publish({ change, onDone }: { change: Change; onDone: () => void }) {
  const { session_id, branch, pull_request, attention } = change;
  // Work that arrives while the dialog is open has not been seen.
  const [shownTree] = useState(change.tree);
  async function publish({ force }: Values) {
    await post(`/changes/${session_id}/pull_request`, { force: Boolean(force), tree: shownTree });
    say(`Drover is ${pull_request ? "updating" : "opening"} the pull request.`);
    onDone();
  }
  return (
    <Form submit={publishingLabel(change)} onSubmit={publish}>
      {attention && <Notice tone="warn">{attention.text}</Notice>}
      <p>
        Drover commits the work, and pushes <code>{branch}</code> to the forge. It then follows the pull request: the
        agent answers reviews and fixes failed checks.
      </p>
      {attention?.kind === "refused" && (
        <Check
          key={attention.text}
          name="force"
          label="Publish anyway, even with unexpected content such as a very large file"
        />
      )}
    </Form>
  );
}
