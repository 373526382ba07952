import { Lexer, type MarkedToken, type Token, type Tokens } from "marked";
import { h, type ComponentChild } from "preact";
import { useMemo } from "preact/hooks";
import { Code } from "./Code";

const ENTITIES: Record<string, string> = { amp: "&", lt: "<", gt: ">", quot: '"', "#39": "'", nbsp: "\u00a0" };

/** Markdown as nodes. HTML in it shows as text, and an image as a link, so nothing runs and nothing is fetched. */
export function Markdown({ text }: { text: string }) {
  return useMemo(() => <div class="prose">{drawAll(withoutSkippedLevels(Lexer.lex(text)))}</div>, [text]);
}

/** Renumbers the headings from 1, because a screen reader takes a skipped level for missing content. */
function withoutSkippedLevels(tokens: Token[]): Token[] {
  let open: number[] = [];
  return tokens.map((token) => {
    if (token.type !== "heading") return token;
    const { depth } = token as Tokens.Heading;
    open = [...open.filter((above) => above < depth), depth];
    return { ...token, depth: open.length };
  });
}

const drawAll = (tokens: Token[]) => tokens.map((token) => draw(token as MarkedToken));

function draw(token: MarkedToken): ComponentChild {
  switch (token.type) {
    case "space":
    case "def":
      return null;
    case "paragraph":
      return <p>{drawAll(token.tokens)}</p>;
    case "heading":
      return h(`h${Math.min(token.depth + 1, 6)}`, null, drawAll(token.tokens));
    case "blockquote":
    case "strong":
    case "em":
    case "del":
      return h(token.type, null, drawAll(token.tokens));
    case "br":
    case "hr":
      return h(token.type, null);
    case "code":
      return <Code text={token.text} language={token.lang?.split(/\s/)[0]} />;
    case "codespan":
      return <code>{token.text}</code>;
    case "list":
      return token.ordered ? <ol start={token.start || 1}>{drawAll(token.items)}</ol> : <ul>{drawAll(token.items)}</ul>;
    case "list_item":
      return (
        <li>
          {token.task && (token.checked ? "☑ " : "☐ ")}
          {drawAll(token.tokens)}
        </li>
      );
    case "table":
      return (
        <div class="table" tabIndex={0}>
          <table>
            <thead>{row("th", token.header)}</thead>
            <tbody>{token.rows.map((cells) => row("td", cells))}</tbody>
          </table>
        </div>
      );
    case "link":
      return link(token.href, token.text, drawAll(token.tokens));
    case "image":
      return link(token.href, token.text || token.href, `Image: ${token.text || token.href}`);
    case "text":
      return token.tokens
        ? drawAll(token.tokens)
        : token.text.replace(/&(amp|lt|gt|quot|#39|nbsp);/g, (all, name: string) => ENTITIES[name] ?? all);
    case "escape":
      return token.text;
    default:
      return token.raw;
  }
}

function row(tag: "th" | "td", cells: Tokens.TableCell[]) {
  return <tr>{cells.map((cell) => h(tag, { style: { textAlign: cell.align } }, drawAll(cell.tokens)))}</tr>;
}

/** A path leads nowhere in a browser, so it is shown beside its text. */
function link(href: string, text: string, content: ComponentChild) {
  if (/^(https?|mailto):/i.test(href))
    return (
      <a href={href} title={href} target="_blank" rel="noopener noreferrer">
        {content}
      </a>
    );
  const isPath = !/^([a-z]+:|#|$)/i.test(href) && !text.includes(href);
  return isPath ? [content, " (", <code key="path">{href}</code>, ")"] : content;
}
