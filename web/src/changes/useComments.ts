import { useMemo } from "preact/hooks";
import { readDraft, useDraft, writeDraft } from "../ui/drafts";
import { parseComments, type Comment, type Place } from "./comments";

/** A change's unsent comments. They are a draft, so a reload loses nothing, and all tabs share them. */
export function useComments(session: string) {
  const draft = `comments.${session}`;
  const { list } = useDraft(draft);
  const latest = () => parseComments(readDraft(draft).list);
  const save = (comments: Comment[]) => writeDraft(draft, comments.length ? { list: JSON.stringify(comments) } : {});

  return {
    comments: useMemo(() => parseComments(list), [list]),
    /** Starts an empty comment, and returns its id. */
    add(place: Place) {
      const id = crypto.getRandomValues(new Uint32Array(2)).join("-");
      save([...latest(), { ...place, id, text: "" }]);
      return id;
    },
    update: (id: string, change: Partial<Comment>) =>
      save(latest().map((comment) => (comment.id === id ? { ...comment, ...change } : comment))),
    remove: (gone: Comment[]) => save(latest().filter(({ id }) => !gone.some((other) => other.id === id))),
  };
}
