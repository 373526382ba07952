import { useState } from "preact/hooks";
import { remove } from "../api/client";
import { useQuery } from "../api/query";
import { patchSettings } from "../api/settings";
import { plural } from "../format";
import { go } from "../router";
import { Action } from "../ui/Action";
import { Field, Form, type Values } from "../ui/Form";
import { Notice } from "../ui/Page";
import { ProviderForm, tryProvider, type Trial } from "./ProviderForm";

/** `addedSecrets` is set only for a provider that this set-up has added. */
type Connection = Trial & { name: string; addedSecrets?: string[] };

export function SetUp() {
  const [trial, setTrial] = useState<Connection>();
  const existing = Object.keys(useQuery<{ providers?: object }>("/settings").data?.providers ?? {});
  const connect = async (name: string, addedSecrets?: string[]) =>
    setTrial({ name, addedSecrets, ...(await tryProvider(name)) });

  /** Adding never replaces, so what was added is taken back, to be added again with another key or address. */
  async function back({ name, addedSecrets }: Connection) {
    if (addedSecrets) await patchSettings({ providers: { [name]: null } });
    for (const secret of addedSecrets ?? []) await remove(`/secrets/${encodeURIComponent(secret)}`);
    setTrial(undefined);
  }
  const finish = ({ model }: Values) => patchSettings({ model }).then(() => go("/sessions/new"));
  return (
    <div class="set-up stack">
      <p class="muted small">Step {trial ? 2 : 1} of 2</p>
      <h2 class="headline">{trial ? "Choose the default model" : "Connect a model provider"}</h2>
      <p class="muted">
        {trial
          ? "Any session can use another."
          : "Agents need a model to think with. You can add more providers later."}
      </p>
      <div class="card" hidden={Boolean(trial)}>
        <ProviderForm onSaved={connect} />
      </div>
      {!trial && existing.length > 0 && (
        <div class="card actions">
          {existing.map((name) => (
            <Action key={name} run={() => connect(name)}>
              Continue with {name}
            </Action>
          ))}
        </div>
      )}
      {trial && (
        <div class="card">
          <Form
            submit="Finish"
            onSubmit={finish}
            also={
              <Action class="quiet" run={() => back(trial)}>
                Back
              </Action>
            }
          >
            {trial.error ? (
              <Notice tone="warn">{trial.error}</Notice>
            ) : (
              <Notice tone="good">
                {trial.name} offers {plural(trial.models.length, "model")}.
              </Notice>
            )}
            <Field
              label="Model"
              name="model"
              defaultValue={trial.models.length === 1 ? trial.models[0] : `${trial.name}/`}
              suggestions={trial.models}
              pattern=".+/.+"
              required
            />
          </Form>
        </div>
      )}
    </div>
  );
}
