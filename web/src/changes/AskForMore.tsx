import { post } from "../api/client";
import type { Change } from "../api/types";
import { say } from "../ui/Action";
import { reveal, revealName } from "../ui/Code";
import { Form, TextArea, type Values } from "../ui/Form";
import { Notice } from "../ui/Page";
import { isWritten, toMessage, whereIs } from "./comments";
import { useComments } from "./useComments";

/** Sends the agent one message, with the person's words and all their comments on lines. */
export function AskForMore({ change, onDone }: { change: Change; onDone: () => void }) {
  const { comments, remove } = useComments(change.session_id);
  const written = comments.filter(isWritten);
  async function send({ text = "" }: Values) {
    const message = toMessage(text, written);
    if (!message) throw new Error("Write what the agent should do.");
    await post(`/sessions/${change.session_id}/messages`, { text: message });
    remove(comments);
    say("Sent to the agent.");
    onDone();
  }
  return (
    <Form submit="Send" draft={`more.${change.session_id}`} onSubmit={send}>
      {written.map((comment) => (
        <div key={comment.id} class="sent-comment">
          <p class="muted small">
            {revealName(comment.path)}, {whereIs(comment)}
          </p>
          <code class="clip">{reveal(comment.quote)}</code>
          <p class="verbatim">{comment.text}</p>
        </div>
      ))}
      <TextArea label={written.length ? "Further instructions (optional)" : "What should the agent do?"} name="text" />
      {change.merge && <Notice tone="warn">Sending a message removes the change from the merge queue.</Notice>}
    </Form>
  );
}
