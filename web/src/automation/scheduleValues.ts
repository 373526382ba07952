/** Converts between a schedule's definition and the values of its form. */

import { timeZone } from "../format";
import { readSession } from "../sessions/SessionFields";
import type { Values } from "../ui/Form";
import { localTime, type Definition } from "./scheduleText";

type Fields = Record<string, unknown>;

const NO_TOOLS = "none";

export const NEW_SCHEDULE: Definition = { every_seconds: 3600, timezone: timeZone, timeout_seconds: 7200 };

function kindOfTimes({ every_seconds, cron, at }: Definition) {
  if (every_seconds) return "every";
  if (cron) return "cron";
  return at ? "at" : "webhook";
}

const minutesOf = (seconds?: number | null) => (seconds == null ? undefined : String(seconds / 60));
const secondsOf = (minutes?: string) => (minutes === undefined ? undefined : Math.round(Number(minutes) * 60));
const ticked = (isOn?: boolean) => (isOn ? "on" : undefined);

function listOf(text: string | undefined, separator: string) {
  const items = text?.split(separator).flatMap((item) => item.trim() || []);
  return items?.length ? items : undefined;
}

/** What the form holds before anything is changed. */
export function valuesOf(definition: Definition): Values {
  const { session } = definition;
  const values = {
    name: definition.name,
    // A text area has only one kind of line break.
    prompt: definition.prompt?.replace(/\r\n?/g, "\n"),
    verify: definition.verify?.replace(/\r\n?/g, "\n"),
    when: kindOfTimes(definition),
    minutes: minutesOf(definition.every_seconds),
    cron: definition.cron,
    at: localTime(definition),
    timezone: definition.timezone ?? "UTC",
    webhook: ticked(definition.webhook),
    missed: definition.missed ?? "once",
    overlap: definition.overlap ?? "skip",
    timeout: minutesOf(definition.timeout_seconds),
    session_id: definition.session_id,
    ...(session && {
      cwd: session.cwd,
      agent: session.agent,
      model: session.model,
      environment: session.environment ?? "local",
      mode: session.mode,
      worktree: ticked(session.worktree || session.pull_request),
      pull_request: ticked(session.pull_request),
      base: session.base,
      effort: session.effort,
      // An empty list means no tools, which an empty field would show as all.
      tools: session.allowed_tools && (session.allowed_tools.join(", ") || NO_TOOLS),
      add_dirs: session.add_dirs?.join("\n"),
    }),
  };
  return Object.fromEntries(Object.entries(values).filter(([, value]) => value)) as Values;
}

/** The fields of the API that the form's values stand for, apart from the workflow and its inputs. */
export function fieldsOf(values: Values) {
  const session = {
    ...readSession(values),
    worktree: Boolean(values.worktree),
    pull_request: Boolean(values.pull_request),
    base: values.base?.trim() || undefined,
    effort: values.effort,
    allowed_tools: values.tools?.trim() === NO_TOOLS ? [] : listOf(values.tools, ","),
    add_dirs: listOf(values.add_dirs, "\n"),
  };
  return {
    name: values.name,
    prompt: values.prompt,
    verify: values.verify,
    every_seconds: secondsOf(values.minutes),
    cron: values.cron,
    at: values.at,
    timezone: values.timezone,
    webhook: values.when === "webhook" || Boolean(values.webhook),
    missed: values.missed,
    overlap: values.overlap,
    timeout_seconds: secondsOf(values.timeout),
    session_id: values.session_id,
    session: values.session_id ? undefined : session,
  };
}

/** The fields that differ. One that has been emptied is `null`, which resets it. */
function differences(before: Fields, after: Fields): Fields {
  const changed = Object.keys(after).filter((name) => JSON.stringify(before[name]) !== JSON.stringify(after[name]));
  return Object.fromEntries(changed.map((name) => [name, after[name] ?? null]));
}

/** The body of the PATCH that makes a schedule as the form has it. It holds only what the person has changed. */
export function changesTo(
  before: Definition,
  values: Values,
  task: Pick<Definition, "workflow"> & { inputs?: Fields },
) {
  const old = fieldsOf(valuesOf(before));
  const typed = fieldsOf(values);
  const changes = differences(
    { ...old, workflow: before.workflow ?? undefined, inputs: before.workflow ? (before.inputs ?? {}) : undefined },
    { ...typed, workflow: task.workflow, inputs: task.inputs },
  );
  if (changes.session && typed.session) {
    // The form shows the default mode for a schedule that leaves an existing session. Only `null` asks for that.
    changes.session = old.session
      ? differences(old.session, typed.session)
      : { ...typed.session, mode: typed.session.mode ?? null };
  }
  // The stored time may have an offset of its own, which a new zone would not move.
  if ("timezone" in changes && typed.at) changes.at = typed.at;
  return changes;
}
