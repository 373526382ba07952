import { Fragment } from "preact";
import { useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
import { useIsOwner } from "../access/role";
import type { Schemas } from "../api/types";
import { count } from "../format";
import { Highlighted, reveal, revealName } from "../ui/Code";
import { LINES_AT_ONCE, SIGNS, Size } from "../ui/Diff";
import type { Line } from "../ui/patch";
import { CommentBox, focusComment } from "./CommentBox";
import { placeOf, whereIs, type Comment } from "./comments";
import { pairUp, type ReviewFile } from "./files";
import { useComments } from "./useComments";

/** The rest of a longer line is shown on request. */
const MAX_LINE_CHARACTERS = 2000;

export type Layout = "unified" | "split";

type Props = {
  session: string;
  file: ReviewFile;
  layout: Layout;
  startsOpen: boolean;
  /** A new object each time that the person picks this file in the list. */
  sought?: object;
  comments: { comment: Comment; line: Line }[];
  /** The tree of the diff, if a part of it may be reverted now. */
  revertsFrom?: string;
  onRevert: (revert: Schemas["Revert"]) => void;
};

/** One file of a review. */
export function FileDiff(props: Props) {
  const { file, layout, startsOpen, sought, comments, revertsFrom, onRevert } = props;
  const { path, lines } = file;
  const [isOpen, setOpen] = useState(startsOpen);
  const [asked, setAsked] = useState(LINES_AT_ONCE);
  // No comment is hidden behind "Show more".
  const limit = Math.max(asked, ...comments.map(({ line }) => lines.indexOf(line) + 1));
  const box = useRef<HTMLDetailsElement>(null);
  useLayoutEffect(() => {
    if (!sought || !box.current) return;
    box.current.open = true;
    box.current.scrollIntoView();
    box.current.querySelector("summary")?.focus();
  }, [sought]);
  useLayoutEffect(() => {
    if (startsOpen) setOpen(true);
  }, [startsOpen]);

  // Typing a comment must not redraw thousands of lines.
  const commentIds = comments.map(({ comment }) => comment.id).join();
  const { add } = useComments(props.session);
  const body = useMemo(
    () => isOpen && <Lines {...props} lines={lines.slice(0, limit)} addComment={(line) => add(placeOf(path, line))} />,
    [isOpen, file, layout, limit, commentIds, revertsFrom],
  );
  return (
    <details ref={box} class="diff" open={isOpen} onToggle={(event) => setOpen(event.currentTarget.open)}>
      <summary>
        <span class="grow">{revealName(path)}</span>
        {file.kind !== "modified" && <span class="badge">{file.kind}</span>}
        <Size {...file} />
      </summary>
      {body}
      {isOpen && (
        <div class="actions file-end">
          {lines.length > limit && (
            <button class="quiet" onClick={() => setAsked(limit + LINES_AT_ONCE)}>
              Show more ({lines.length - limit} lines left)
            </button>
          )}
          {revertsFrom && (
            <button
              class="quiet"
              aria-label={`Revert file ${revealName(path)}`}
              onClick={() => onRevert({ path, tree: revertsFrom })}
            >
              Revert file
            </button>
          )}
        </div>
      )}
    </details>
  );
}

type LinesProps = Props & { lines: Line[]; addComment: (line: Line) => string };

function Lines({ session, file, lines, layout, comments, revertsFrom, onRevert, addComment }: LinesProps) {
  const { path } = file;
  const isOwner = useIsOwner();
  const hasSeveralHunks = file.lines.filter(({ hunk }) => hunk).length > 1;

  function comment(line: Line) {
    const begun = comments.find((placed) => placed.line === line)?.comment.id;
    focusComment(begun ?? addComment(line));
  }

  function drawNote({ text, hunk }: Line) {
    return (
      <div class="line note">
        <code>{reveal(text)}</code>
        {hunk && hasSeveralHunks && revertsFrom && (
          <button
            class="quiet"
            aria-label={`Revert hunk ${hunk}`}
            onClick={() => onRevert({ path, hunk, tree: revertsFrom })}
          >
            Revert hunk
          </button>
        )}
      </div>
    );
  }

  function drawLine(line: Line | undefined, sides: ("before" | "after")[]) {
    if (!line) return <div class="line absent" />;
    const numbers = sides.map((side) => <span key={side} class="number" data-number={line[side]} />);
    return (
      <div class={`line ${line.kind}`}>
        {isOwner ? (
          <button
            class="gutter"
            aria-label={`Comment on ${whereIs(placeOf(path, line))}`}
            onClick={() => comment(line)}
          >
            {numbers}
          </button>
        ) : (
          <span class="gutter">{numbers}</span>
        )}
        <span class="sign">{SIGNS[line.kind]}</span>
        <LineText text={line.text} language={path.split(".").pop()} />
      </div>
    );
  }

  const rows = layout === "split" ? pairUp(lines) : lines.map((line) => ({ left: line, right: line }));
  return (
    <div class="lines">
      {rows.map(({ left, right }, index) => (
        <Fragment key={index}>
          {left?.kind === "note" && drawNote(left)}
          {left?.kind !== "note" && layout === "unified" && drawLine(left, ["before", "after"])}
          {left?.kind !== "note" && layout === "split" && (
            <div class="pair">
              {drawLine(left, ["before"])}
              {drawLine(right, ["after"])}
            </div>
          )}
          {comments
            .filter(({ line }) => line === left || line === right)
            .map(({ comment: { id } }) => (
              <CommentBox key={id} session={session} id={id} />
            ))}
        </Fragment>
      ))}
    </div>
  );
}

function LineText({ text, language }: { text: string; language?: string }) {
  const [showsAll, setShowsAll] = useState(false);
  const isCut = !showsAll && text.length > MAX_LINE_CHARACTERS;
  return (
    <code>
      <Highlighted text={isCut ? text.slice(0, MAX_LINE_CHARACTERS) : text} language={language} />
      {isCut && (
        <button class="quiet" onClick={() => setShowsAll(true)}>
          Show {count(text.length - MAX_LINE_CHARACTERS)} more characters
        </button>
      )}
    </code>
  );
}
