import { get } from "../api/client";
import { patchSettings } from "../api/settings";
import type { Page, Schemas } from "../api/types";
import { useEdits } from "../ui/edits";
import { Field, Form } from "../ui/Form";

export type ModelPrice = Schemas["ModelPrice"];

/** The prices as `config.toml` names them. */
export type OwnPrices = Partial<Record<`${"input" | "output" | "cache_read" | "cache_write"}_price`, number>>;

type Props = {
  /** The model, or with none the names that the person may choose from. */
  model: ModelPrice | string[];
  own?: OwnPrices;
  onDone: () => void;
};

const AMOUNT = { type: "number", min: 0, step: "any" } as const;

/** Fails unless the name is one model's, and the person has not priced that model yet. */
async function checkNewPrice(name: string) {
  if (!/^[^*,]+\/[^*,]+$/.test(name))
    throw new Error(`Cannot set a price for "${name}". Name one model as provider/model.`);
  const { items } = await get<Page<ModelPrice>>(`/prices?${new URLSearchParams({ models: name })}`);
  if (items.some(({ is_custom }) => is_custom))
    throw new Error(`You have already set a price for ${name}. To change it, choose Edit in the list.`);
}

/** Sets or changes a model's price. */
export function PriceForm({ model, own = {}, onDone }: Props) {
  const price = Array.isArray(model) ? undefined : model.price;
  const { bind, save } = useEdits({
    input_price: String(price?.input ?? ""),
    output_price: String(price?.output ?? ""),
    cache_read_price: String(own.cache_read_price ?? ""),
    cache_write_price: String(own.cache_write_price ?? ""),
  });
  async function submit(name: string) {
    if (Array.isArray(model)) await checkNewPrice(name);
    await save(async (changes) => {
      // In a merge patch, null removes a setting.
      const entry = Object.entries(changes).map(([figure, text]) => [figure, text ? Number(text) : null] as const);
      if (entry.length > 0) await patchSettings({ models: { [name]: Object.fromEntries(entry) } });
    });
    onDone();
  }
  return (
    <Form submit="Save" onSubmit={(values) => submit(Array.isArray(model) ? (values.model ?? "").trim() : model.model)}>
      {Array.isArray(model) && (
        <Field label="Model" name="model" placeholder="provider/model" suggestions={model} required />
      )}
      <p class="muted">
        In US dollars for a million tokens. A price counts from the next call. Use 0 for a free model.
      </p>
      <div class="pairs">
        <Field label="Input" {...AMOUNT} {...bind("input_price")} required />
        <Field label="Output" {...AMOUNT} {...bind("output_price")} required />
        <Field label="Input read from the cache" {...AMOUNT} {...bind("cache_read_price")} placeholder="Optional" />
        <Field label="Input written to the cache" {...AMOUNT} {...bind("cache_write_price")} placeholder="Optional" />
      </div>
    </Form>
  );
}
