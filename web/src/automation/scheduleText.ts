import type { Schemas } from "../api/types";
import { plural } from "../format";

export type Definition = Schemas["NewSchedule"];

const UNITS = [
  ["day", 86_400],
  ["hour", 3600],
  ["minute", 60],
] as const;

export const MISSED: Record<Schemas["Missed"], string> = {
  once: "Run once for all of them",
  skip: "Skip them",
  all: "Run for each of them",
};
export const OVERLAP: Record<Schemas["Overlap"], string> = {
  skip: "Skip the new run",
  queue: "Queue the new run",
  allow: "Run both at once",
};

/** A span of time in the largest unit that keeps it exact. */
export function spanText(seconds: number) {
  const [unit, size] = UNITS.find(([, size]) => seconds % size === 0) ?? ["second", 1];
  return plural(seconds / size, unit);
}

/** A moment as the clocks of a time zone show it. A zone that this browser does not know falls back to its own. */
export function timeIn(
  zone: string | null | undefined,
  at: string,
  locale?: string,
  style?: Intl.DateTimeFormatOptions,
) {
  try {
    return new Date(at).toLocaleString(locale, { ...style, timeZone: zone?.trim() ?? "UTC" });
  } catch {
    return new Date(at).toLocaleString(locale, style);
  }
}

/** The time of a schedule that runs once, as `2030-01-31T18:00` in its own zone. */
export function localTime({ at, timezone }: Definition) {
  const text = at?.trim();
  if (!text) return undefined;
  const hasOffset = /[T ].*(z|[+-]\d\d(:?\d\d)?)$/i.test(text);
  // Swedish dates are written as ISO 8601 has them.
  const local = hasOffset ? timeIn(timezone, text, "sv") : text;
  return (local.length === "2030-01-31".length ? `${local}T00:00` : local.replace(" ", "T")).slice(0, 16);
}

/** What starts a schedule's runs. */
export function timingText(definition: Definition) {
  const { cron, every_seconds: seconds, webhook } = definition;
  const zone = definition.timezone ?? "UTC";
  const at = localTime(definition);
  let times;
  if (cron) times = `${cron} (${zone})`;
  else if (seconds) times = `Every ${spanText(seconds).replace(/^1 /, "")}`;
  else if (at) times = `Once, at ${at.replace("T", " ")} (${zone})`;
  else return "On a webhook";
  return webhook ? `${times}, and on a webhook` : times;
}
