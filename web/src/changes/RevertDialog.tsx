import { post, Problem } from "../api/client";
import type { Schemas } from "../api/types";
import { say, warn } from "../ui/Action";
import { revealName } from "../ui/Code";
import { Dialog } from "../ui/Dialog";
import { Form } from "../ui/Form";

type Props = { session: string; revert: Schemas["Revert"]; onClose: () => void };

/** Asks before a file or a hunk is reverted. `revert` names the tree that the person saw, so nothing newer is lost. */
export function RevertDialog({ session, revert, onClose }: Props) {
  async function submit() {
    try {
      await post(`/changes/${session}/revert`, revert);
      say("Reverted. The agent will be told.");
    } catch (error) {
      // Asking again with the same tree cannot help. The form has the diff fetched again.
      if (!(error instanceof Problem && error.status === 409)) throw error;
      warn(`Nothing was reverted: ${error.message}`);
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
