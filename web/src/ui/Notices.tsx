import { Notice } from "./Page";

/** A notice for each error, and then one for each note. */
export function Notices({ errors = [], notes = [] }: { errors?: string[]; notes?: string[] }) {
  return (
    <>
      {errors.map((error) => (
        <Notice key={error} tone="bad">
          {error}
        </Notice>
      ))}
      {notes.map((note) => (
        <Notice key={note} tone="warn">
          {note}
        </Notice>
      ))}
    </>
  );
}
