import type { Schemas } from "../api/types";
import { plural } from "../format";
import { revealName } from "../ui/Code";
import { Notice } from "../ui/Page";

type Words = Record<Schemas["ChangeKind"], string>;

export const DONE: Words = { added: "Added", modified: "Modified", deleted: "Deleted" };
export const TO_UNDO: Words = { added: "Removes", modified: "Overwrites", deleted: "Restores" };
const MAX_LISTED = 200;

export function Files({ changes, words }: { changes: Schemas["Change"][]; words: Words }) {
  if (changes.length === 0) return null;
  return (
    <dl class="facts">
      {changes.slice(0, MAX_LISTED).map(({ folder, kind, path, ignored }) => (
        <div key={`${folder.environment} ${folder.path} ${path}`}>
          <dt>{words[kind]}</dt>
          <dd>
            <code class="verbatim">{revealName(path)}</code>
            {ignored && <span class="muted"> (git ignores it)</span>}
          </dd>
        </div>
      ))}
      {changes.length > MAX_LISTED && (
        <div>
          <dt>Not listed</dt>
          <dd>{plural(changes.length - MAX_LISTED, "file")}</dd>
        </div>
      )}
    </dl>
  );
}

export function Refs({ refs, isUndoing }: { refs?: Schemas["RefChange"][]; isUndoing?: boolean }) {
  if (!refs?.length) return null;
  const words = isUndoing ? { ...TO_UNDO, modified: "Resets" } : { ...DONE, modified: "Moved" };
  return (
    <dl class="facts">
      {refs.map(({ git_folder, name, before, after }) => (
        <div key={`${git_folder.path} ${name}`}>
          <dt>{before ? (after ? words.modified : words.deleted) : words.added}</dt>
          <dd>
            <code>{name}</code>
          </dd>
        </div>
      ))}
    </dl>
  );
}

export function Warnings({ warnings }: { warnings?: string[] }) {
  return (
    <>
      {warnings?.map((warning) => (
        <Notice key={warning} tone="warn">
          {warning}
        </Notice>
      ))}
    </>
  );
}
