import type { ComponentChildren } from "preact";
import { refresh } from "../api/feed";
import type { Query } from "../api/query";
import { fromNow, webAddress } from "../format";
import { Store, useStore } from "../store";
import { Icon, type IconName } from "./Icon";

type Parent = { children?: ComponentChildren };
type Titled = Parent & { title: string; actions?: ComponentChildren };

export function Page({ title, actions, tabs, children }: Titled & { tabs?: ComponentChildren }) {
  return (
    <>
      <header class="bar">
        <h1>{title}</h1>
        {actions}
      </header>
      {tabs}
      <Scroll label={title}>{children}</Scroll>
    </>
  );
}

/** It takes the focus, so that the keyboard can scroll it. */
export function Scroll({ label, children }: Parent & { label: string }) {
  return (
    <section class="scroll" tabIndex={0} aria-label={label}>
      <div class="column">{children}</div>
    </section>
  );
}

export function Section({ title, actions, children }: Titled) {
  return (
    <section class="stack">
      <div class="spread">
        <h2>{title}</h2>
        {actions}
      </div>
      {children}
    </section>
  );
}

export function Tabs({ base, tabs, current }: { base: string; tabs: Record<string, string>; current: string }) {
  return (
    <nav class="tabs" aria-label="Sections">
      {Object.entries(tabs).map(([id, name]) => (
        <a key={id} href={`#${base}/${id}`} aria-current={id === current ? "page" : undefined}>
          {name}
        </a>
      ))}
    </nav>
  );
}

export function Empty({ icon, title, children }: Parent & { icon: IconName; title: string }) {
  return (
    <div class="empty">
      <Icon name={icon} />
      <h2>{title}</h2>
      <div class="muted stack">{children}</div>
    </div>
  );
}

export function Notice({ tone, children }: Parent & { tone: "bad" | "warn" | "good" }) {
  return (
    <div class={`notice ${tone}`} role={tone === "bad" ? "alert" : "status"}>
      {typeof children === "string" ? withCode(children) : children}
    </div>
  );
}

/** A message of the server, with the commands that it quotes in backticks as code. */
function withCode(text: string) {
  return text.split(/`([^`\n]+)`/).map((part, index) => (index % 2 ? <code key={index}>{part}</code> : part));
}

export function Loading() {
  return (
    <div class="loading" role="status" aria-label="Loading">
      <i />
      <i />
      <i />
    </div>
  );
}

/** What was last fetched, or else why there is nothing yet. */
export function Loaded<T>({ query, children }: { query: Query<T>; children: (data: T) => ComponentChildren }) {
  if (query.data !== undefined) return <>{children(query.data)}</>;
  if (!query.error) return <Loading />;
  return (
    <Empty icon="warning" title="This could not be loaded">
      <p role="alert">{query.error}</p>
      <p>
        <button onClick={refresh}>Try again</button>
      </p>
    </Empty>
  );
}

type ListProps<T> = { query: Query<T[]>; empty: ComponentChildren; children: (item: T) => ComponentChildren };

export function List<T>({ query, empty, children }: ListProps<T>) {
  const none = typeof empty === "string" ? <p class="none">{empty}</p> : empty;
  return (
    <Loaded query={query}>{(items) => (items.length ? <ul class="rows">{items.map(children)}</ul> : none)}</Loaded>
  );
}

type RowProps = Parent & { title: ComponentChildren; detail?: ComponentChildren; error?: string | null };

export function Row({ title, detail, error, children }: RowProps) {
  return (
    <li class="row">
      <div class="grow">
        <div class="name">{title}</div>
        {detail && <div class="muted small">{detail}</div>}
        {error && <div class="error small">{error}</div>}
      </div>
      {children && <div class="actions">{children}</div>}
    </li>
  );
}

const TONES: Record<string, string> = {
  running: "busy",
  starting: "busy",
  working: "busy",
  merging: "busy",
  pending: "busy",
  waiting: "warn",
  paused: "warn",
  stale: "warn",
  "needs you": "warn",
  "in review": "accent",
  interrupted: "warn",
  ask: "warn",
  unknown: "warn",
  degraded: "warn",
  ready: "good",
  merged: "good",
  done: "good",
  passed: "good",
  completed: "good",
  allow: "good",
  sent: "good",
  failed: "bad",
  error: "bad",
  "set aside": "bad",
  denied: "bad",
  deny: "bad",
};

export const toneOf = (status: string) => TONES[status] ?? "";

export function Status({ status, tone = toneOf(status) }: { status: string; tone?: string }) {
  return <span class={`badge status ${tone}`}>{status}</span>;
}

/** A link to another site. With no address of a web page, it is only its text. */
export function Outward({ url, children }: Parent & { url?: string | null }) {
  const href = webAddress(url);
  if (!href) return <span>{children}</span>;
  return (
    <a href={href} title={href} target="_blank" rel="noopener noreferrer">
      {children}
    </a>
  );
}

const TICK_MS = 30_000;
/** Redraws the times on screen, so that "just now" does not stay for hours. */
const ticks = new Store(0);
setInterval(() => ticks.set(ticks.value + 1), TICK_MS);

export function Time({ at }: { at: string }) {
  useStore(ticks);
  return (
    <time dateTime={at} title={new Date(at).toLocaleString()}>
      {fromNow(at)}
    </time>
  );
}
