import type { ComponentChildren } from "preact";
import { useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
import { count, duration, tokens } from "../format";
import { Markdown } from "../ui/Markdown";
import { Loading, Notice, Outward } from "../ui/Page";
import { Attachments } from "./Attachments";
import { ToolCall } from "./ToolCall";
import type { Entry, Transcript } from "./transcript";

/** A long session opens with its last entries, and draws more as the top comes near, few enough to fit in a frame. */
const AT_FIRST = 30;
const BATCH = 10;

export function Conversation({
  session,
  transcript,
  children,
}: {
  session: string;
  transcript: Transcript;
  children: ComponentChildren;
}) {
  const { entries, draft } = transcript;
  const latest = Math.max(0, entries.length - AT_FIRST);
  const opening = useMemo(() => latest, [transcript]);
  const [reached, setReached] = useState(Infinity);
  const first = Math.min(opening, reached, latest);
  const scroller = useRef<HTMLElement>(null);
  const top = useRef<HTMLButtonElement>(null);
  const showEarlier = () => setReached(Math.max(0, first - BATCH));

  useLayoutEffect(() => {
    const observer = new IntersectionObserver((seen) => seen.at(-1)?.isIntersecting && showEarlier(), {
      root: scroller.current,
      rootMargin: "1600px",
    });
    if (top.current) observer.observe(top.current);
    return () => observer.disconnect();
  }, [first, transcript]);

  return (
    <section class="scroll conversation" ref={scroller} tabIndex={0} aria-label="Transcript">
      <div class="column">
        {transcript.isPartial && <Loading />}
        {first > 0 && !transcript.isPartial && (
          <button ref={top} class="quiet" onClick={showEarlier}>
            Show earlier
          </button>
        )}
        {entries.slice(first).map((entry, index) => (
          <Remembered key={first + index} entry={entry} session={session} />
        ))}
        {draft.reasoning && !draft.text && <p class="muted small verbatim">{draft.reasoning.slice(-600)}</p>}
        {draft.text && <Markdown text={draft.text} />}
        {draft.notice && <p class="muted small">{draft.notice}</p>}
        {children}
      </div>
    </section>
  );
}

function Remembered({ entry, session }: { entry: Entry; session: string }) {
  return useMemo(() => draw(entry, session), [entry]);
}

function draw(entry: Entry, session: string) {
  switch (entry.kind) {
    case "user":
      return (
        <div class="said">
          {entry.message.text && <p class="verbatim">{entry.message.text}</p>}
          <Attachments session={session} items={entry.message.attachments} />
        </div>
      );
    case "text":
      return <Markdown text={entry.text} />;
    case "call":
      return <ToolCall call={entry} session={session} />;
    case "folded":
      return (
        <details class="muted small">
          <summary>{entry.title}</summary>
          <p class="verbatim">{entry.text}</p>
        </details>
      );
    case "note":
      if (entry.tone) return <Notice tone={entry.tone}>{entry.text}</Notice>;
      return (
        <p class="small">
          {entry.session ? (
            <a href={`#/sessions/${entry.session}`}>{entry.text}</a>
          ) : (
            <Outward url={entry.url}>{entry.text}</Outward>
          )}
        </p>
      );
    case "end": {
      const { turn, outcome, text, duration_ms, usage, only_runs } = entry.turn;
      // Its call shows how the command has ended.
      if (only_runs)
        return (
          <p class="turn-end">
            {only_runs === "verify" ? "Check" : "Teardown"}, with no agent · {duration(duration_ms)}
          </p>
        );
      return (
        <>
          {outcome === "failed" && <Notice tone="bad">{text}</Notice>}
          <p class="turn-end">
            Turn {turn} {outcome} · {duration(duration_ms)} · {count(tokens(usage))} tokens
          </p>
        </>
      );
    }
  }
}
