import { useEffect, useMemo, useState } from "preact/hooks";
import { useIsOwner } from "../access/role";
import type { Change, Schemas } from "../api/types";
import { plural } from "../format";
import { Warnings } from "../sessions/ChangeLists";
import { revealName } from "../ui/Code";
import { Size } from "../ui/Diff";
import { Empty, Loaded, Notice } from "../ui/Page";
import { CommentBox, isCommentField } from "./CommentBox";
import { findLine, isWritten, placeOf } from "./comments";
import { FileDiff, type Layout } from "./FileDiff";
import { countOpen, reviewFiles, type ReviewFile } from "./files";
import { useDiff } from "./queries";
import { RevertDialog } from "./RevertDialog";
import { isBusy } from "./state";
import { useComments } from "./useComments";

const FILES_AT_ONCE = 100;
const LINES_OPEN = 1500;
/** With more files than this, their list starts closed and can be filtered. */
const SHORT_LIST = 12;
const LAYOUT_KEY = "drover.diff-layout";
const LAYOUTS: [Layout, string][] = [
  ["unified", "Unified"],
  ["split", "Side by side"],
];

/** A change's diff. It follows the agent's work, except while a comment is being typed. */
export function ReviewDiff({ change }: { change: Change }) {
  const [isTyping, setTyping] = useState(false);
  // A field that is removed while it has the focus sends no event.
  const diff = useDiff(change, isTyping && isCommentField(document.activeElement));
  return (
    <div
      class="files stack"
      onFocusIn={({ target }) => setTyping(isCommentField(target))}
      onFocusOut={() => setTyping(false)}
    >
      {diff.data && diff.error && <Notice tone="bad">This diff may be out of date. {diff.error}</Notice>}
      <Loaded query={diff}>{(data) => <Files change={change} diff={data} />}</Loaded>
    </div>
  );
}

function useLayout() {
  const [layout, setLayout] = useState<Layout>(localStorage.getItem(LAYOUT_KEY) === "split" ? "split" : "unified");
  function choose(chosen: Layout) {
    setLayout(chosen);
    localStorage.setItem(LAYOUT_KEY, chosen);
  }
  return [layout, choose] as const;
}

function Files({ change, diff }: { change: Change; diff: Schemas["ChangeDiff"] }) {
  const session = change.session_id;
  const isOwner = useIsOwner();
  const files = useMemo(() => reviewFiles(diff), [diff.patch, diff.changes.length]);
  const [layout, chooseLayout] = useLayout();
  const [filter, setFilter] = useState("");
  const [limit, setLimit] = useState(FILES_AT_ONCE);
  const [sought, setSought] = useState<{ path: string }>();
  const [reverting, setReverting] = useState<Schemas["Revert"]>();
  const { comments, update } = useComments(session);

  const placed = (isOwner ? comments : []).map((comment) => ({ comment, line: findLine(comment, files) }));
  // The message must give the number that a line has now.
  useEffect(() => {
    for (const { comment, line } of placed) {
      const moved = line && placeOf(comment.path, line);
      if (moved && moved.number !== comment.number) update(comment.id, moved);
    }
  }, [files]);
  const adrift = placed.filter(({ line }) => !line);

  const matching = files.filter(({ path }) => path.toLowerCase().includes(filter.trim().toLowerCase()));
  const shown = matching.slice(0, limit);
  const open = countOpen(shown, LINES_OPEN);
  const mayRevert = isOwner && !isBusy(change) && !change.merge;
  const commentsOn = (path: string) => comments.filter((comment) => comment.path === path && isWritten(comment)).length;
  return (
    <>
      <Warnings warnings={diff.warnings} />
      {files.length === 0 ? (
        <Empty icon="check" title="No files have changed" />
      ) : (
        <>
          <details class="result" open={files.length <= SHORT_LIST}>
            <summary class="name">{plural(files.length, "file")} changed</summary>
            <FileList files={shown} commentsOn={commentsOn} onPick={(path) => setSought({ path })} />
          </details>
          <div class="actions">
            {files.length > SHORT_LIST || filter ? (
              <input
                class="grow"
                type="search"
                aria-label="Filter the files"
                placeholder="Filter the files"
                value={filter}
                onInput={(event) => setFilter(event.currentTarget.value)}
              />
            ) : (
              <span class="muted small grow">{isOwner && "To comment, press a line's number."}</span>
            )}
            <div class="switch" role="group" aria-label="Layout">
              {LAYOUTS.map(([id, name]) => (
                <button key={id} aria-pressed={id === layout} onClick={() => chooseLayout(id)}>
                  {name}
                </button>
              ))}
            </div>
          </div>
          {shown.length === 0 && <p class="none">No file matches.</p>}
        </>
      )}
      {adrift.length > 0 && (
        <section class="stack" aria-label="Comments on lines that have changed">
          <h3>Comments on lines that have changed</h3>
          {adrift.map(({ comment }) => (
            <CommentBox key={comment.id} session={session} id={comment.id} showsLine />
          ))}
        </section>
      )}
      {shown.map((file, index) => (
        <FileDiff
          key={file.path}
          {...{ session, file, layout }}
          startsOpen={index < open || commentsOn(file.path) > 0}
          sought={sought?.path === file.path ? sought : undefined}
          comments={placed.flatMap(({ comment, line }) =>
            line && comment.path === file.path ? { comment, line } : [],
          )}
          revertsFrom={mayRevert ? diff.tree : undefined}
          onRevert={setReverting}
        />
      ))}
      {matching.length > limit && (
        <button onClick={() => setLimit(limit + FILES_AT_ONCE)}>
          Show more ({plural(matching.length - limit, "file")} left)
        </button>
      )}
      {reverting && <RevertDialog session={session} revert={reverting} onClose={() => setReverting(undefined)} />}
    </>
  );
}

type ListProps = { files: ReviewFile[]; commentsOn: (path: string) => number; onPick: (path: string) => void };

function FileList({ files, commentsOn, onPick }: ListProps) {
  return (
    <ul class="file-list" aria-label="Files">
      {files.map((file) => (
        <li key={file.path}>
          <button class="quiet" onClick={() => onPick(file.path)}>
            <code class="grow">{revealName(file.path)}</code>
            {commentsOn(file.path) > 0 && <span class="badge accent">{plural(commentsOn(file.path), "comment")}</span>}
            {file.kind !== "modified" && <span class="badge">{file.kind}</span>}
            <Size {...file} />
          </button>
        </li>
      ))}
    </ul>
  );
}
