import { useRef } from "preact/hooks";
import { useIsOwner, useMayApprove } from "../access/role";
import { post } from "../api/client";
import { useQuery, type Query } from "../api/query";
import type { Interaction, Schemas, Session } from "../api/types";
import { RunGraph } from "../automation/RunGraph";
import { useChange } from "../changes/queries";
import { Review } from "../changes/Review";
import { count, folderName, titleOf, tokens } from "../format";
import { SessionCards } from "../inbox/SessionCards";
import { Action } from "../ui/Action";
import { Icon } from "../ui/Icon";
import { Empty, Loaded, Notice, Page, Scroll, Tabs } from "../ui/Page";
import { Attachments } from "./Attachments";
import { Changes } from "./Changes";
import { Composer } from "./Composer";
import { Conversation } from "./Conversation";
import { Details } from "./Details";
import { listAddress, Sessions } from "./SessionList";
import { PollProgress, SessionState, STATE_EVENTS } from "./SessionState";
import type { Transcript } from "./transcript";
import { takeBack } from "./unsent";
import { UnsentMessage } from "./UnsentMessage";
import { useTranscript } from "./useTranscript";

type Props = { id: string; tab?: string; inbox: Interaction[] };

export function SessionView(props: Props) {
  const query = useQuery<Session>(`/sessions/${props.id}`, STATE_EVENTS);
  // The address may have only the start of the id.
  const wholeId = useRef<string>();
  wholeId.current ??= query.data?.id;
  if (!query.isMissing) return <ExistingSession {...props} query={query} />;
  return (
    <Page title="Session">
      <Empty icon="sessions" title={wholeId.current ? "This session has been deleted" : "There is no such session"}>
        {!wholeId.current && <p>It may have been deleted.</p>}
        <p>
          <a class="button" href="#/sessions">
            Show all sessions
          </a>
        </p>
      </Empty>
      <UnsentMessage session={wholeId.current ?? props.id} />
    </Page>
  );
}

function ExistingSession({ id, tab, inbox, query }: Props & { query: Query<Session> }) {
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
  const hasComposer = isOwner && !isRun && !session.error;
  const parent = session.parent_id && `#/sessions/${session.parent_id}`;
  const isOwn = ({ session_id, ancestors }: Interaction) =>
    session_id === session.id || ancestors?.some((above) => above.id === session.id);
  const waiting = <SessionCards session={session.id} waiting={inbox.filter(isOwn)} />;

  return (
    <>
      <header class="bar">
        <a
          class="button quiet"
          href={parent || listAddress.value}
          aria-label={parent ? "To the parent session" : "To all sessions"}
        >
          <Icon name="back" />
        </a>
        <h1 class="clip">{titleOf(session)}</h1>
        <span class="muted small wide-only">
          {[folderName(session.project), session.model, session.mode, `${count(tokens(session.usage))} tokens`]
            .filter(Boolean)
            .join(" · ")}
        </span>
        <SessionState session={session} />
        {session.status !== "idle" && <PollProgress />}
        {mayApprove && !hasComposer && session.status !== "idle" && (
          <Action run={() => post(`/sessions/${id}/interrupt`)}>Interrupt</Action>
        )}
      </header>
      <Tabs base={`/sessions/${id}`} tabs={tabs} current={current} />
      {session.error && <Notice tone="bad">{session.error}</Notice>}
      {attention && current !== "review" && <Notice tone="bad">{attention.text}</Notice>}
      {session.notice && <Notice tone="bad">This session cannot continue at the moment: {session.notice}.</Notice>}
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
                <Unread session={session.id} transcript={log} />
                {session.error && <UnsentMessage session={session.id} />}
              </Conversation>
              <div class="dock">
                <Plan tasks={log.plan} />
                {hasComposer && <Composer key={session.id} session={session} />}
              </div>
            </>
          )}
        </Loaded>
      )}
    </>
  );
}

/** The messages that the agent has not read yet. */
function Unread({ session, transcript }: { session: string; transcript: Transcript }) {
  const isOwner = useIsOwner();
  return (
    <>
      {transcript.queued.map(({ message, queue }) => (
        <div key={message.id} class="said unread">
          {message.text && <p class="verbatim">{message.text}</p>}
          <Attachments session={session} items={message.attachments} />
          <div class="actions">
            <span class="badge">{queue ? "queued" : "steer"}</span>
            <span class="muted small grow">
              {queue ? "It starts the next turn." : "The agent reads it before its next step."}
            </span>
            {isOwner && (
              <Action class="quiet" run={() => takeBack(session, message)}>
                Take back
              </Action>
            )}
          </div>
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
