import { useIsOwner, useMayApprove } from "../access/role";
import { post, remove } from "../api/client";
import { SESSION_EVENTS, useQuery } from "../api/query";
import type { Interaction, Schemas, Session } from "../api/types";
import { RunGraph } from "../automation/RunGraph";
import { useChange } from "../changes/queries";
import { Review } from "../changes/Review";
import { sessionState } from "../changes/state";
import { count, folderName, titleOf, tokens } from "../format";
import { SessionCards } from "../inbox/SessionCards";
import { Action } from "../ui/Action";
import { Icon } from "../ui/Icon";
import { Empty, Loaded, Notice, Page, Scroll, Status, Tabs } from "../ui/Page";
import { Changes } from "./Changes";
import { Composer } from "./Composer";
import { Conversation } from "./Conversation";
import { Details } from "./Details";
import { Sessions } from "./SessionList";
import type { Transcript } from "./transcript";
import { useTranscript } from "./useTranscript";

export function SessionView({ id, tab, inbox }: { id: string; tab?: string; inbox: Interaction[] }) {
  const query = useQuery<Session>(`/sessions/${id}`, SESSION_EVENTS);
  const transcript = useTranscript(id);
  const isOwner = useIsOwner();
  const mayApprove = useMayApprove();
  const session = query.data;
  const hasChange = !session?.parent_id && Boolean(session?.worktree || transcript.data?.hadWorktree);
  const change = useChange(session && (hasChange || tab === "review") ? session.id : null);
  if (!session)
    return (
      <Page title="Session">
        <Loaded query={query}>{() => null}</Loaded>
      </Page>
    );

  const isRun = session.agent === "workflow";
  const tabs = {
    ...(isRun && { graph: "Graph" }),
    transcript: "Transcript",
    ...((hasChange || tab === "review") && { review: "Review" }),
    changes: "Changes",
    children: "Children",
    details: "Details",
  };
  const current = tab && tab in tabs ? tab : isRun ? "graph" : "transcript";
  const attention = change.data?.attention;
  const hasComposer = isOwner && !isRun;
  const parent = session.parent_id ? `/${session.parent_id}` : "";
  const isOwn = ({ session_id, ancestors }: Interaction) =>
    session_id === session.id || ancestors?.some((above) => above.id === session.id);
  const waiting = <SessionCards waiting={inbox.filter(isOwn)} />;

  return (
    <>
      <header class="bar">
        <a
          class="button quiet"
          href={`#/sessions${parent}`}
          aria-label={parent ? "To the parent session" : "To all sessions"}
        >
          <Icon name="back" />
        </a>
        <h1 class="clip">{titleOf(session)}</h1>
        <span class="muted small wide-only">
          {[
            folderName(session.worktree?.origin ?? session.cwd),
            session.model,
            session.mode,
            `${count(tokens(session.usage))} tokens`,
          ]
            .filter(Boolean)
            .join(" · ")}
        </span>
        <Status status={sessionState(session, change.data)} />
        {mayApprove && !hasComposer && session.status !== "idle" && (
          <Action run={() => post(`/sessions/${id}/interrupt`)}>Interrupt</Action>
        )}
      </header>
      <Tabs base={`/sessions/${id}`} tabs={tabs} current={current} />
      {session.error && <Notice tone="bad">{session.error}</Notice>}
      {attention && current !== "review" && <Notice tone="bad">{attention.text}</Notice>}
      {session.notice && <Notice tone="bad">This session is held up: {session.notice}.</Notice>}
      {current === "graph" && (
        <Scroll label="Graph">
          <RunGraph id={session.id} />
          {waiting}
        </Scroll>
      )}
      {current === "review" && <Loaded query={change}>{(detail) => <Review change={detail} />}</Loaded>}
      {current === "changes" && (
        <Scroll label="Changes">
          <Loaded query={transcript.data?.isPartial ? {} : transcript}>
            {(log) => <Changes session={session} transcript={log} change={change.data} />}
          </Loaded>
        </Scroll>
      )}
      {current === "children" && (
        <Scroll label="Children">
          <Sessions filter={`parent_id=${session.id}`} empty="This session has no children" />
        </Scroll>
      )}
      {current === "details" && (
        <Scroll label="Details">
          <Details session={session} />
        </Scroll>
      )}
      {current === "transcript" && (
        <Loaded query={transcript}>
          {(log) => (
            <>
              <Conversation session={session.id} transcript={log}>
                {log.entries.length === 0 && session.status === "idle" && (
                  <Empty icon="sessions" title="No messages yet" />
                )}
                {waiting}
                {session.status === "running" && <p class="working">Working…</p>}
                <Queued session={session.id} transcript={log} />
              </Conversation>
              <div class="dock">
                <Plan tasks={log.plan} />
                {hasComposer && <Composer session={session} />}
              </div>
            </>
          )}
        </Loaded>
      )}
    </>
  );
}

function Queued({ session, transcript }: { session: string; transcript: Transcript }) {
  const isOwner = useIsOwner();
  return (
    <>
      {transcript.queued.map(({ id, text }) => (
        <div key={id} class="said actions">
          <p class="verbatim grow">{text}</p>
          <span class="badge">queued</span>
          {isOwner && (
            <Action class="quiet" run={() => remove(`/sessions/${session}/messages/${id}`)}>
              Take back
            </Action>
          )}
        </div>
      ))}
    </>
  );
}

function Plan({ tasks }: { tasks: Schemas["Task"][] }) {
  if (tasks.length === 0) return null;
  const done = tasks.filter(({ status }) => status === "completed").length;
  return (
    <details class="plan">
      <summary>
        <span class="name">Plan</span>
        <span class="badge">
          {done} of {tasks.length}
        </span>
        <span class="muted clip">{tasks.find(({ status }) => status === "in_progress")?.text}</span>
      </summary>
      <ol>
        {tasks.map(({ text, status }, index) => (
          <li key={index} class={status}>
            {status === "completed" ? <s>{text}</s> : text}
          </li>
        ))}
      </ol>
    </details>
  );
}
