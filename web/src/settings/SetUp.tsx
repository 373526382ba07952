// The first minute: choosing what sessions work with, at first and whenever that is to change.

import { useEffect, useState } from "preact/hooks";
import { remove } from "../api/client";
import { useQuery } from "../api/query";
import { patchSettings } from "../api/settings";
import type { Page as PageOf, Schemas } from "../api/types";
import { messageOf, plural } from "../format";
import { go } from "../router";
import { Action } from "../ui/Action";
import { useDraft, writeDraft, type Draft } from "../ui/drafts";
import { Field, Form, type Values } from "../ui/Form";
import { Loading, Notice, Page, Row } from "../ui/Page";
import { ProviderForm, tryProvider, type Trial } from "./ProviderForm";

/**
 * The draft that says how far the set-up has come, so that a reload returns there. `provider` is the one whose model
 * is being chosen. `addedSecrets` is set only if this set-up has added it, and has the names of its secrets.
 */
const PROGRESS = "set-up";
const AGENTS: Record<string, { title: string; login: string } | undefined> = {
  codex: { title: "Codex", login: "codex login" },
  claude: { title: "Claude Code", login: "claude auth login" },
};

type Status = Schemas["ServerStatus"];

export const needsSetUp = ({ model, agent }: Status) => !model && !agent;

async function finish(settings: object) {
  await patchSettings(settings);
  writeDraft(PROGRESS, {});
  go("/sessions/new");
}

/** Adding never replaces, so what was added is taken back, to be added again with another key or address. */
async function goBack({ provider = "", addedSecrets }: Draft) {
  if (addedSecrets !== undefined) await patchSettings({ providers: { [provider]: null } });
  for (const secret of addedSecrets?.split(" ").filter(Boolean) ?? [])
    await remove(`/secrets/${encodeURIComponent(secret)}`);
  writeDraft(PROGRESS, {});
}

export function SetUp() {
  const progress = useDraft(PROGRESS);
  const settings = useQuery<{ providers?: object }>("/settings").data;
  const existing = Object.keys(settings?.providers ?? {});
  // The provider may have been removed elsewhere since.
  const provider = existing.find((name) => name === progress.provider);
  const status = useQuery<Status>("/status").data;
  if (!status || !settings) return <Loading />;
  const current = status.agent ?? status.model;
  const nothingFound =
    existing.length > 0 ? "No default model is set." : "Drover has found no API key and no local model server.";
  const chooseModel = (model?: string) => finish({ model, agent: status.agent ? { default: null } : undefined });
  return (
    <div class="set-up stack">
      <p class="muted small">Step {provider ? 2 : 1} of 2</p>
      <h2 class="headline">{provider ? "Choose the default model" : "Connect a model"}</h2>
      <p class="muted">
        {provider
          ? "You can choose another model for any session."
          : current
            ? `New sessions now use ${current}.`
            : `${nothingFound} You can change your choice later.`}
      </p>
      {!provider && <Found providers={existing} />}
      <div class="card" hidden={Boolean(provider)}>
        <div class="stack">
          <h3>Use an API key or a local server</h3>
          <ProviderForm
            draft="set-up.provider"
            onSaved={(name, secrets) => writeDraft(PROGRESS, { provider: name, addedSecrets: secrets.join(" ") })}
          />
        </div>
      </div>
      {provider && (
        <ModelChoice key={provider} provider={provider} onChosen={chooseModel} onBack={() => goBack(progress)} />
      )}
    </div>
  );
}

/** What the server's machine has already: Codex, Claude Code, and the providers that are set up. */
function Found({ providers }: { providers: string[] }) {
  const listed = useQuery<PageOf<Schemas["Agent"]>>("/agents?check_login=true").data?.items ?? [];
  // An agent with a `model` works through Drover, and not under its login.
  const agents = listed.filter(({ signed_in, model }) => typeof signed_in === "boolean" && !model);
  if (agents.length + providers.length === 0) return null;
  return (
    <div class="card stack">
      <h3>Already on this machine</h3>
      <ul class="rows">
        {agents.map(({ name, kind, signed_in }) => (
          <Row
            key={name}
            title={AGENTS[kind]?.title}
            detail={signed_in ? "Signed in. It needs no API key." : <SignInHint kind={kind} />}
          >
            {signed_in ? (
              <Action class="primary" run={() => finish({ agent: { default: name } })}>
                Use {name}
              </Action>
            ) : (
              // Any action has the screen fetched again.
              <Action run={() => Promise.resolve()}>Check again</Action>
            )}
          </Row>
        ))}
        {providers.map((name) => (
          <Row key={`provider ${name}`} title={name} detail="A provider that is set up already.">
            <Action run={() => Promise.resolve(writeDraft(PROGRESS, { provider: name }))}>Continue with {name}</Action>
          </Row>
        ))}
      </ul>
    </div>
  );
}

function SignInHint({ kind }: { kind: string }) {
  return (
    <>
      Not signed in. Run <code>{AGENTS[kind]?.login}</code> in a terminal.
    </>
  );
}

type ModelChoiceProps = {
  provider: string;
  onChosen: (model?: string) => Promise<unknown>;
  onBack: () => Promise<unknown>;
};

function ModelChoice({ provider, onChosen, onBack }: ModelChoiceProps) {
  const [trial, setTrial] = useState<Trial>();
  useEffect(() => {
    tryProvider(provider).then(setTrial, (error: unknown) => setTrial({ models: [], error: messageOf(error) }));
  }, []);
  if (!trial) return <Loading />;
  const problem = trial.error ?? trial.untested;
  return (
    <div class="card">
      <Form
        submit="Finish"
        draft={`set-up.model.${provider}`}
        onSubmit={({ model }: Values) => onChosen(model)}
        also={
          <Action class="quiet" run={onBack}>
            Back
          </Action>
        }
      >
        <Notice tone={problem ? "warn" : "good"}>
          {problem ?? `${provider} works, and offers ${plural(trial.models.length, "model")}.`}
        </Notice>
        <Field
          label="Model"
          name="model"
          defaultValue={trial.models.length === 1 ? trial.models[0] : `${provider}/`}
          suggestions={trial.models}
          pattern=".+/.+"
          required
        />
      </Form>
    </div>
  );
}

/** The set-up at an address of its own. The inbox shows it only while there is no model and nothing waits. */
export function SetUpPage() {
  return (
    <Page title="Set-up">
      <SetUp />
    </Page>
  );
}

/** Says that new sessions use an external agent, and so not the default model. */
export function DefaultAgentNotice() {
  const agent = useQuery<Status>("/status").data?.agent;
  if (!agent) return null;
  return (
    <Notice tone="good">
      New sessions use the agent {agent}. <a href="#/set-up">Choose another agent or a model</a>
    </Notice>
  );
}

/** Says, before a task is typed, that a session with the defaults would have no model to work with. */
export function NoModelNotice() {
  const status = useQuery<Status>("/status").data;
  if (!status || status.agent) return null;
  if (!status.model)
    return (
      <Notice tone="warn">
        No model is connected yet. <a href="#/set-up">Connect a model</a>
      </Notice>
    );
  const error = status.providers.find(({ name }) => status.model?.startsWith(`${name}/`))?.error;
  if (!error) return null;
  return (
    <Notice tone="warn">
      The default model cannot be used: {error}. <a href="#/settings/providers">Open the providers</a>
    </Notice>
  );
}
