import { useList, useQuery } from "../api/query";
import type { Schemas } from "../api/types";
import { fromNow } from "../format";
import { Notices } from "../ui/Notices";
import { List, Loaded, Notice, Row, Section, Status } from "../ui/Page";

export function Health() {
  return (
    <>
      <Loaded query={useQuery<Schemas["ServerStatus"]>("/status", ["turn", "interaction", "settings"])}>
        {(status) => <Server status={status} />}
      </Loaded>
      <Section title="Agents">
        <List query={useList<Schemas["Agent"]>("/agents")} empty="There are no agents.">
          {({ name, version, error }) => (
            <Row key={name} title={name} detail={error ?? version}>
              <Status status={error ? "unavailable" : "ready"} />
            </Row>
          )}
        </List>
      </Section>
    </>
  );
}

function Server({ status }: { status: Schemas["ServerStatus"] }) {
  const errors = status.settings.flatMap((section) => section.errors);
  const notes = status.settings.flatMap((section) => section.notes ?? []);
  const facts = {
    Version: status.version,
    Address: status.url,
    Home: status.home,
    Started: fromNow(status.started_at),
    Model: status.model ?? status.model_note,
    Sessions: `${status.running} running, ${status.waiting} waiting`,
  };
  return (
    <Section title="Server">
      {errors.length === 0 && <Notice tone="good">The settings have no errors.</Notice>}
      <Notices errors={errors} notes={notes} />
      {status.set_aside.map((id) => (
        <Notice key={id} tone="bad">
          The session <a href={`#/sessions/${id}`}>{id}</a> is set aside, because its log is damaged. You can export or
          delete it.
        </Notice>
      ))}
      <dl class="facts card">
        {Object.entries(facts).map(([name, value]) => (
          <div key={name}>
            <dt>{name}</dt>
            <dd>{value}</dd>
          </div>
        ))}
      </dl>
    </Section>
  );
}
