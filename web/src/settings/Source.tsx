import { Field } from "../ui/Form";

/** The fields that say where skills or a plugin are fetched from. */
export function Source() {
  return (
    <>
      <Field label="Source" name="source" hint="A git address, or a folder on the server." required />
      <div class="pairs">
        <Field label="Revision" name="revision" hint="A branch, a tag or a commit." />
        <Field label="Subfolder" name="path" hint="If only one folder of the source is wanted." />
      </div>
    </>
  );
}
