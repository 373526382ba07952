import { remove } from "../api/client";
import { useList, useQuery } from "../api/query";
import type { Schemas } from "../api/types";
import { Field, Form, type Values } from "../ui/Form";
import { Loading, Notice } from "../ui/Page";
import { providerPath } from "./ProviderForm";

/** Says what goes with a provider, and removes it. */
export function ProviderRemoval({ name, onDone }: { name: string; onDone: () => void }) {
  const { data, error } = useQuery<Schemas["ProviderRemoval"]>(`${providerPath(name)}/removal`);
  if (!data) return error ? <Notice tone="warn">{error}</Notice> : <Loading />;
  async function submit({ model }: Values) {
    await remove(providerPath(name) + (model ? `?${new URLSearchParams({ default_model: model })}` : ""));
    onDone();
  }
  return (
    <Form submit="Remove" isDangerous onSubmit={submit}>
      <div class="prose">
        <ul>
          {data.effects.map((effect) => (
            <li key={effect}>{effect}</li>
          ))}
          <li>Sessions that use its models will need another model.</li>
        </ul>
      </div>
      {data.removes_default_model && <NewDefault removed={name} />}
    </Form>
  );
}

function NewDefault({ removed }: { removed: string }) {
  const models = useList<Schemas["ModelInfo"]>("/models").data ?? [];
  const staying = models.filter(({ id, alias_of = [id] }) =>
    alias_of.some((model) => !model.startsWith(`${removed}/`)),
  );
  return (
    <Field
      label="New default model"
      name="model"
      placeholder="provider/model"
      suggestions={staying.map(({ id }) => id)}
      hint="If you leave it empty, there is no default model until you set one."
    />
  );
}
