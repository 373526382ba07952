import { plural } from "../format";
import { Store } from "../store";
import type { Page } from "./types";

const PROOF = "drover.proof";

/** Cookies are shared between the ports of a host, so the server takes ours only with this, which is not. */
export const proof = new Store(localStorage.getItem(PROOF));
addEventListener("storage", ({ key, newValue }) => key === PROOF && proof.set(newValue));

/** Signs every tab of this browser in, or with null out. */
export function storeProof(value: string | null) {
  if (value) localStorage.setItem(PROOF, value);
  else localStorage.removeItem(PROOF);
  proof.set(value);
}

/** A refusal by the server; with status 0, no reply at all. */
export class Problem extends Error {
  constructor(
    readonly status: number,
    detail: string,
  ) {
    super(detail);
  }
}

export async function request(path: string, init: RequestInit = {}): Promise<Response> {
  const headers = new Headers(init.headers);
  const sent = proof.value;
  if (sent) headers.set("Drover-Proof", sent);
  const response = await fetch(`/api/v1${path}`, { ...init, headers }).catch(() => {
    throw new Problem(0, "The server cannot be reached.");
  });
  if (response.ok) return response;

  const { detail } = (await response.json().catch(() => ({}))) as { detail?: string };
  // For this tab only: another may have just ended this device by signing in again, and stored the new proof.
  if (response.status === 401 && path !== "/sign-in" && sent === proof.value) proof.set(null);
  const wait = response.headers.get("Retry-After");
  if (response.status === 429 && path === "/sign-in" && wait) {
    throw new Problem(
      429,
      `Too many wrong tries. Try again in ${plural(Number(wait), "second")}, or use a link from drover open.`,
    );
  }
  throw new Problem(response.status, detail ?? `The server answered with status ${response.status}.`);
}

export async function get<T>(path: string, signal?: AbortSignal): Promise<T> {
  return (await request(path, { signal })).json() as Promise<T>;
}

/** Every page of a list, as one. */
export async function getAll<T extends Page<unknown>>(path: string, signal?: AbortSignal): Promise<T> {
  const all = await get<T>(path, signal);
  while (all.next) {
    const page = await get<T>(`${path}${path.includes("?") ? "&" : "?"}after=${encodeURIComponent(all.next)}`, signal);
    all.items.push(...page.items);
    all.next = page.next;
  }
  return all;
}

export async function send<T = unknown>(method: string, path: string, body?: unknown): Promise<T> {
  const json =
    method === "DELETE" ? {} : { headers: { "Content-Type": "application/json" }, body: JSON.stringify(body ?? {}) };
  const text = await (await request(path, { method, ...json })).text();
  return (text ? JSON.parse(text) : undefined) as T;
}

export const post = <T = unknown>(path: string, body?: unknown) => send<T>("POST", path, body);

/** A POST that takes effect once, however often it is sent with this key. */
export function postOnce(path: string, body: unknown, key: string) {
  const headers = { "Content-Type": "application/json", "Idempotency-Key": key };
  return request(path, { method: "POST", headers, body: JSON.stringify(body) });
}

export const remove = (path: string) => send("DELETE", path);
