import { useEffect, useRef, useState } from "preact/hooks";
import { useList, usePolling, useQuery } from "../api/query";
import { patchSettings } from "../api/settings";
import type { Schemas } from "../api/types";
import { messageOf, plural } from "../format";
import { ModelField, MODES } from "../sessions/SessionFields";
import { UnpricedModels } from "../spending/UnpricedModels";
import { Action, say } from "../ui/Action";
import { Dialog, DialogButton } from "../ui/Dialog";
import { useEdits } from "../ui/edits";
import { Form, Select } from "../ui/Form";
import { List, Loaded, Row, Section } from "../ui/Page";
import { ProviderEditForm, ProviderForm, tryProvider, type Trial } from "./ProviderForm";
import { ProviderRemoval } from "./ProviderRemoval";
import { DefaultAgentNotice } from "./SetUp";

type Settings = { model?: string; mode?: string; budgets?: Record<string, Schemas["Budget"]> };

/** A provider's latest test. It has no `result` while it is under way. */
type Test = { result?: Trial };

export function Providers() {
  usePolling("settings");
  const providers = useList<Schemas["ProviderInfo"]>("/providers", ["settings"]);
  const settings = useQuery<Settings>("/settings", ["settings"]);
  const secrets = useList<Schemas["Secret"]>("/secrets", ["settings"]).data;
  const [tests, setTests] = useState(new Map<string, Test>());
  async function test(name: string) {
    const started: Test = {};
    setTests((old) => new Map(old).set(name, started));
    const result = await tryProvider(name).catch((error: unknown) => ({ models: [], error: messageOf(error) }));
    // A slow test of an earlier key must not overwrite a later one.
    setTests((old) => (old.get(name) === started ? new Map(old).set(name, { result }) : old));
  }
  const add = (
    <DialogButton label="Add provider">
      {(close) => (
        <ProviderForm
          onSaved={(name) => {
            close();
            void test(name);
          }}
        />
      )}
    </DialogButton>
  );
  return (
    <>
      <DefaultAgentNotice />
      <Section title="Providers" actions={add}>
        <List query={providers} empty="No provider is set up.">
          {(provider) => (
            <Provider
              key={provider.name}
              provider={provider}
              keyVersions={secrets
                ?.filter(({ used_by }) => used_by.includes(provider.name))
                .map(({ updated_at }) => updated_at)}
              test={tests.get(provider.name)}
              onTest={() => test(provider.name)}
            />
          )}
        </List>
      </Section>
      <Section title="Defaults">
        <Loaded query={settings}>{(values) => <Defaults settings={values} />}</Loaded>
      </Section>
    </>
  );
}

type ProviderProps = {
  provider: Schemas["ProviderInfo"];
  /** When each of its stored keys was last changed. */
  keyVersions?: string[];
  test?: Test;
  onTest: () => Promise<void>;
};

function Provider({ provider, keyVersions, test, onTest }: ProviderProps) {
  const { name, api, base_url, key_sources, error } = provider;
  // A result on screen is about one address and one key. If either is changed elsewhere, it is tested again.
  const version = keyVersions && JSON.stringify([provider, keyVersions]);
  const lastVersion = useRef(version);
  useEffect(() => {
    if (test && lastVersion.current && lastVersion.current !== version) void onTest();
    lastVersion.current = version;
  }, [version]);
  const [isRemoving, setRemoving] = useState(false);
  const key = api && (key_sources.length > 0 ? `key from ${key_sources.join(", ")}` : "no key");
  const detail = [api, base_url, key, test?.result?.untested].filter(Boolean).join(" · ");
  return (
    <Row title={name} detail={detail} error={error ?? test?.result?.error}>
      <span role="status">{test && !error && <TestBadge {...test} />}</span>
      <Action class="quiet" run={onTest}>
        Test
      </Action>
      <DialogButton class="quiet" label="Edit" title={`Edit ${name}`}>
        {(close) => (
          <ProviderEditForm
            provider={provider}
            onSaved={() => {
              close();
              void onTest();
            }}
          />
        )}
      </DialogButton>
      <button class="quiet" aria-label={`Remove ${name}`} onClick={() => setRemoving(true)}>
        Remove
      </button>
      {isRemoving && (
        <Dialog title={`Remove ${name}?`} onClose={() => setRemoving(false)}>
          <ProviderRemoval name={name} onDone={() => setRemoving(false)} />
        </Dialog>
      )}
    </Row>
  );
}

function TestBadge({ result }: Test) {
  if (!result) return <span class="badge busy">testing</span>;
  if (result.error) return <span class="badge bad">failed</span>;
  if (result.untested) return <span class="badge warn">not tested</span>;
  return <span class="badge good">works · {plural(result.models.length, "model")}</span>;
}

function Defaults({ settings: { model = "", mode = "auto", budgets = {} } }: { settings: Settings }) {
  const { bind, save } = useEdits({ model, mode });
  const submit = () =>
    save(async ({ model, mode }) => {
      // In a merge patch, null removes a setting, and what is undefined is left out.
      await patchSettings({ model: model === "" ? null : model, mode });
      say("Saved.");
    });
  return (
    <>
      <div class="card">
        <Form submit="Save" onSubmit={submit}>
          <div class="pairs">
            <ModelField {...bind("model")} />
            <Select label="Mode" options={MODES} {...bind("mode")} />
          </div>
        </Form>
      </div>
      {model && Object.values(budgets).some(({ usd }) => usd != null) && <UnpricedModels models={[model]} />}
    </>
  );
}
