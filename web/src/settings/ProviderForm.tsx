import { useState } from "preact/hooks";
import { get } from "../api/client";
import { addEntry } from "../api/settings";
import type { Schemas } from "../api/types";
import { Field, Form, Select, type Values } from "../ui/Form";

const PRESETS = {
  anthropic: { title: "Anthropic", api: "anthropic", url: "https://api.anthropic.com" },
  openai: { title: "OpenAI", api: "responses", url: "https://api.openai.com/v1" },
  gemini: { title: "Gemini", api: "gemini", url: "https://generativelanguage.googleapis.com" },
  openrouter: { title: "OpenRouter", api: "chat", url: "https://openrouter.ai/api/v1" },
  ollama: { title: "Ollama", api: "chat", url: "http://127.0.0.1:11434/v1" },
  custom: { title: "Another endpoint", api: "chat", url: "" },
};
const TITLES = Object.fromEntries(Object.entries(PRESETS).map(([name, { title }]) => [name, title]));
const DIALECTS = {
  chat: "Chat Completions",
  responses: "Responses",
  anthropic: "Anthropic Messages",
  gemini: "Gemini",
};

export type Trial = { models: string[]; error?: string };

/** Asking for its list of models is the one way to try a provider's address and key that costs nothing. */
export async function tryProvider(name: string): Promise<Trial> {
  const { items, errors } = await get<Schemas["Catalog"]>("/models");
  return {
    models: items.map(({ id }) => id).filter((id) => id.startsWith(`${name}/`)),
    error: errors.find((error) => error.includes(`"${name}"`) || error.includes(` of ${name}:`)),
  };
}

/** `onSaved` is told the provider's name, and those of the secrets that were stored for it. */
export function ProviderForm({ onSaved }: { onSaved: (name: string, secrets: string[]) => unknown }) {
  const [preset, setPreset] = useState<keyof typeof PRESETS>("anthropic");
  async function save({ name = "", api, base_url, key }: Values) {
    // The key goes to the secret store, so that the settings file holds only its name.
    const secret = `${name}-key`;
    const entry = { api, base_url, api_key_secret: key && secret };
    const added = await addEntry("providers", name, entry, key ? { [secret]: key } : undefined);
    await onSaved(name, added.secrets);
  }
  return (
    <Form submit="Connect" onSubmit={save}>
      <Select label="Provider" options={TITLES} onPick={(value) => setPreset(value as typeof preset)} />
      <div key={preset} class="stack">
        <div class="pairs">
          <Field label="Name" name="name" defaultValue={preset} required />
          <Select label="Dialect" name="api" options={DIALECTS} value={PRESETS[preset].api} />
        </div>
        <Field label="Address" name="base_url" type="url" defaultValue={PRESETS[preset].url} required />
      </div>
      <Field
        label="API key"
        name="key"
        type="password"
        hint="Stored encrypted, and never shown again. A local server may need none."
      />
    </Form>
  );
}
