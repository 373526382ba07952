import { useList } from "../api/query";
import type { Schemas } from "../api/types";
import { Select } from "../ui/Form";
import { ModelField, MODES } from "./SessionFields";

export type Defaults = Record<"agent" | "model" | "environment" | "mode", string>;
type Bind = (name: keyof Defaults) => { value: string; onEdit: (value: string) => void };

export const defaultsOf = ({ agent = "", model = "", environment = "", mode = "" }: Partial<Defaults>): Defaults => ({
  agent,
  model,
  environment,
  mode,
});

/** The fields for how the sessions of a chat bot or a watched repository run. An empty one means the default. */
export function SessionDefaults({ bind }: { bind: Bind }) {
  const agents = useList<Schemas["Agent"]>("/agents").data?.filter(({ error }) => !error) ?? [];
  const environments = useList<Schemas["Environment"]>("/environments").data ?? [];
  const choices = (field: keyof Defaults, names: string[]) => ({
    ...Object.fromEntries(["", ...names, bind(field).value].map((name) => [name, name || "The default"])),
    ...(field === "mode" && MODES),
  });
  const agentNames = agents.map(({ name }) => name);
  const environmentIds = environments.map(({ id }) => id);
  return (
    <div class="pairs">
      <Select label="Agent" options={choices("agent", agentNames)} {...bind("agent")} />
      <ModelField {...bind("model")} />
      <Select label="Environment" options={choices("environment", environmentIds)} {...bind("environment")} />
      <Select label="Mode" options={choices("mode", Object.keys(MODES))} {...bind("mode")} />
    </div>
  );
}
