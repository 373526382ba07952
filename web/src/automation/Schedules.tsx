import { useState } from "preact/hooks";
import { useIsOwner } from "../access/role";
import { post, remove, send } from "../api/client";
import { useList, useQuery } from "../api/query";
import type { Page as Listing, Schemas } from "../api/types";
import { plural, timeZone } from "../format";
import { readSession, SessionFields } from "../sessions/SessionFields";
import { readWorktree, WorktreeFields } from "../sessions/WorktreeFields";
import { Action, Destroy, say } from "../ui/Action";
import { Code } from "../ui/Code";
import { DialogButton } from "../ui/Dialog";
import { Field, Form, Select, TextArea, type Values } from "../ui/Form";
import { Empty, List, Page, Row, Status, Time } from "../ui/Page";

const UNITS = [
  ["day", 86_400],
  ["hour", 3600],
  ["minute", 60],
] as const;

function timing({ cron, timezone, every_seconds: seconds, at }: Schemas["NewSchedule"]) {
  if (cron) return `${cron} ${timezone ?? ""}`;
  if (!seconds) return at ? "Once" : "On a webhook";
  const [unit, size] = UNITS.find(([, size]) => seconds % size === 0) ?? ["second", 1];
  return `Every ${seconds === size ? unit : plural(seconds / size, unit)}`;
}

export function Schedules() {
  const schedules = useList<Schemas["Schedule"]>("/schedules", ["schedule", "event"]);
  const add = useIsOwner() && (
    <DialogButton class="primary" label="New schedule">
      {(close) => <NewSchedule onDone={close} />}
    </DialogButton>
  );
  return (
    <Page title="Schedules" actions={add}>
      <List
        query={schedules}
        empty={
          <Empty icon="schedules" title="No schedules yet">
            A schedule starts a session at set times, such as each night.
          </Empty>
        }
      >
        {(schedule) => <Schedule key={schedule.id} schedule={schedule} />}
      </List>
    </Page>
  );
}

function Schedule({ schedule: { id, definition, next, paused, runs } }: { schedule: Schemas["Schedule"] }) {
  const path = `/schedules/${id}`;
  return (
    <Row
      title={definition.name ?? definition.workflow ?? definition.prompt}
      detail={
        <>
          {timing(definition)} · {plural(runs, "run")}
          {!paused && next[0] && (
            <>
              {" "}
              · next <Time at={next[0]} />
            </>
          )}
        </>
      }
    >
      {paused && <Status status="paused" />}
      <DialogButton class="quiet" label="History">
        {() => <History path={path} />}
      </DialogButton>
      {useIsOwner() && (
        <>
          <Action class="quiet" run={() => post(`${path}/runs`).then(() => say("A run has started."))}>
            Run now
          </Action>
          <Action class="quiet" run={() => send("PATCH", path, { paused: !paused })}>
            {paused ? "Resume" : "Pause"}
          </Action>
          <Destroy verb="Delete" what="this schedule" effect="It will not run again." run={() => remove(path)} />
        </>
      )}
    </Row>
  );
}

function History({ path }: { path: string }) {
  const { data, error } = useQuery<Listing<Schemas["ScheduleRun"]>>(`${path}/runs?limit=50`, ["schedule"]);
  return (
    <List query={{ data: data?.items, error }} empty="It has not run yet.">
      {({ number, session_id, due, status, text }) => (
        <Row
          key={number}
          title={session_id ? <a href={`#/sessions/${session_id}`}>Run {number}</a> : `Run ${number}`}
          detail={
            <>
              <Time at={due} /> {text?.slice(0, 200)}
            </>
          }
        >
          <Status status={status} />
        </Row>
      )}
    </List>
  );
}

function NewSchedule({ onDone }: { onDone: () => void }) {
  const [kind, setKind] = useState("every");
  const [hook, setHook] = useState<{ id: string; secret: string }>();
  async function create(values: Values) {
    const { name, prompt, minutes, cron, at } = values;
    const schedule = await post<Schemas["Schedule"]>("/schedules", {
      name,
      prompt,
      ...(cron && { cron, timezone: timeZone }),
      every_seconds: minutes && Number(minutes) * 60,
      at: at && new Date(at).toISOString(),
      webhook: kind === "webhook",
      session: { ...readSession(values), ...readWorktree(values) },
    });
    if (schedule.webhook_secret) setHook({ id: schedule.id, secret: schedule.webhook_secret });
    else onDone();
  }
  if (hook)
    return (
      <>
        <p>A signed POST to this address starts a run.</p>
        <Code text={`${location.origin}/hooks/${hook.id}`} />
        <p>Give this secret to GitHub, GitLab, Gitea or a sender of Standard Webhooks. It is shown only now.</p>
        <Code text={hook.secret} />
      </>
    );
  return (
    <Form submit="Create" onSubmit={create}>
      <Field label="Name" name="name" />
      <TextArea label="Task" name="prompt" required />
      <div class="pairs">
        <Select
          label="When"
          options={{ every: "At an interval", cron: "By cron", at: "Once", webhook: "On a webhook" }}
          onPick={setKind}
        />
        {kind === "every" && (
          <Field label="Minutes apart" name="minutes" type="number" min={1} defaultValue="60" required />
        )}
        {kind === "cron" && (
          <Field label="Cron" name="cron" placeholder="0 3 * * 1-5" hint={`In ${timeZone}`} required />
        )}
        {kind === "at" && <Field label="Time" name="at" type="datetime-local" required />}
      </div>
      <SessionFields />
      <WorktreeFields />
    </Form>
  );
}
