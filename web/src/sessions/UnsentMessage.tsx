import { Action } from "../ui/Action";
import { forgetUnsent, useUnsent } from "./unsent";

/** What was typed for a session that takes no more messages, so that it can be copied. */
export function UnsentMessage({ session }: { session: string }) {
  const { text, images, isEmpty } = useUnsent(session);
  if (isEmpty) return null;
  return (
    <section class="card stack" aria-label="Your unsent message">
      <div class="spread">
        <h2>Your unsent message</h2>
        <Action class="quiet" run={() => forgetUnsent(session)}>
          Discard
        </Action>
      </div>
      {text && <p class="said verbatim">{text}</p>}
      {images.length > 0 && (
        <div class="actions attachments">
          {images.map((url, index) => (
            <img key={index} src={url} alt={`Unsent image ${index + 1}`} />
          ))}
        </div>
      )}
    </section>
  );
}
