import { useLayoutEffect, useState } from "preact/hooks";
import { readDraft, writeDraft, type Draft } from "./drafts";

type Filter = (name: string, value: unknown) => boolean;

const only = <Fields extends object>(fields: Fields, isKept: Filter) =>
  Object.fromEntries(Object.entries(fields).filter((entry) => isKept(...entry))) as Fields;

/**
 * The state of a form that edits something. It holds only what the person has changed, so the other fields follow
 * `stored`, and saving never puts back a value that has been changed elsewhere. A form of texts with no secret among
 * them can name a `draft`, in which the changes are kept until they are saved.
 */
export function useEdits<T extends Record<string, string | boolean>>(stored: T, draft?: string) {
  const [changes, setChanges] = useState(() => (draft ? readDraft(draft) : {}) as Partial<T>);
  useLayoutEffect(() => {
    if (draft) writeDraft(draft, changes as Draft);
  }, [changes]);
  const values: T = { ...stored, ...changes };
  const keep = (isKept: Filter) => setChanges((old) => only(old, isKept));

  function set(name: keyof T, value: string | boolean) {
    if (value === stored[name]) keep((other) => other !== name);
    else setChanges((old) => ({ ...old, [name]: value }));
  }

  return {
    hasChanges: Object.keys(changes).length > 0,
    discard: () => setChanges({}),
    /** The properties that tie a `Field`, a `Select` or a `Check` to one value. */
    bind: <Name extends keyof T>(name: Name) => ({
      value: values[name],
      onEdit: (value: string | boolean) => set(name, value),
    }),
    /** Sends the changes. What is typed meanwhile stays for the next save. */
    async save(send: (changes: Partial<T>) => Promise<unknown>) {
      await send(changes);
      const isUnsent: Filter = (name, value) => changes[name] !== value;
      keep(isUnsent);
      // The form may have left the screen, and then its effect no longer updates the draft.
      if (draft) writeDraft(draft, only(readDraft(draft), isUnsent));
    },
  };
}
