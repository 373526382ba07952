import type { components } from "./schema.gen";

export type Schemas = components["schemas"];
export type Session = Schemas["Session"];
export type Interaction = Schemas["Interaction"];
export type Change = Schemas["WorktreeChange"];
export type Page<T> = { items: T[]; next?: string | null };

export type Event = Extract<Schemas["EventData"], { data: unknown }> &
  Pick<Schemas["Event"], "seq" | "at" | "session_id">;
export type Update = Event | { type: "delta"; data: Schemas["Delta"] };

export type Role = Schemas["DeviceRole"];
export type Device = Schemas["Device"];
export type Me = Schemas["Me"];
