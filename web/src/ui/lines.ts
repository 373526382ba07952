/** Lists and tables, as people type them into a text box: one item on each line. */

export const parseLines = (text = "") => text.split(/\r?\n/).filter((line) => line.trim());

/** Reads lines such as `NAME=VALUE`. */
export function parsePairs(text: string | undefined, separator: string): Record<string, string> {
  const pairs = parseLines(text).map((line, index) => {
    const at = line.indexOf(separator);
    // The line is not quoted, since it may be a key.
    if (at < 1) throw new Error(`Line ${index + 1} is not in the form NAME${separator}VALUE.`);
    return [line.slice(0, at).trim(), line.slice(at + 1).trim()];
  });
  return Object.fromEntries(pairs) as Record<string, string>;
}

export const formatPairs = (pairs: Record<string, string> | undefined, separator: string) =>
  Object.entries(pairs ?? {})
    .map((pair) => pair.join(separator))
    .join("\n");
