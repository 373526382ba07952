import { useLayoutEffect, useRef } from "preact/hooks";
import { Store, useStore } from "../store";
import { reveal, revealName } from "../ui/Code";
import { whereIs } from "./comments";
import { useComments } from "./useComments";

/** The comment whose field is to get the focus, which may not be on the screen yet. */
const wanted = new Store<string | null>(null);

export const focusComment = (id: string) => wanted.set(id);
export const isCommentField = (target: EventTarget | null) =>
  target instanceof Element && target.matches(".comment textarea");

/** An unsent comment, which can be edited until it is sent. `showsLine` is for one that is not beneath its line. */
export function CommentBox({ session, id, showsLine }: { session: string; id: string; showsLine?: boolean }) {
  const { comments, update, remove } = useComments(session);
  const comment = comments.find((other) => other.id === id);
  const field = useRef<HTMLTextAreaElement>(null);
  const isWanted = useStore(wanted) === id;
  useLayoutEffect(() => {
    if (!isWanted) return;
    field.current?.focus();
    wanted.set(null);
  }, [isWanted]);
  if (!comment) return null;
  const where = `${revealName(comment.path)}, ${whereIs(comment)}`;
  return (
    <div class="comment">
      {showsLine && (
        <p class="muted small">
          {where}
          <code class="clip">{reveal(comment.quote)}</code>
        </p>
      )}
      <textarea
        ref={field}
        rows={2}
        aria-label={`Your comment on ${where}`}
        placeholder="What should change here?"
        value={comment.text}
        onInput={({ currentTarget }) => update(id, { text: currentTarget.value })}
        onKeyDown={({ key, currentTarget }) => key === "Escape" && currentTarget.blur()}
      />
      <button class="quiet" aria-label={`Delete your comment on ${where}`} onClick={() => remove([comment])}>
        Delete
      </button>
    </div>
  );
}
