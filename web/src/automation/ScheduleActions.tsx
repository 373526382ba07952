import { post, remove, send } from "../api/client";
import type { Schemas } from "../api/types";
import { Action, Destroy, say } from "../ui/Action";
import { DialogButton } from "../ui/Dialog";
import { ScheduleForm } from "./ScheduleForm";

/** Starts a run, and says what has become of it. A run that has not started is an error, whose message stays. */
async function runNow(path: string) {
  const { number, status, text } = await post<Schemas["ScheduleRun"]>(`${path}/runs`);
  if (status === "skipped") throw new Error(`Run ${number} was skipped, because ${text}.`);
  if (status === "failed") throw new Error(`Run ${number} failed: ${text}`);
  say(status === "pending" ? `Run ${number} is waiting to start.` : `Run ${number} has started.`);
}

type Props = { schedule: Schemas["Schedule"]; class?: string; onDeleted?: () => void };

export function ScheduleActions({ schedule, class: look, onDeleted }: Props) {
  const path = `/schedules/${schedule.id}`;
  return (
    <>
      <Action class={look} run={() => runNow(path)}>
        Run now
      </Action>
      <DialogButton class={look} label="Edit" title="Edit schedule">
        {(close) => <ScheduleForm schedule={schedule} onDone={close} />}
      </DialogButton>
      <Action class={look} run={() => send("PATCH", path, { paused: !schedule.paused })}>
        {schedule.paused ? "Resume" : "Pause"}
      </Action>
      <Destroy
        verb="Delete"
        what="this schedule"
        effect="It will not run again. The sessions of its earlier runs stay."
        run={() => remove(path).then(onDeleted)}
      />
    </>
  );
}
