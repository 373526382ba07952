import type { Schemas } from "./api/types";

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });
const relative = new Intl.RelativeTimeFormat("en", { style: "narrow" });
const UNITS = [
  ["day", 86_400],
  ["hour", 3600],
  ["minute", 60],
] as const;

export const timeZone = Intl.DateTimeFormat().resolvedOptions().timeZone;
export const count = (value = 0) => compact.format(value);
export const dollars = (value?: number | null) =>
  value == null ? "–" : `$${value.toFixed(value > 0 && value < 0.01 ? 4 : 2)}`;
export const tokens = (usage: Schemas["Usage"]) => (usage.input_tokens ?? 0) + (usage.output_tokens ?? 0);
export const plural = (number: number, noun: string) => `${number} ${noun}${number === 1 ? "" : "s"}`;
export const titleOf = (session: { title?: string | null }) => session.title ?? "Untitled session";
export const folderName = (path: string) => path.split("/").findLast(Boolean) ?? path;
export const asText = (value: unknown) => (typeof value === "string" ? value : JSON.stringify(value, null, 2));
export const messageOf = (error: unknown) => (error instanceof Error ? error.message : String(error));
export const capitalise = (text: string) => text.charAt(0).toUpperCase() + text.slice(1);

/** The address if it is a web page's. One from a forge could have any scheme, such as `javascript:`. */
export const webAddress = (url?: string | null) => (url && /^https?:\/\//i.test(url) ? url : undefined);

export function fromNow(timestamp: string) {
  const seconds = (Date.parse(timestamp) - Date.now()) / 1000;
  const unit = UNITS.find(([, size]) => Math.abs(seconds) >= size);
  if (unit) return relative.format(Math.round(seconds / unit[1]), unit[0]);
  return seconds > 2 ? "in under a minute" : "just now";
}

export function duration(ms: number) {
  const seconds = Math.round(ms / 1000);
  if (seconds < 60) return `${(ms / 1000).toFixed(1)}s`;
  const minutes = Math.floor(seconds / 60);
  return minutes < 60 ? `${minutes}m ${seconds % 60}s` : `${Math.floor(minutes / 60)}h ${minutes % 60}m`;
}
