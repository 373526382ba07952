import { post, send } from "./client";
import { useList } from "./query";
import type { Schemas } from "./types";

export const patchSettings = (patch: object) => send("PATCH", "/settings", patch);

/** Adds a named entry with its secrets. The server refuses a name that is in use, and then changes nothing. */
export const addEntry = (section: string, name: string, entry: object, secrets?: Record<string, string>) =>
  post<Schemas["AddedEntry"]>(`/settings/${section}`, { name, entry, secrets });

export type ListedEntry = Omit<Schemas["SettingsEntry"], "entry"> & { entry: Record<string, unknown> | null };

export const entryPath = (section: string, name: string) => `/settings/${section}/${encodeURIComponent(name)}`;

/** The entries of a section of config.toml, also those that have an error. */
export const useEntries = (section: string) => useList<ListedEntry>(`/settings/${section}`, ["settings"]);
