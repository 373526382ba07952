import type { ComponentChildren } from "preact";
import { useIsOwner } from "../access/role";
import { useQuery } from "../api/query";
import type { Page as Listing, Schemas } from "../api/types";
import { asText } from "../format";
import { go } from "../router";
import { MODES } from "../sessions/SessionFields";
import { Code, reveal } from "../ui/Code";
import { Icon } from "../ui/Icon";
import { Empty, List, Loaded, Row, Scroll, Section, Status, Time } from "../ui/Page";
import { ScheduleActions } from "./ScheduleActions";
import { MISSED, OVERLAP, spanText, timeIn, timingText } from "./scheduleText";

type Schedule = Schemas["Schedule"];
type Facts = Record<string, ComponentChildren>;

const SHOWN_RUNS = 50;
const SHOWN_ANSWER_CHARACTERS = 200;

export function SchedulePage({ id }: { id: string }) {
  const query = useQuery<Schedule>(`/schedules/${id}`, ["schedule", "event"]);
  return (
    <>
      <header class="bar">
        <a class="button quiet" href="#/schedules" aria-label="To all schedules">
          <Icon name="back" />
        </a>
        <h1 class="clip">{query.data?.definition.name ?? "Schedule"}</h1>
        {query.data?.paused && <Status status="paused" />}
      </header>
      <Scroll label="Schedule">
        {query.isMissing ? (
          <Empty icon="warning" title="There is no such schedule">
            It may have been deleted.
          </Empty>
        ) : (
          <Loaded query={query}>{(schedule) => <Details schedule={schedule} />}</Loaded>
        )}
      </Scroll>
    </>
  );
}

function Details({ schedule }: { schedule: Schedule }) {
  const { prompt, workflow, inputs = {} } = schedule.definition;
  const inputFacts = Object.entries(inputs).map(([name, value]) => [name, reveal(asText(value)) || "(empty)"] as const);
  return (
    <>
      <Section
        title="Task"
        actions={
          useIsOwner() && (
            <div class="actions">
              <ScheduleActions schedule={schedule} onDeleted={() => go("/schedules")} />
            </div>
          )
        }
      >
        {prompt && <p class="card verbatim">{reveal(prompt)}</p>}
        {workflow && <FactList facts={{ Workflow: workflow, ...Object.fromEntries(inputFacts) }} />}
      </Section>
      <Section title="When">
        <FactList facts={timeFacts(schedule)} />
      </Section>
      <Section title="Where and how">
        <FactList facts={sessionFacts(schedule)} />
      </Section>
      <Section title="Runs">
        <Runs id={schedule.id} />
      </Section>
    </>
  );
}

function timeFacts({ id, definition, next, paused }: Schedule): Facts {
  const { timezone, webhook, missed = "once", overlap = "skip", timeout_seconds: timeout } = definition;
  const style = { dateStyle: "medium", timeStyle: "short" } as const;
  const times = next.map((at) => <div key={at}>{timeIn(timezone, at, undefined, style)}</div>);
  return {
    Starts: timingText(definition),
    "Time zone": timezone ?? "UTC",
    "Next times": paused ? "None while it is paused" : times.length > 0 && times,
    Webhook: webhook && <code>{`${location.origin}/hooks/${id}`}</code>,
    "During a run": OVERLAP[overlap],
    "Missed times": MISSED[missed],
    "Time limit": timeout ? spanText(timeout) : "None",
  };
}

function sessionFacts({ id, definition: { session, session_id, verify } }: Schedule): Facts {
  const common = { Check: verify && <Code text={verify} />, "Schedule id": id };
  if (!session) return { Session: <a href={`#/sessions/${session_id}`}>{session_id}</a>, ...common };
  const folders = (list?: Schemas["Folder"][]) => list?.map(({ environment, path }) => `${environment}:${path}`) ?? [];
  return {
    Folder: session.cwd,
    "Other folders": [...(session.add_dirs ?? []), ...folders(session.environments)].join(", "),
    Environment: session.environment ?? "local",
    Mode: session.mode && MODES[session.mode],
    Agent: session.agent ?? "The default",
    Model: session.model ?? "The default",
    Effort: session.effort,
    Tools: session.allowed_tools && (session.allowed_tools.join(", ") || "None"),
    "Skills from": folders(session.roots).join(", "),
    Worktree: session.worktree || session.pull_request ? "A new one for each run" : "None: runs work in the folder",
    "Base branch": session.base,
    "Pull request": session.pull_request && "Opened when the work is done",
    ...common,
  };
}

/** The facts that have a value. */
function FactList({ facts }: { facts: Facts }) {
  const known = Object.entries(facts).filter(([, value]) => value);
  return (
    <dl class="facts card">
      {known.map(([name, value]) => (
        <div key={name}>
          <dt>{name}</dt>
          <dd class="verbatim">{value}</dd>
        </div>
      ))}
    </dl>
  );
}

function Runs({ id }: { id: string }) {
  const path = `/schedules/${id}/runs?limit=${SHOWN_RUNS}`;
  const { data, error } = useQuery<Listing<Schemas["ScheduleRun"]>>(path, ["schedule"]);
  return (
    <List query={{ data: data?.items, error }} empty="It has not run yet.">
      {({ number, session_id, due, status, text }) => (
        <Row
          key={number}
          title={session_id ? <a href={`#/sessions/${session_id}`}>Run {number}</a> : `Run ${number}`}
          detail={
            <>
              <Time at={due} />
              {text && ` · ${text.slice(0, SHOWN_ANSWER_CHARACTERS)}`}
            </>
          }
        >
          <Status status={status} />
        </Row>
      )}
    </List>
  );
}
