import { useState } from "preact/hooks";
import { usePolling, useQuery } from "../api/query";
import { patchSettings } from "../api/settings";
import type { Schemas } from "../api/types";
import { plural } from "../format";
import { ModelField, MODES } from "../sessions/SessionFields";
import { Action, Destroy, say } from "../ui/Action";
import { DialogButton } from "../ui/Dialog";
import { useEdits } from "../ui/edits";
import { Field, Form, Select } from "../ui/Form";
import { List, Loaded, Row, Section } from "../ui/Page";
import { ProviderForm, tryProvider, type Trial } from "./ProviderForm";

type Settings = {
  model?: string;
  mode?: string;
  providers?: object;
  budgets?: Partial<Record<"day" | "month", Schemas["Budget"] | null>>;
};

export function Providers() {
  const status = useQuery<Schemas["ServerStatus"]>("/status");
  usePolling("settings");
  const settings = useQuery<Settings>("/settings", ["settings"]);
  return (
    <>
      <Section
        title="Providers"
        actions={<DialogButton label="Add provider">{(close) => <ProviderForm onSaved={close} />}</DialogButton>}
      >
        <List query={{ ...status, data: status.data?.providers }} empty="No provider is set up.">
          {(provider) => (
            <Provider
              key={provider.name}
              provider={provider}
              isInFile={provider.name in (settings.data?.providers ?? {})}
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

function Provider({
  provider: { name, api, base_url, error },
  isInFile,
}: {
  provider: Schemas["ProviderStatus"];
  isInFile: boolean;
}) {
  const [trial, setTrial] = useState<Trial>();
  return (
    <Row title={name} detail={`${api} · ${base_url}`} error={trial?.error ?? error}>
      <span role="status">
        {trial && !trial.error && <span class="badge good">{plural(trial.models.length, "model")}</span>}
      </span>
      <Action class="quiet" run={() => tryProvider(name).then(setTrial)}>
        Test
      </Action>
      {isInFile && (
        <Destroy
          verb="Remove"
          what={name}
          effect="Sessions that use its models will fail."
          run={() => patchSettings({ providers: { [name]: null } })}
        />
      )}
    </Row>
  );
}

function Defaults({ settings: { model = "", mode = "auto", budgets } }: { settings: Settings }) {
  const { bind, save } = useEdits({
    model,
    mode,
    day: String(budgets?.day?.usd ?? ""),
    month: String(budgets?.month?.usd ?? ""),
  });
  // In a merge patch, null removes a setting, and what is undefined is left out.
  const budget = (usd?: string) => (usd === undefined ? undefined : { usd: usd ? Number(usd) : null });
  const submit = () =>
    save(async ({ model, mode, day, month }) => {
      const hasBudget = day !== undefined || month !== undefined;
      await patchSettings({
        model: model === "" ? null : model,
        mode,
        budgets: hasBudget ? { day: budget(day), month: budget(month) } : undefined,
      });
      say("Saved.");
    });
  const dollars = { type: "number", min: 0, step: "any", placeholder: "None" } as const;
  return (
    <div class="card">
      <Form submit="Save" onSubmit={submit}>
        <div class="pairs">
          <ModelField {...bind("model")} />
          <Select label="Mode" options={MODES} {...bind("mode")} />
          <Field label="Daily budget, in dollars" {...dollars} {...bind("day")} />
          <Field label="Monthly budget, in dollars" {...dollars} {...bind("month")} />
        </div>
      </Form>
    </div>
  );
}
