import { useIsOwner } from "../access/role";
import type { Schemas } from "../api/types";
import { plural } from "../format";
import { DialogButton } from "../ui/Dialog";
import { Empty } from "../ui/Page";
import { AskForMore } from "./AskForMore";
import { ChangeActions } from "./ChangeActions";
import { TaskAndAnswer } from "./ChangeCard";
import { ChangeFacts, Concerns } from "./ChangeFacts";
import { CommentBox } from "./CommentBox";
import { isWritten } from "./comments";
import { Proof } from "./Proof";
import { useLookAgain } from "./queries";
import { ReviewDiff } from "./ReviewDiff";
import { isOpen } from "./state";
import { useComments } from "./useComments";

/** A change's page: what can be done with it, its diff, and its proof beside that. */
export function Review({ change }: { change: Schemas["ChangeDetail"] }) {
  const { comments } = useComments(change.session_id);
  const written = comments.filter(isWritten).length;
  const hasEnded = !isOpen(change);
  const maySend = useIsOwner() && !hasEnded && written > 0;
  useLookAgain(`/changes/${change.session_id}`);
  return (
    <>
      <section class="scroll" tabIndex={0} aria-label="Review">
        <div class="review">
          <div class="overview stack">
            <ChangeActions change={change} />
            <Concerns change={change} />
            <ChangeFacts change={change} />
            <details class="result">
              <summary class="name">The task and the last answer</summary>
              <div class="stack">
                <TaskAndAnswer change={change} />
              </div>
            </details>
          </div>
          <Proof change={change} />
          {hasEnded ? (
            <div class="files stack">
              <Empty icon="check" title={`This change has been ${change.status}`}>
                Its checks are still shown, but its diff is no longer available.
              </Empty>
              {written > 0 && <h3>Comments that you did not send</h3>}
              {comments.filter(isWritten).map(({ id }) => (
                <CommentBox key={id} session={change.session_id} id={id} showsLine />
              ))}
            </div>
          ) : (
            <ReviewDiff change={change} />
          )}
        </div>
      </section>
      {maySend && (
        <div class="unsent spread">
          <span class="muted small">Your comments go to the agent as one message.</span>
          <DialogButton class="primary" label={`Send ${plural(written, "comment")}…`} title="Send your comments">
            {(close) => <AskForMore change={change} onDone={close} />}
          </DialogButton>
        </div>
      )}
    </>
  );
}
