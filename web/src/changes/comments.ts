// Comments on the lines of a diff: where each belongs, and the message that they make.

import type { FilePatch, Line } from "../ui/patch";

/** A generated file can have a line of megabytes. */
const MAX_QUOTE_CHARACTERS = 300;

/** A line's place. A removed line has its number in the base, and any other its number in the worktree. */
export type Place = { path: string; number: number; isRemoved: boolean; quote: string };
export type Comment = Place & { id: string; text: string };

export const isWritten = ({ text }: Comment) => text.trim() !== "";

function quoteOf(text: string) {
  const line = text.replace(/\r$/, "");
  if (line.length <= MAX_QUOTE_CHARACTERS) return line;
  // Half of a surrogate pair is not valid in JSON that the server reads.
  return `${line.slice(0, MAX_QUOTE_CHARACTERS).replace(/[\ud800-\udbff]$/, "")}…`;
}

export function placeOf(path: string, { kind, text, before, after }: Line): Place {
  const isRemoved = kind === "removed";
  return { path, number: (isRemoved ? before : after) ?? 0, isRemoved, quote: quoteOf(text) };
}

/** The line that a comment is about: the same text at the same number, or else the only line with that text. */
export function findLine(comment: Place, files: FilePatch[]): Line | undefined {
  const lines = files.filter(({ path }) => path === comment.path).flatMap((file) => file.lines);
  const alike = lines.filter(
    ({ kind, text }) =>
      kind !== "note" && (kind === "removed") === comment.isRemoved && quoteOf(text) === comment.quote,
  );
  const unmoved = alike.find((line) => placeOf(comment.path, line).number === comment.number);
  return unmoved ?? (alike.length === 1 ? alike[0] : undefined);
}

export const whereIs = ({ number, isRemoved }: Place) => `${isRemoved ? "removed line" : "line"} ${number}`;

/** One message: each comment under its path, its line's number and that line, and then the person's other words. */
export function toMessage(words: string, comments: Comment[]) {
  if (comments.length === 0) return words.trim();
  const sorted = comments.toSorted((one, other) => one.path.localeCompare(other.path) || one.number - other.number);
  const parts = sorted.map(
    (comment) => `${JSON.stringify(comment.path)}, ${whereIs(comment)}:\n> ${comment.quote}\n\n${comment.text.trim()}`,
  );
  const opening = "I have reviewed your changes. Please address these comments.";
  return [opening, ...parts, words.trim()].filter(Boolean).join("\n\n---\n");
}

/** The comments in text that was stored. What is damaged is left out. */
export function parseComments(stored = "[]"): Comment[] {
  try {
    const parsed = JSON.parse(stored) as (Partial<Comment> | null)[];
    return parsed.filter((comment): comment is Comment => {
      const texts = [comment?.id, comment?.path, comment?.quote, comment?.text];
      return texts.every((text) => typeof text === "string") && typeof comment?.number === "number";
    });
  } catch {
    return [];
  }
}
