import { useState } from "preact/hooks";
import { post, send } from "../api/client";
import { useList, useQuery } from "../api/query";
import type { Page, Schemas, Session } from "../api/types";
import { folderName, titleOf } from "../format";
import { EFFORTS, SessionFields } from "../sessions/SessionFields";
import { WorktreeFields } from "../sessions/WorktreeFields";
import { Code } from "../ui/Code";
import { writeDraft } from "../ui/drafts";
import { useEdits } from "../ui/edits";
import { Check, Field, Form, Select, TextArea, type Values } from "../ui/Form";
import { MISSED, OVERLAP, type Definition } from "./scheduleText";
import { changesTo, fieldsOf, NEW_SCHEDULE, valuesOf } from "./scheduleValues";
import { readInputs, WorkflowInputs } from "./WorkflowInputs";
import {
  loadRepository,
  nameAt,
  useTrustedRepositories,
  workflowsPath,
  type Place,
  type Workflow,
} from "./workflowList";

type Schedule = Schemas["Schedule"];

/** A workflow that the form offers. One with a `place` belongs to the repository there. */
type Choice = { label: string; workflow: Workflow; place?: Place };

const TIMES = { every: "At an interval", cron: "By a cron pattern", at: "Once", webhook: "Only on a webhook" };
const TIME_ZONES = [...new Set(["UTC", ...Intl.supportedValuesOf("timeZone")])];
/** The inputs of a workflow that a webhook fills in. */
const WEBHOOK_INPUTS = ["payload", "event"];

/** Creates a schedule, or edits the given one. */
export function ScheduleForm({ schedule, onDone }: { schedule?: Schedule; onDone: () => void }) {
  // The form is compared with what it began with, so that saving undoes nothing that was changed elsewhere.
  const [before] = useState(schedule?.definition ?? NEW_SCHEDULE);
  const initial = valuesOf(before);
  const draft = `schedule.${schedule?.id ?? "new"}`;
  // These decide which other fields there are, so they have a state, and a draft, of their own.
  const { bind } = useEdits(
    {
      workflow: before.workflow ?? "",
      when: initial.when ?? "",
      webhook: initial.webhook ?? "",
      session: initial.session_id ?? "",
    },
    `${draft}.choices`,
  );
  const picked = bind("workflow").value;
  const when = bind("when").value;
  const alsoWebhook = Boolean(bind("webhook").value);
  const [withSecret, setWithSecret] = useState<Schedule>();

  const choices = useWorkflowChoices(before);
  const choice = choices.get(picked);
  const hasNewSessions = Boolean(picked) || !bind("session").value;
  const keepsWorkflow = picked === before.workflow;
  const inputs = choice && {
    workflow: choice.workflow,
    stored: keepsWorkflow ? before.inputs : undefined,
    leftOut: when === "webhook" ? WEBHOOK_INPUTS : alsoWebhook ? ["payload"] : [],
  };

  async function readTask(values: Values) {
    if (!picked) return {};
    // A workflow that cannot be listed now keeps its inputs.
    if (!inputs) return { workflow: picked, inputs: before.inputs ?? {} };
    const { cwd = "", environment = "local" } = values;
    const workflow = keepsWorkflow ? picked : await nameAt({ cwd, environment }, inputs.workflow);
    return { workflow, inputs: readInputs(inputs, values) };
  }
  async function save(values: Values) {
    const task = await readTask(values);
    const saved = schedule
      ? await send<Schedule>("PATCH", `/schedules/${schedule.id}`, changesTo(before, values, task))
      : await post<Schedule>("/schedules", { ...fieldsOf(values), ...task });
    forgetDrafts();
    if (saved.webhook_secret) setWithSecret(saved);
    else onDone();
  }
  function forgetDrafts() {
    writeDraft(draft, {});
    writeDraft(`${draft}.choices`, {});
  }
  function cancel() {
    forgetDrafts();
    onDone();
  }

  if (withSecret) return <WebhookSecret schedule={withSecret} />;
  const tasks = {
    "": "A task",
    ...(before.workflow && { [before.workflow]: `Workflow: ${before.workflow}` }),
    ...Object.fromEntries([...choices].map(([key, { label }]) => [key, `Workflow: ${label}`])),
  };
  return (
    <Form
      submit={schedule ? "Save" : "Create"}
      draft={draft}
      onSubmit={save}
      also={
        <button type="button" class="quiet" onClick={cancel}>
          Cancel
        </button>
      }
    >
      <div class="pairs">
        <Field label="Name" name="name" defaultValue={initial.name} placeholder="The start of the task" />
        <Select label="What to run" options={tasks} {...bind("workflow")} />
      </div>
      {inputs && <WorkflowInputs key={picked} {...inputs} />}
      {!picked && <TextArea label="Task" name="prompt" defaultValue={initial.prompt} required />}
      <div class="pairs">
        <Select label="When" name="when" options={TIMES} {...bind("when")} />
        <TimeField key={when} when={when} initial={initial} />
        <Field label="Time zone" name="timezone" defaultValue={initial.timezone} suggestions={TIME_ZONES} required />
      </div>
      {when !== "webhook" && (
        <Check
          name="webhook"
          label="Also start a run on a webhook"
          value={alsoWebhook}
          onEdit={(isOn) => bind("webhook").onEdit(isOn ? "on" : "")}
        />
      )}
      {!picked && <SessionChoice current={before.session_id} {...bind("session")} />}
      {hasNewSessions && (
        <>
          <SessionFields
            key={choice?.place?.cwd}
            initial={{
              ...(before.session && { ...before.session, agent: before.session.agent ?? "" }),
              ...choice?.place,
            }}
          />
          <WorktreeFields initial={before.session ?? undefined} />
        </>
      )}
      <MoreFields initial={initial} hasVerify={!picked} hasNewSessions={hasNewSessions} />
    </Form>
  );
}

/** The workflows of the schedule's folder by their names, and then those of the other trusted repositories. */
function useWorkflowChoices({ session }: Definition) {
  const place = session ? { cwd: session.cwd, environment: session.environment ?? "local" } : undefined;
  const here = useList<Workflow>(workflowsPath(place)).data ?? [];
  const ids = useTrustedRepositories();
  const loadAll = (_: string, signal?: AbortSignal) => Promise.all(ids.map((id) => loadRepository(id, signal)));
  const repositories = useQuery(ids.join("\n"), [], loadAll).data ?? [];

  const choices = new Map<string, Choice>(here.map((workflow) => [workflow.name, { label: workflow.name, workflow }]));
  for (const { id, place: root, workflows } of repositories) {
    if (root.environment === place?.environment && `${place.cwd}/`.startsWith(`${root.cwd}/`)) continue;
    for (const workflow of workflows) {
      choices.set(`${id}/${workflow.name}`, { label: `${workflow.name} (${folderName(id)})`, workflow, place: root });
    }
  }
  return new Map([...choices].filter(([, { workflow }]) => workflow.errors.length === 0));
}

function TimeField({ when, initial }: { when?: string; initial: Values }) {
  const { minutes = "60", cron, at } = initial;
  if (when === "every")
    return (
      <Field
        label="Interval, in minutes"
        name="minutes"
        type="number"
        min={0}
        step="any"
        defaultValue={minutes}
        required
      />
    );
  if (when === "at") return <Field label="Time" name="at" type="datetime-local" defaultValue={at} required />;
  if (when !== "cron") return null;
  const hint = "Minute, hour, day, month and weekday.";
  return <Field label="Cron" name="cron" placeholder="0 3 * * 1-5" hint={hint} defaultValue={cron} required />;
}

type SessionChoiceProps = { current?: string | null; value: string; onEdit: (id: string) => void };

/** Whether each run gets a new session, or all are messages to one that exists. */
function SessionChoice({ current, ...binding }: SessionChoiceProps) {
  const recent = useQuery<Page<Session>>("/sessions?limit=20&parent_id=none").data?.items ?? [];
  const usable = recent.filter(({ agent }) => agent !== "workflow");
  const sessions = {
    "": "A new session for each run",
    ...(current && { [current]: `Session ${current.slice(0, 8)}` }),
    ...Object.fromEntries(usable.map((session) => [session.id, `Session: ${titleOf(session)}`])),
  };
  return <Select label="Run it in" name="session_id" options={sessions} {...binding} />;
}

type MoreFieldsProps = { initial: Values; hasVerify: boolean; hasNewSessions: boolean };

function MoreFields({ initial, hasVerify, hasNewSessions }: MoreFieldsProps) {
  return (
    <details class="more">
      <summary>More settings</summary>
      <div class="stack">
        {hasVerify && (
          <TextArea
            label="Check"
            name="verify"
            placeholder="npm test"
            defaultValue={initial.verify}
            hint="A command that must pass before a run can complete."
          />
        )}
        <div class="pairs">
          <Select label="If a run is still going" name="overlap" options={OVERLAP} value={initial.overlap} />
          <Select label="Times missed while the server is off" name="missed" options={MISSED} value={initial.missed} />
          <Field
            label="Time limit, in minutes"
            name="timeout"
            type="number"
            min={0}
            step="any"
            defaultValue={initial.timeout}
            hint="A run fails after this long. 0 means no limit."
          />
        </div>
        {hasNewSessions && (
          <>
            <div class="pairs">
              <Select
                label="Reasoning effort"
                name="effort"
                options={{ "": "The model's default", ...EFFORTS }}
                value={initial.effort}
              />
              <Field
                label="Tools"
                name="tools"
                defaultValue={initial.tools}
                hint="The only tools that the agent gets, separated by commas. If empty, it gets all."
              />
            </div>
            <TextArea
              label="Other folders"
              name="add_dirs"
              defaultValue={initial.add_dirs}
              hint="The agent may work in these too. Write one path on each line."
            />
          </>
        )}
      </div>
    </details>
  );
}

function WebhookSecret({ schedule }: { schedule: Schedule }) {
  return (
    <>
      <p>A signed POST request to this address starts a run.</p>
      <Code text={`${location.origin}/hooks/${schedule.id}`} />
      <p>Give this secret to GitHub, GitLab, Gitea or a sender of Standard Webhooks. It is shown only now.</p>
      <Code text={schedule.webhook_secret ?? ""} />
    </>
  );
}
