import { post, Problem } from "../api/client";
import type { Schemas } from "../api/types";
import { capitalise } from "../format";
import { say, warn } from "../ui/Action";
import { revealName } from "../ui/Code";
import { Dialog } from "../ui/Dialog";
import { Form } from "../ui/Form";
import { dismiss } from "../ui/messages";

type Props = { session: string; revert: Schemas["Revert"]; onClose: () => void };

/** The latest refusal. It outlasts its dialog, and stays on the screen until the next try. */
let refusal: string | undefined;

/** Asks before a file or a hunk is reverted. `revert` names the tree that the person saw, so nothing newer is lost. */
export function RevertDialog({ session, revert, onClose }: Props) {
  async function submit() {
    dismiss(refusal);
    try {
      await post(`/changes/${session}/revert`, revert);
      say("Reverted. The agent will be told.");
    } catch (error) {
      // Asking again with the same tree cannot help. The form has the diff fetched again.
      if (!(error instanceof Problem && error.status === 409)) throw error;
      refusal = capitalise(error.message);
      warn(refusal);
    }
    onClose();
  }
  return (
    <Dialog title={revert.hunk ? "Revert this hunk?" : "Revert this file?"} onClose={onClose}>
      <Form submit="Revert" isDangerous onSubmit={submit}>
        <p>
          {revert.hunk && (
            <>
              The lines <code>{revert.hunk}</code> of{" "}
            </>
          )}
          <code>{revealName(revert.path ?? "")}</code> will be restored from the base branch. The changes there will be
          lost.
        </p>
      </Form>
    </Dialog>
  );
}
