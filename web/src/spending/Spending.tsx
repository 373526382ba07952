import { remove } from "../api/client";
import { useList, usePolling, useQuery } from "../api/query";
import { patchSettings } from "../api/settings";
import type { Schemas } from "../api/types";
import { Destroy, say } from "../ui/Action";
import { DialogButton } from "../ui/Dialog";
import { useEdits } from "../ui/edits";
import { Field, Form } from "../ui/Form";
import { Notices } from "../ui/Notices";
import { List, Loaded, Row, Section } from "../ui/Page";
import { PriceForm, type ModelPrice, type OwnPrices } from "./PriceForm";
import { savedBudgetText, UnpricedModels } from "./UnpricedModels";

type Budgets = Partial<Record<string, Schemas["Budget"] | null>>;
type Settings = { budgets?: Budgets; models?: Record<string, OwnPrices> };

const SCOPES = {
  day: { label: "Daily budget", hint: "All calls of one day, in UTC." },
  month: { label: "Monthly budget", hint: "All calls of one month, in UTC." },
  session: { label: "Session budget", hint: "Each session with its children, for its whole life." },
  key: { label: "Gateway key budget", hint: "Each key that has no budget of its own, for its whole life." },
};
/** The parts of the settings in which an error keeps a budget or a price from applying. */
const SECTIONS = ["file", "budgets", "models", "providers"];
const UNITS = ["usd", "tokens"] as const;

/** The settings for budgets and prices. */
export function Spending() {
  usePolling("settings");
  const settings = useQuery<Settings>("/settings", ["settings"]);
  const status = useQuery<Schemas["ServerStatus"]>("/status", ["settings"]).data;
  const errors = status?.settings.flatMap(({ section, errors }) => (SECTIONS.includes(section) ? errors : []));
  return (
    <Loaded query={settings}>
      {({ budgets = {}, models = {} }) => (
        <>
          <Notices errors={errors?.map((error) => `Changes here may not apply until you fix this: ${error}`)} />
          <Section title="Budgets">
            {Object.values(budgets).some((budget) => budget?.usd != null) && <UnpricedModels />}
            <BudgetForm budgets={budgets} />
          </Section>
          <Prices own={models} />
        </>
      )}
    </Loaded>
  );
}

function BudgetForm({ budgets }: { budgets: Budgets }) {
  const stored = Object.keys(SCOPES).flatMap((scope) =>
    UNITS.map((unit) => [`${scope}.${unit}`, String(budgets[scope]?.[unit] ?? "")] as const),
  );
  const { bind, save } = useEdits(Object.fromEntries(stored));
  const submit = () =>
    save(async (changes) => {
      const patch: Record<string, Schemas["Budget"]> = {};
      for (const [name, text] of Object.entries(changes)) {
        const [scope = "", unit = ""] = name.split(".");
        // In a merge patch, null removes a setting.
        patch[scope] = { ...patch[scope], [unit]: text ? Number(text) : null };
      }
      await patchSettings({ budgets: patch });
      const setsDollars = Object.values(patch).some(({ usd }) => usd != null);
      say(setsDollars ? await savedBudgetText() : "Saved.");
    });
  const amount = { type: "number", min: 0, placeholder: "No limit" } as const;
  return (
    <div class="card">
      <Form submit="Save" onSubmit={submit}>
        <p class="muted">
          A session that reaches a budget waits, and asks in the inbox. A gateway call is refused. To remove a limit,
          clear its field.
        </p>
        {Object.entries(SCOPES).map(([scope, { label, hint }]) => (
          <div key={scope} class="pairs">
            <Field label={`${label}, in dollars`} hint={hint} step="any" {...amount} {...bind(`${scope}.usd`)} />
            <Field label={`${label}, in tokens`} {...amount} {...bind(`${scope}.tokens`)} />
          </div>
        ))}
      </Form>
    </div>
  );
}

function Prices({ own }: { own: Record<string, OwnPrices> }) {
  const prices = useList<ModelPrice>("/prices", ["settings"]);
  const add = (
    <DialogButton label="Add price" title="Price of a model">
      {(close) => <NewPrice onDone={close} />}
    </DialogButton>
  );
  return (
    <Section title="Prices" actions={add}>
      <List query={prices} empty="No model is in use.">
        {(model) => <PriceRow key={model.model} model={model} own={own[model.model]} />}
      </List>
    </Section>
  );
}

function NewPrice({ onDone }: { onDone: () => void }) {
  const models = useList<Schemas["ModelInfo"]>("/models").data?.filter(({ alias_of }) => !alias_of) ?? [];
  return <PriceForm model={models.map(({ id }) => id)} onDone={onDone} />;
}

function PriceRow({ model, own }: { model: ModelPrice; own?: OwnPrices }) {
  const { model: name, price, is_custom } = model;
  const detail = price
    ? `$${price.input} input, $${price.output} output for a million tokens · ${is_custom ? "set by you" : `from ${price.source}`}`
    : "Costs and budgets in dollars leave its calls out.";
  return (
    <Row title={name} detail={detail}>
      {!price && <span class="badge warn">no price</span>}
      <DialogButton class="quiet" label={price ? "Edit" : "Set price"} title={`Price of ${name}`}>
        {(close) => <PriceForm model={model} own={own} onDone={close} />}
      </DialogButton>
      {is_custom && (
        <Destroy
          verb="Remove"
          what={`the price of ${name}`}
          effect="The model gets its published price. If it has none, budgets in dollars will not count it."
          run={() => remove(`/prices/${encodeURIComponent(name)}`)}
        />
      )}
    </Row>
  );
}
