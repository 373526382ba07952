import { useMemo, useState } from "preact/hooks";
import { Highlighted, revealName } from "./Code";
import { parsePatch, sizeOf, type FilePatch } from "./patch";

export const LINES_AT_ONCE = 500;
const FILES_OPEN = 15;
export const SIGNS = { added: "+", removed: "−", same: "", note: "" };

export function Diff({ patch }: { patch: string }) {
  const files = useMemo(() => parsePatch(patch), [patch]);
  return (
    <>
      {files.map((file, index) => (
        <File key={`${index} ${file.path}`} file={file} startsOpen={index < FILES_OPEN} />
      ))}
    </>
  );
}

export function Size({ insertions, deletions }: { insertions: number; deletions: number }) {
  return (
    <span class="size">
      <span class="plus">+{insertions}</span> <span class="error">−{deletions}</span>
    </span>
  );
}

export function File({ file: { path, lines }, startsOpen }: { file: FilePatch; startsOpen: boolean }) {
  const [isOpen, setOpen] = useState(startsOpen);
  const [limit, setLimit] = useState(LINES_AT_ONCE);
  const language = path.split(".").pop();
  return (
    <details class="diff" open={isOpen} onToggle={(event) => setOpen(event.currentTarget.open)}>
      <summary>
        <span class="grow">{revealName(path) || "Change"}</span>
        <Size {...sizeOf(lines)} />
      </summary>
      {isOpen &&
        lines.slice(0, limit).map(({ kind, text, before, after }, index) => (
          <div key={index} class={`line ${kind}`}>
            <span class="number">{before}</span>
            <span class="number">{after}</span>
            <span class="sign">{SIGNS[kind]}</span>
            <code>
              <Highlighted text={text} language={kind === "note" ? undefined : language} />
            </code>
          </div>
        ))}
      {lines.length > limit && (
        <button class="quiet" onClick={() => setLimit(limit + LINES_AT_ONCE)}>
          Show more ({lines.length - limit} lines left)
        </button>
      )}
    </details>
  );
}
