// A change's diff, arranged for review.

import type { Schemas } from "../api/types";
import { parsePatch, sizeOf, type FilePatch, type Line } from "../ui/patch";

/** Git's header line that says no more than a file's heading does. Any other mode, such as a link's, is shown. */
const PLAIN_HEADER = /^(new|deleted) file mode 100644$/;

export type ReviewFile = FilePatch & ReturnType<typeof sizeOf> & { kind: Schemas["ChangeKind"] };

/** One row of a side-by-side diff. A note, or a line that is the same, is on both sides. */
export type Pair = { left?: Line; right?: Line };

const note = (text: string): Line => ({ kind: "note", text });

/** Each changed file once, with those that the patch leaves out. */
export function reviewFiles({ patch, changes }: Pick<Schemas["ChangeDiff"], "patch" | "changes">): ReviewFile[] {
  const patches = new Map<string, FilePatch>();
  for (const file of patch ? parsePatch(patch) : []) {
    // Git gives a file that has become a link, or the reverse, as two.
    const earlier = patches.get(file.path)?.lines ?? [];
    patches.set(file.path, { ...file, lines: [...earlier, ...file.lines] });
  }
  for (const { path } of changes) {
    if (!patches.has(path)) patches.set(path, { path, lines: [note("The diff leaves this file out.")] });
  }
  const kinds = new Map(changes.map(({ path, kind }) => [path, kind]));
  return [...patches.values()].map((file) => ({
    ...file,
    ...sizeOf(file.lines),
    kind: kinds.get(file.path) ?? "modified",
    lines: shownLines(file),
  }));
}

function shownLines({ lines }: FilePatch) {
  const shown = lines.filter(({ kind, text }) => kind !== "note" || !PLAIN_HEADER.test(text));
  return shown.length > 0 ? shown : [note("An empty file.")];
}

/** Puts each run of removed lines beside the added lines that follow it. */
export function pairUp(lines: Line[]): Pair[] {
  const pairs: Pair[] = [];
  /** The first row whose right side an added line may fill. */
  let vacancy = 0;
  for (const line of lines) {
    if (line.kind === "removed") {
      pairs.push({ left: line });
    } else if (line.kind === "added") {
      pairs[vacancy] = { ...pairs[vacancy], right: line };
      vacancy++;
    } else {
      pairs.push({ left: line, right: line });
      vacancy = pairs.length;
    }
  }
  return pairs;
}

/** How many of the first files start open, so that a large diff draws quickly. */
export function countOpen(files: FilePatch[], maxLines: number) {
  let lines = 0;
  const firstClosed = files.findIndex((file) => (lines += file.lines.length) > maxLines);
  return firstClosed < 0 ? files.length : Math.max(firstClosed, 1);
}
