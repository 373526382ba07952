import { useIsOwner } from "../access/role";
import { useList } from "../api/query";
import type { Schemas } from "../api/types";
import { plural } from "../format";
import { DialogButton } from "../ui/Dialog";
import { Empty, List, Page, Row, Status, Time } from "../ui/Page";
import { ScheduleActions } from "./ScheduleActions";
import { ScheduleForm } from "./ScheduleForm";
import { timingText } from "./scheduleText";

export function Schedules() {
  const schedules = useList<Schemas["Schedule"]>("/schedules", ["schedule", "event"]);
  const add = useIsOwner() && (
    <DialogButton class="primary" label="New schedule">
      {(close) => <ScheduleForm onDone={close} />}
    </DialogButton>
  );
  // The server lists the latest active first. Rows that moved at each run would move under the pointer.
  const newestFirst = schedules.data?.toSorted((one, other) => other.created_at.localeCompare(one.created_at));
  return (
    <Page title="Schedules" actions={add}>
      <List
        query={{ ...schedules, data: newestFirst }}
        empty={
          <Empty icon="schedules" title="No schedules yet">
            A schedule starts a session at set times, such as each night.
          </Empty>
        }
      >
        {(schedule) => <ScheduleRow key={schedule.id} schedule={schedule} />}
      </List>
    </Page>
  );
}

function ScheduleRow({ schedule }: { schedule: Schemas["Schedule"] }) {
  const { id, definition, next, paused, runs } = schedule;
  return (
    <Row
      title={<a href={`#/schedules/${id}`}>{definition.name ?? definition.workflow ?? definition.prompt}</a>}
      detail={
        <>
          {timingText(definition)} · {plural(runs, "run")}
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
      {useIsOwner() && <ScheduleActions class="quiet" schedule={schedule} />}
    </Row>
  );
}
