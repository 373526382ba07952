export type Line = {
  kind: "added" | "removed" | "same" | "note";
  text: string;
  before?: number;
  after?: number;
  /** On the note that begins a hunk: its `@@ -a,b +c,d @@`. */
  hunk?: string;
};
export type FilePatch = { path: string; lines: Line[] };

const HUNK = /^@@ -(\d+)(?:,(\d+))? \+(\d+)(?:,(\d+))? @@/;
const BINARY = /^Binary files .* differ$/s;
const QUOTED_AT_END = /"(?:[^"\\]|\\.)*"$/;
const ESCAPES: Record<string, string> = { a: "\x07", b: "\b", f: "\f", n: "\n", r: "\r", t: "\t", v: "\v" };

/** A name as git writes it. One with odd characters is in quotes, with C's escapes and bytes in octal. */
function unquote(name: string) {
  if (!/^".*"$/s.test(name)) return name;
  return name.slice(1, -1).replace(/((?:\\[0-7]{3})+)|\\(.)/g, (_, octal: string | undefined, letter: string) => {
    if (!octal) return ESCAPES[letter] ?? letter;
    const bytes = Uint8Array.from(octal.slice(1).split("\\"), (digits) => parseInt(digits, 8));
    return new TextDecoder("utf-8", { ignoreBOM: true }).decode(bytes);
  });
}

const pathOf = (name: string) => unquote(name).replace(/^[ab]\//, "");

/** The second name of `a/NAME b/NAME`. A name may itself hold ` b/`, so the two halves are compared first. */
function secondName(names: string) {
  const middle = Math.floor(names.length / 2);
  const second = pathOf(names.slice(middle + 1));
  if (pathOf(names.slice(0, middle)) === second) return second;
  return pathOf(QUOTED_AT_END.exec(names)?.[0] ?? names.slice(names.lastIndexOf(" b/") + 1));
}

export function sizeOf(lines: Line[]) {
  const total = (kind: Line["kind"]) => lines.filter((line) => line.kind === kind).length;
  return { insertions: total("added"), deletions: total("removed") };
}

/** Splits a unified diff by file. What it does not understand is kept as a note, so an approval hides nothing. */
export function parsePatch(patch: string): FilePatch[] {
  const files: FilePatch[] = [];
  const begin = (path: string) => {
    const begun: FilePatch = { path, lines: [] };
    files.push(begun);
    return begun;
  };
  let file: FilePatch | undefined;
  let awaitsNames = false;
  let isFromGit = false;
  let [before, after, oldLeft, newLeft] = [0, 0, 0, 0];

  for (const line of patch.replace(/\n$/, "").split("\n")) {
    const text = line.slice(1);
    const hunk = HUNK.exec(line);
    // Counting the hunk's lines tells a removed `-- comment` from the start of the next file.
    if (file && oldLeft > 0 && line.startsWith("-")) {
      file.lines.push({ kind: "removed", text, before: before++ });
      oldLeft--;
    } else if (file && newLeft > 0 && line.startsWith("+")) {
      file.lines.push({ kind: "added", text, after: after++ });
      newLeft--;
    } else if (file && oldLeft > 0 && line.startsWith(" ")) {
      file.lines.push({ kind: "same", text, before: before++, after: after++ });
      oldLeft--;
      newLeft--;
    } else if (line.startsWith("diff --git ")) {
      file = begin(secondName(line.slice("diff --git ".length)));
      awaitsNames = true;
      isFromGit = true;
    } else if (/^(---|\+\+\+) /.test(line)) {
      if (!file || (line.startsWith("-") && !awaitsNames)) {
        file = begin("");
        isFromGit = false;
      }
      // Git puts a tab after a name that has a space.
      const name = line.slice(4).replace(/[\t\r]$/, "");
      // Only git's names have a prefix and quotes. In an approval's diff, `a/b.txt` is a file in the folder `a`.
      const isPair = /^"?a\//.test(file.path) && /^"?b\//.test(name);
      if (name !== "/dev/null") file.path = isFromGit || isPair ? pathOf(name) : name;
      awaitsNames = false;
    } else if (!line.startsWith("index ")) {
      if (hunk)
        [before, oldLeft, after, newLeft] = [
          Number(hunk[1]),
          Number(hunk[2] ?? 1),
          Number(hunk[3]),
          Number(hunk[4] ?? 1),
        ];
      file ??= begin("");
      if (line.startsWith("rename to ")) file.path = unquote(line.slice("rename to ".length));
      // This line repeats the names, in git's quotes.
      const isBinary = isFromGit && BINARY.test(line);
      file.lines.push({ kind: "note", text: isBinary ? "A binary file." : line, hunk: hunk?.[0] });
    }
  }
  return files;
}
