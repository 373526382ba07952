import { post, send } from "./client";
import type { Schemas } from "./types";

export const patchSettings = (patch: object) => send("PATCH", "/settings", patch);

/** Adds a named entry with its secrets. The server refuses a name that is in use, and then changes nothing. */
export const addEntry = (section: string, name: string, entry: object, secrets?: Record<string, string>) =>
  post<Schemas["AddedEntry"]>(`/settings/${section}`, { name, entry, secrets });
