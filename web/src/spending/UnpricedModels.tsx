import { useState } from "preact/hooks";
import { getAll } from "../api/client";
import { useList } from "../api/query";
import type { Page } from "../api/types";
import { Dialog } from "../ui/Dialog";
import { Notice } from "../ui/Page";
import { PriceForm, type ModelPrice } from "./PriceForm";

/** Stands for the models in use, where the API takes names of models. */
const IN_USE = ["*"];
const MAX_NAMED_MODELS = 10;

const pricesPath = (models: string[]) => `/prices?${new URLSearchParams({ models: models.join(",") })}`;
const namesOfUnpriced = (prices: ModelPrice[]) => prices.filter(({ price }) => !price).map(({ model }) => model);

function namesText(names: string[]) {
  const more = names.length - MAX_NAMED_MODELS;
  return names.slice(0, MAX_NAMED_MODELS).join(", ") + (more > 0 ? ` and ${more} more` : "");
}

/** What to say once a budget in dollars has been saved. */
export async function savedBudgetText() {
  const names = namesOfUnpriced((await getAll<Page<ModelPrice>>(pricesPath(IN_USE))).items);
  return names.length > 0 ? `Saved, but it does not count ${namesText(names)} until you set a price.` : "Saved.";
}

/**
 * Stands beside a budget in dollars. It names the models that the budget cannot count, and offers to set their prices.
 * `models` are names, aliases or patterns, as a gateway key has them.
 */
export function UnpricedModels({ models = IN_USE }: { models?: string[] }) {
  const names = namesOfUnpriced(useList<ModelPrice>(pricesPath(models)).data ?? []);
  const [chosen, setChosen] = useState<string>();
  const close = () => setChosen(undefined);
  if (names.length === 0) return null;
  return (
    <>
      <Notice tone="warn">
        <div class="stack">
          <p>A budget in dollars does not count models that have no price: {namesText(names)}.</p>
          <div class="actions">
            {names.slice(0, MAX_NAMED_MODELS).map((name) => (
              <button key={name} type="button" class="wraps" onClick={() => setChosen(name)}>
                Set the price of {name}
              </button>
            ))}
          </div>
        </div>
      </Notice>
      {chosen && (
        <Dialog title={`Price of ${chosen}`} onClose={close}>
          <PriceForm model={{ model: chosen, is_custom: false }} onDone={close} />
        </Dialog>
      )}
    </>
  );
}
