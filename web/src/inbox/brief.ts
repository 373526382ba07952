import type { Interaction } from "../api/types";

/** An item's body for a place with one line. Of Markdown, that is its first line without the marks. */
export function bodyInBrief({ body, markdown }: Interaction) {
  if (!markdown) return body;
  const [first = ""] = body.trim().split("\n");
  return first.replace(/^(#+|[-*]|\d+\.) +|\*\*|`/g, "");
}
