import { post, remove } from "./api/client";
import { useList, usePolling } from "./api/query";
import { useEntries } from "./api/settings";
import type { Schemas } from "./api/types";
import { ENVIRONMENT, NewEnvironment } from "./settings/environmentEntry";
import { Action, Destroy, say } from "./ui/Action";
import { DialogButton } from "./ui/Dialog";
import { EntryActions } from "./ui/EntryForm";
import { LogsButton } from "./ui/Logs";
import { List, Page, Row, Section, Status, Time } from "./ui/Page";

async function test(path: string) {
  const { id, error, sandbox } = await post<Schemas["Environment"]>(`${path}/test`);
  if (error) throw new Error(error);
  say(`${id} is ready.${sandbox ? ` Sandbox: ${sandbox}` : ""}`);
}

export function Environments() {
  usePolling("settings");
  const entries = useEntries("environments").data;
  const environments = useList<Schemas["Environment"]>("/environments", ["turn", "environment", "settings"]);
  const processes = useList<Schemas["Process"]>("/processes", ["tool", "command"]);
  return (
    <Page
      title="Environments"
      actions={
        <DialogButton class="primary" label="Add environment">
          {(close) => <NewEnvironment onDone={close} />}
        </DialogButton>
      }
    >
      <List query={environments} empty="There are no environments.">
        {({ id, address, status, error, sandbox }) => {
          const path = `/environments/${id}`;
          const listed = entries?.find(({ name }) => name === id);
          return (
            <Row key={id} title={id} detail={[address, sandbox].filter(Boolean).join(" · ")} error={error}>
              <Status status={status} />
              <Action class="quiet" run={() => test(path)}>
                Test
              </Action>
              <LogsButton path={path} />
              {listed && (
                <EntryActions
                  kind={ENVIRONMENT}
                  listed={listed}
                  effect="Sessions that work there can no longer run."
                  onRemove={() => remove(path)}
                />
              )}
            </Row>
          );
        }}
      </List>
      <Section title="Running commands">
        <List query={processes} empty="No command is running.">
          {({ id, command, environment, session_id, started_at }) => (
            <Row
              key={id}
              title={<code>{command}</code>}
              detail={
                <>
                  {environment} · started <Time at={started_at} /> ·{" "}
                  <a href={`#/sessions/${session_id}`}>its session</a>
                </>
              }
            >
              <Destroy verb="Stop" what="this command" effect={command} run={() => remove(`/processes/${id}`)} />
            </Row>
          )}
        </List>
      </Section>
    </Page>
  );
}
