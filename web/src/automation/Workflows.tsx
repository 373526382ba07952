import { useIsOwner } from "../access/role";
import { post } from "../api/client";
import { useList } from "../api/query";
import type { Schemas, Session } from "../api/types";
import { readFields, SchemaFields, type Schema } from "../inbox/SchemaFields";
import { go } from "../router";
import { readSession, SessionFields } from "../sessions/SessionFields";
import { Sessions } from "../sessions/SessionList";
import { readWorktree, WorktreeFields } from "../sessions/WorktreeFields";
import { DialogButton } from "../ui/Dialog";
import { Form, type Values } from "../ui/Form";
import { List, Page, Row, Section } from "../ui/Page";

export function Workflows() {
  const workflows = useList<Schemas["Workflow"]>("/workflows");
  const isOwner = useIsOwner();
  return (
    <Page title="Workflows">
      <List query={workflows} empty="There are no workflows.">
        {(workflow) => (
          <Row
            key={workflow.name}
            title={workflow.name}
            detail={workflow.description}
            error={workflow.errors.join("\n")}
          >
            <span class="badge">{workflow.source}</span>
            {isOwner && workflow.errors.length === 0 && (
              <DialogButton label="Run…" title={`Run ${workflow.name}`}>
                {() => <NewRun workflow={workflow} />}
              </DialogButton>
            )}
          </Row>
        )}
      </List>
      <Section title="Runs">
        <Sessions filter="agent=workflow" empty="No runs yet" />
      </Section>
    </Page>
  );
}

function NewRun({ workflow }: { workflow: Schemas["Workflow"] }) {
  const { inputs = {} } = workflow.definition as { inputs?: Record<string, Schema> };
  const schema = { properties: inputs, required: Object.keys(inputs).filter((name) => inputs[name]?.default == null) };
  async function start(values: Values) {
    const given = readFields(schema, values);
    const { task } = given;
    const { id } = await post<Session>("/workflow-runs", {
      workflow: workflow.name,
      inputs: given,
      session: { ...readSession(values), ...readWorktree(values, typeof task === "string" ? task : undefined) },
    });
    go(`/sessions/${id}`);
  }
  return (
    <Form submit="Run" onSubmit={start}>
      <SchemaFields schema={schema} />
      <SessionFields />
      <WorktreeFields />
    </Form>
  );
}
