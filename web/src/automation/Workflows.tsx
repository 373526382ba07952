import { useIsOwner } from "../access/role";
import { post } from "../api/client";
import { useList, useQuery } from "../api/query";
import type { Schemas, Session } from "../api/types";
import { folderName } from "../format";
import { go } from "../router";
import { readSession, SessionFields } from "../sessions/SessionFields";
import { Sessions } from "../sessions/SessionList";
import { readWorktree, WorktreeFields } from "../sessions/WorktreeFields";
import { UnpricedModels } from "../spending/UnpricedModels";
import { DialogButton } from "../ui/Dialog";
import { Form, type Values } from "../ui/Form";
import { List, Notice, Page, Row, Section } from "../ui/Page";
import { readInputs, WorkflowInputs } from "./WorkflowInputs";
import { loadRepository, nameAt, useTrustedRepositories, type Place, type Workflow } from "./workflowList";

/** Where a workflow's file is. Any other source is a plugin's name. */
const SOURCES: Record<string, string> = { drover: "yours", project: "repository" };

export function Workflows() {
  const workflows = useList<Workflow>("/workflows");
  const repositories = useTrustedRepositories();
  return (
    <Page title="Workflows">
      {repositories.map((id) => (
        <RepositoryWorkflows key={id} id={id} />
      ))}
      <Section title="For any folder">
        <List query={workflows} empty="There are no workflows.">
          {(workflow) => <WorkflowRow key={workflow.name} workflow={workflow} />}
        </List>
        {useIsOwner() && (
          <p class="muted small">
            To add a workflow, put a YAML file in <code>~/.drover/workflows</code>, or in <code>.drover/workflows</code>{" "}
            of a <a href="#/settings/rules">trusted repository</a>.
          </p>
        )}
      </Section>
      <Section title="Runs">
        <Sessions filter="agent=workflow" empty="No runs yet" />
      </Section>
    </Page>
  );
}

/** Each repository loads by itself, so that a machine that is down holds up no other. */
function RepositoryWorkflows({ id }: { id: string }) {
  const { data } = useQuery(id, ["policy"], loadRepository);
  if (!data || (data.workflows.length === 0 && !data.problem)) return null;
  return (
    <Section title={`In ${folderName(id)}`} actions={<span class="muted small clip">{id}</span>}>
      {data.problem ? (
        <Notice tone="warn">
          {data.problem} <a href="#/settings/rules">Trusted repositories</a>
        </Notice>
      ) : (
        <ul class="rows">
          {data.workflows.map((workflow) => (
            <WorkflowRow key={workflow.name} workflow={workflow} place={data.place} />
          ))}
        </ul>
      )}
    </Section>
  );
}

function WorkflowRow({ workflow, place }: { workflow: Workflow; place?: Place }) {
  const { name, description, source, errors } = workflow;
  return (
    <Row title={name} detail={description} error={errors.join("\n")}>
      <span class="badge">{Object.hasOwn(SOURCES, source) ? SOURCES[source] : source}</span>
      {useIsOwner() && errors.length === 0 && (
        <DialogButton label="Run…" title={`Run ${name}`}>
          {() => (
            <>
              <BudgetWarning workflow={workflow} />
              <NewRun workflow={workflow} place={place} />
            </>
          )}
        </DialogButton>
      )}
    </Row>
  );
}

/** Names the models that the workflow's own budget in dollars would not count. */
function BudgetWarning({ workflow }: { workflow: Workflow }) {
  type Step = { prompt?: string | null; model?: string | null };
  const { budget, steps } = workflow.definition as { budget?: Schemas["Budget"] | null; steps: Step[] };
  const defaultModel = useQuery<Schemas["ServerStatus"]>("/status").data?.model;
  const models = steps.filter(({ prompt }) => prompt).flatMap(({ model }) => model ?? defaultModel ?? []);
  return budget?.usd != null && models.length > 0 ? <UnpricedModels models={models} /> : null;
}

function NewRun({ workflow, place }: { workflow: Workflow; place?: Place }) {
  async function start(values: Values) {
    const { cwd = "", environment = "local" } = values;
    const inputs = readInputs({ workflow }, values);
    const { task } = inputs;
    const { id } = await post<Session>("/workflow-runs", {
      workflow: await nameAt({ cwd, environment }, workflow),
      inputs,
      session: { ...readSession(values), ...readWorktree(values, typeof task === "string" ? task : undefined) },
    });
    go(`/sessions/${id}`);
  }
  return (
    <Form submit="Run" draft={`workflow.${place?.cwd ?? ""}.${workflow.name}`} onSubmit={start}>
      <WorkflowInputs workflow={workflow} />
      <SessionFields initial={place} />
      <WorktreeFields />
    </Form>
  );
}
