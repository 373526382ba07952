import { useState } from "preact/hooks";
import { get, post, remove, send } from "../api/client";
import { useList } from "../api/query";
import type { Schemas } from "../api/types";
import { dollars, plural } from "../format";
import { UnpricedModels } from "../spending/UnpricedModels";
import { Destroy } from "../ui/Action";
import { Code } from "../ui/Code";
import { DialogButton } from "../ui/Dialog";
import { useEdits } from "../ui/edits";
import { Field, Form } from "../ui/Form";
import { List, Row, Section } from "../ui/Page";

type Key = Schemas["Key"];
type Limits = Record<"models" | "usd" | "tokens", string>;

const NO_LIMITS: Limits = { models: "", usd: "", tokens: "" };

const hasAllModels = ({ models }: Key) => models.join() === "*";
const readModels = (text: string) => text.match(/[^\s,]+/g) ?? ["*"];
const readAmount = (text: string) => (text === "" ? null : Number(text));

function summary(key: Key) {
  const { models, budget, spend } = key;
  const parts = [
    hasAllModels(key) ? "every model" : models.join(", "),
    plural(spend.calls ?? 0, "call"),
    dollars(spend.cost_usd ?? 0) + (budget.usd == null ? "" : ` of ${dollars(budget.usd)}`),
    budget.tokens != null && `at most ${budget.tokens.toLocaleString()} tokens`,
  ];
  return parts.filter(Boolean).join(" · ");
}

export function Keys() {
  const { data, error } = useList<Key>("/keys", ["usage", "settings"]);
  const active = data?.filter(({ revoked_at, session_id }) => !revoked_at && !session_id);
  const budgetedModels = active?.flatMap(({ budget, models }) => (budget.usd == null ? [] : models)) ?? [];
  return (
    <Section title="Gateway keys" actions={<DialogButton label="New key">{() => <NewKey />}</DialogButton>}>
      <List query={{ data: active, error }} empty="No keys yet. With a key, another program can use Drover's models.">
        {(key) => (
          <Row key={key.id} title={key.name} detail={summary(key)}>
            <DialogButton class="quiet" label="Edit" title={`Edit ${key.name}`}>
              {(close) => <EditKey stored={key} onDone={close} />}
            </DialogButton>
            <Destroy
              verb="Revoke"
              what={key.name}
              effect="Programs that use it can no longer call models. This cannot be undone."
              run={() => remove(`/keys/${key.id}`)}
            />
          </Row>
        )}
      </List>
      {budgetedModels.length > 0 && <UnpricedModels models={budgetedModels} />}
    </Section>
  );
}

function LimitFields({ bind }: Pick<ReturnType<typeof useEdits<Limits>>, "bind">) {
  const budget = { type: "number", min: 0, placeholder: "The default", hint: "In total, not per day." };
  return (
    <>
      <Field
        label="Models"
        placeholder="All"
        hint="Separate them with commas. main/* means all models of the provider main."
        {...bind("models")}
      />
      <div class="pairs">
        <Field label="Budget, in dollars" step="any" {...budget} {...bind("usd")} />
        <Field label="Budget, in tokens" {...budget} {...bind("tokens")} />
      </div>
    </>
  );
}

function NewKey() {
  const [issued, setIssued] = useState<Schemas["IssuedKey"]>();
  const { bind, save } = useEdits(NO_LIMITS);
  async function create(name: string | undefined, { models = "", usd = "", tokens = "" }: Partial<Limits>) {
    const budget = { usd: readAmount(usd), tokens: readAmount(tokens) };
    setIssued(await post("/keys", { name, models: readModels(models), budget }));
  }
  if (issued)
    return (
      <>
        <p>
          Use this key with the address <code>{location.origin}/v1</code>. Copy it now: it cannot be shown again.
        </p>
        <Code text={issued.token} />
      </>
    );
  return (
    <Form submit="Create" onSubmit={({ name }) => save((limits) => create(name, limits))}>
      <Field label="Name" name="name" required />
      <LimitFields bind={bind} />
    </Form>
  );
}

function EditKey({ stored, onDone }: { stored: Key; onDone: () => void }) {
  const { bind, save } = useEdits<Limits>({
    models: hasAllModels(stored) ? "" : stored.models.join(", "),
    usd: String(stored.budget.usd ?? ""),
    tokens: String(stored.budget.tokens ?? ""),
  });
  async function update({ models, ...amounts }: Partial<Limits>) {
    const path = `/keys/${stored.id}`;
    const changed = Object.entries(amounts).map(([unit, text]) => [unit, readAmount(text)] as const);
    // A budget is saved whole, so its other half is fetched first.
    const budget = changed.length ? { ...(await get<Key>(path)).budget, ...Object.fromEntries(changed) } : undefined;
    await send("PATCH", path, { models: models === undefined ? undefined : readModels(models), budget });
  }
  return (
    <Form submit="Save" onSubmit={() => save(update).then(onDone)}>
      <LimitFields bind={bind} />
    </Form>
  );
}
