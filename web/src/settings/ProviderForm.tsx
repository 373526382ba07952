import { useState } from "preact/hooks";
import { post, Problem, send } from "../api/client";
import { addEntry } from "../api/settings";
import type { Schemas } from "../api/types";
import { readDraft, writeDraft } from "../ui/drafts";
import { useEdits } from "../ui/edits";
import { Check, Field, Form, Select, type Values } from "../ui/Form";

/** A cloud's `url` is a pattern, whose words in capitals the user must replace. */
type Preset = { title: string; api: string; url: string; isCloud?: boolean; keyCommand?: string };

const GCLOUD = "gcloud auth print-access-token";
const PRESETS = {
  anthropic: { title: "Anthropic", api: "anthropic", url: "https://api.anthropic.com" },
  openai: { title: "OpenAI", api: "responses", url: "https://api.openai.com/v1" },
  gemini: { title: "Gemini", api: "gemini", url: "https://generativelanguage.googleapis.com" },
  openrouter: { title: "OpenRouter", api: "chat", url: "https://openrouter.ai/api/v1" },
  deepseek: { title: "DeepSeek", api: "chat", url: "https://api.deepseek.com" },
  groq: { title: "Groq", api: "chat", url: "https://api.groq.com/openai/v1" },
  mistral: { title: "Mistral", api: "chat", url: "https://api.mistral.ai/v1" },
  xai: { title: "xAI", api: "chat", url: "https://api.x.ai/v1" },
  moonshot: { title: "Moonshot", api: "chat", url: "https://api.moonshot.ai/v1" },
  zai: { title: "Z.ai", api: "chat", url: "https://api.z.ai/api/paas/v4" },
  together: { title: "Together", api: "chat", url: "https://api.together.ai/v1" },
  fireworks: { title: "Fireworks", api: "chat", url: "https://api.fireworks.ai/inference/v1" },
  cerebras: { title: "Cerebras", api: "chat", url: "https://api.cerebras.ai/v1" },
  bedrock: {
    title: "Amazon Bedrock (Claude)",
    api: "anthropic",
    url: "https://bedrock-runtime.REGION.amazonaws.com/anthropic",
    isCloud: true,
  },
  "bedrock-openai": {
    title: "Amazon Bedrock (OpenAI)",
    api: "responses",
    url: "https://bedrock-mantle.REGION.api.aws/openai/v1",
    isCloud: true,
  },
  vertex: {
    title: "Google Vertex (Claude)",
    api: "anthropic",
    url: "https://aiplatform.googleapis.com/v1/projects/PROJECT/locations/global",
    isCloud: true,
    keyCommand: GCLOUD,
  },
  "vertex-gemini": {
    title: "Google Vertex (Gemini)",
    api: "gemini",
    url: "https://aiplatform.googleapis.com/v1beta1/projects/PROJECT/locations/global",
    isCloud: true,
    keyCommand: GCLOUD,
  },
  azure: { title: "Azure OpenAI", api: "responses", url: "https://RESOURCE.openai.azure.com/openai/v1", isCloud: true },
  foundry: {
    title: "Microsoft Foundry (Claude)",
    api: "anthropic",
    url: "https://RESOURCE.services.ai.azure.com/anthropic",
    isCloud: true,
  },
  ollama: { title: "Ollama", api: "chat", url: "http://127.0.0.1:11434/v1" },
  custom: { title: "Another provider", api: "chat", url: "" },
} satisfies Record<string, Preset>;
const TITLES = Object.fromEntries(Object.entries(PRESETS).map(([name, { title }]) => [name, title]));
const CLOUD_ADDRESS = {
  hint: "Replace the word in capitals with your own.",
  pattern: "(?!.*(REGION|PROJECT|RESOURCE)).*",
};
const DIALECTS = {
  chat: "Chat Completions",
  responses: "Responses",
  anthropic: "Anthropic Messages",
  gemini: "Gemini",
};

export type Trial = Schemas["ProviderTest"];

export const providerPath = (name: string) => `/providers/${encodeURIComponent(name)}`;

/** Tests a provider's address and keys now, by asking for its list of models. */
export const tryProvider = (name: string) => post<Trial>(`${providerPath(name)}/test`);

const splitCommand = (command?: string) => command?.trim().split(/\s+/);

type ProviderFormProps = {
  /** It is told the provider's name, and those of the secrets that were stored for it. */
  onSaved: (name: string, secrets: string[]) => unknown;
  /** The draft that keeps the fields over a reload, apart from any that may hold a secret. */
  draft?: string;
};

export function ProviderForm({ onSaved, draft }: ProviderFormProps) {
  const [preset, setPreset] = useState(() => {
    const kept = draft && readDraft(draft).preset;
    return (kept && Object.hasOwn(PRESETS, kept) ? kept : "anthropic") as keyof typeof PRESETS;
  });
  const forget = (field: string) => draft && writeDraft(draft, { ...readDraft(draft), [field]: undefined });
  function pick(value: string) {
    if (draft) writeDraft(draft, { preset: value });
    setPreset(value as typeof preset);
  }
  const chosen: Preset = PRESETS[preset];
  async function save({ name = "", api, base_url, key, command }: Values) {
    // The key goes to the secret store, so that the settings file holds only its name.
    const secret = `${name}-key`;
    const entry = {
      preset: chosen.isCloud ? preset : undefined,
      api,
      base_url,
      api_key_secret: key && secret,
      api_key_command: key ? undefined : splitCommand(command),
    };
    const added = await addEntry("providers", name, entry, key ? { [secret]: key } : undefined);
    await onSaved(name, added.secrets);
  }
  return (
    <Form submit="Connect" draft={draft} onSubmit={save}>
      <Select label="Provider" options={TITLES} value={preset} onPick={pick} />
      <div key={preset} class="stack">
        <div class="pairs">
          <Field label="Name" name="name" defaultValue={preset} required />
          <Select label="API" name="api" options={DIALECTS} value={chosen.api} />
        </div>
        <Field
          label="Address"
          name="base_url"
          type="url"
          defaultValue={chosen.url}
          onEdit={(address) => /[?@]/.test(address) && forget("base_url")}
          required
          {...(chosen.isCloud ? CLOUD_ADDRESS : {})}
        />
      </div>
      <Field
        label="API key"
        name="key"
        type="password"
        hint="Stored encrypted, and never shown again. A local server may need none."
      />
      {chosen.isCloud && (
        <Field
          key={`${preset}-command`}
          label="Key command"
          name="command"
          defaultValue={chosen.keyCommand}
          onEdit={() => forget("command")}
          hint="With no API key, the server runs this to get an access token."
        />
      )}
    </Form>
  );
}

export function ProviderEditForm({ provider, onSaved }: { provider: Schemas["ProviderInfo"]; onSaved: () => unknown }) {
  const { bind, save } = useEdits({
    api: provider.api ?? "",
    base_url: provider.base_url ?? "",
    key: "",
    variable: "",
    command: "",
    dropsKey: false as boolean,
  });
  // The server refuses to send a key to another server unasked. The person then agrees, for that one address.
  const [refusedAddress, setRefusedAddress] = useState<string>();
  const address = bind("base_url").value;
  const submit = ({ move_key }: Values) =>
    save(async ({ api, base_url, key, variable, command, dropsKey }) => {
      if ([key, variable, command, dropsKey].filter(Boolean).length > 1)
        throw new Error("Fill in only one of the fields for the key.");
      const noKey = dropsKey && { api_key_env: null, api_key_secret: null, api_key_command: null };
      const entry = { api, base_url, api_key_env: variable, api_key_command: splitCommand(command), ...noKey };
      try {
        await send("PATCH", providerPath(provider.name) + (move_key ? "?move_key=true" : ""), { entry, key });
      } catch (error) {
        if (!(error instanceof Problem) || error.status !== 409) throw error;
        setRefusedAddress(address);
        throw new Error(`Nothing was saved, because ${error.message}. To allow that, tick the box and save again.`, {
          cause: error,
        });
      }
      await onSaved();
    });
  const sources = provider.key_sources.join(", ");
  return (
    <Form submit="Save" onSubmit={submit}>
      <Select label="API" options={provider.api ? DIALECTS : { "": "Unchanged", ...DIALECTS }} {...bind("api")} />
      <Field
        label="Address"
        type="url"
        required={Boolean(provider.base_url)}
        hint="A query, such as ?api-version=…, is not shown. If you change the address, type its query again."
        {...bind("base_url")}
      />
      <Field
        label="New API key"
        type="password"
        hint={sources ? `Leave it empty to keep the key from ${sources}.` : "It has no key now."}
        {...bind("key")}
      />
      <details class="more">
        <summary>Other ways to give a key</summary>
        <div class="stack">
          <Field label="Key variable" hint="An environment variable of the server." {...bind("variable")} />
          <Field label="Key command" hint="The server runs it to get a key." {...bind("command")} />
          {sources && <Check label="Remove the key that I have given it" {...bind("dropsKey")} />}
        </div>
      </details>
      {refusedAddress === address && <Check name="move_key" label="Send the existing key to this server" />}
    </Form>
  );
}
