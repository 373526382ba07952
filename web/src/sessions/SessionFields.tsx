import { useList, useQuery } from "../api/query";
import type { Page, Schemas, Session } from "../api/types";
import { Field, Select, type Values } from "../ui/Form";

export const MODES: Record<Schemas["Mode"], string> = {
  "read-only": "Read-only: changes nothing",
  plan: "Plan: proposes a plan first",
  ask: "Ask: asks before each change",
  auto: "Auto: works in the sandbox",
  full: "Full: no sandbox, never asks",
};

export const EFFORTS = {
  none: "None",
  minimal: "Minimal",
  low: "Low",
  medium: "Medium",
  high: "High",
  xhigh: "Extra high",
  max: "Maximum",
};

export function ModelField(binding: { value?: string; defaultValue?: string; onEdit?: (value: string) => void }) {
  const models = useList<Schemas["ModelInfo"]>("/models").data;
  return (
    <Field
      label="Model"
      name="model"
      {...binding}
      placeholder="The default"
      suggestions={models?.map(({ id }) => id) ?? []}
    />
  );
}

export function AgentField({ value = "native" }: { value?: string }) {
  const usable = useList<Schemas["Agent"]>("/agents").data?.filter(({ error }) => !error) ?? [];
  return (
    <Select
      label="Agent"
      name="agent"
      value={value}
      options={Object.fromEntries(
        [value, ...usable.map(({ name }) => name)].map((name) => [name, name || "The default"]),
      )}
    />
  );
}

/** The folders of some sessions, with no worktree among them: discarding that would take a new session's work too. */
function ownFolders(sessions: Session[]) {
  const worktrees = sessions.flatMap(({ worktree }) => worktree ?? []);
  const holder = (cwd: string) => worktrees.find(({ path }) => `${cwd}/`.startsWith(`${path}/`));
  // A fork works where its source does, which may be a worktree that is not listed.
  const known = sessions.filter(({ cwd, forked_from }) => !forked_from || holder(cwd));
  return [...new Set(known.map(({ cwd }) => holder(cwd)?.origin ?? cwd))];
}

/** Where and how a session works, for whatever starts one. */
export function SessionFields({ initial = {} }: { initial?: Partial<Schemas["NewSession"]> }) {
  const environment = initial.environment ?? "local";
  const folders = ownFolders(useQuery<Page<Session>>("/sessions?limit=50&parent_id=none").data?.items ?? []);
  const environments = useList<Schemas["Environment"]>("/environments").data?.map(({ id }) => id);
  const { mode, agent } = useQuery<Schemas["ServerStatus"]>("/status").data ?? {};
  return (
    <>
      <Field
        label="Folder"
        name="cwd"
        required
        placeholder="/path/to/project"
        defaultValue={initial.cwd ?? folders[0]}
        suggestions={folders}
      />
      <div class="pairs">
        <AgentField value={initial.agent ?? agent ?? undefined} />
        <ModelField defaultValue={initial.model ?? undefined} />
        <Select
          label="Environment"
          name="environment"
          value={environment}
          options={[...new Set([environment, ...(environments ?? [])])]}
        />
        <Select
          label="Mode"
          name="mode"
          value={initial.mode ?? ""}
          options={{ "": `The default${mode ? ` (${mode})` : ""}`, ...MODES }}
        />
      </div>
    </>
  );
}

export const readSession = ({ cwd, agent, model, environment, mode }: Values) => ({
  cwd,
  agent,
  model,
  environment,
  mode,
});
