// What has been typed and not sent. It is kept in the browser, so it outlasts navigation, a reload and a closed tab.

import { createContext } from "preact";
import { useContext, useState } from "preact/hooks";
import { Store, useStore } from "../store";
import { warn } from "./messages";

const PREFIX = "drover.draft.";
export const MAX_DRAFT_AGE_MS = 30 * 24 * 3600 * 1000;

/** The text of each field, by name. */
export type Draft = Partial<Record<string, string>>;

const stores = new Map<string, Store<Draft>>();
const storedNames = () =>
  Object.keys(localStorage).flatMap((key) => (key.startsWith(PREFIX) ? key.slice(PREFIX.length) : []));

/** A draft from the storage. It is empty if it is too old or damaged. */
function read(name: string): Draft {
  try {
    const { at, fields } = JSON.parse(localStorage.getItem(PREFIX + name) ?? "") as { at: number; fields: object };
    const texts = Object.entries(fields).filter(([, value]) => typeof value === "string");
    return Date.now() - at < MAX_DRAFT_AGE_MS ? Object.fromEntries(texts) : {};
  } catch {
    return {};
  }
}

function storeOf(name: string) {
  const store = stores.get(name) ?? new Store(read(name));
  stores.set(name, store);
  return store;
}

export const readDraft = (name: string) => storeOf(name).value;

/** Replaces a draft. An empty one is removed. */
export function writeDraft(name: string, fields: Draft) {
  storeOf(name).set(fields);
  try {
    if (Object.keys(fields).length === 0) localStorage.removeItem(PREFIX + name);
    else localStorage.setItem(PREFIX + name, JSON.stringify({ at: Date.now(), fields }));
  } catch {
    warn("This browser's storage is full. Send what you have typed before you reload or close the page.");
  }
}

export const useDraft = (name: string) => useStore(storeOf(name));

export function forgetDrafts() {
  for (const name of [...storedNames(), ...stores.keys()]) writeDraft(name, {});
}

/** Removes the old drafts, and from then on follows what other tabs type. */
export function watchDrafts() {
  for (const name of storedNames()) {
    if (Object.keys(read(name)).length === 0) localStorage.removeItem(PREFIX + name);
  }
  addEventListener("storage", ({ key }) => {
    const name = key?.startsWith(PREFIX) && key.slice(PREFIX.length);
    if (name) stores.get(name)?.set(read(name));
  });
}

/** The name of the draft in which a form's fields keep their values, if it has one. */
export const FormDraft = createContext<string | undefined>(undefined);

/** What a form's `onSubmit` returns if it has sent nothing. */
export const KEEP_DRAFT = Symbol();

/** What a field held in its form's draft when it was first drawn, and a way to keep its new value there. */
export function useSavedField(field?: string) {
  const name = useContext(FormDraft);
  const [saved] = useState(() => (name && field ? readDraft(name)[field] : undefined));
  function remember(value: string) {
    if (name && field) writeDraft(name, { ...readDraft(name), [field]: value });
  }
  return [saved, remember] as const;
}
