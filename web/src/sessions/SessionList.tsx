import { useRef, useState } from "preact/hooks";
import { useIsOwner } from "../access/role";
import { get } from "../api/client";
import { useQuery } from "../api/query";
import type { Page as Listing, Session } from "../api/types";
import { folderName, titleOf } from "../format";
import { parameters, setParameters } from "../router";
import { Store, useStore } from "../store";
import { reveal } from "../ui/Code";
import { Icon } from "../ui/Icon";
import { useKeys } from "../ui/keys";
import { Empty, Loaded, Notice, Page, Time } from "../ui/Page";
import { projectsOf, treesOf, type Project, type Tree } from "./overview";
import { PollProgress, SessionState, STATE_EVENTS } from "./SessionState";

const PAGE_SIZE = 100;

/** The list's address with its latest search, for the way back from a session. */
export const listAddress = new Store("#/sessions");

export function SessionList() {
  const given = new URLSearchParams(useStore(parameters));
  const search = given.get("q") ?? "";
  const status = given.get("status") ?? "";
  const box = useRef<HTMLInputElement>(null);
  const filter = new URLSearchParams(
    Object.entries({ q: search.trim(), status }).filter(([, value]) => value),
  ).toString();
  listAddress.value = filter ? `#/sessions?${filter}` : "#/sessions";
  useKeys({ "/": () => box.current?.focus() });
  return (
    <Page
      title="Sessions"
      actions={
        useIsOwner() && (
          <a class="button primary" href="#/sessions/new">
            <Icon name="plus" /> New session
          </a>
        )
      }
    >
      <div class="filters">
        <input
          ref={box}
          type="search"
          aria-label="Search sessions"
          placeholder="Search titles and messages"
          value={search}
          onInput={(event) => setParameters({ q: event.currentTarget.value, status })}
        />
        <select
          aria-label="Status"
          value={status}
          onChange={(event) => setParameters({ q: search, status: event.currentTarget.value })}
        >
          <option value="">All sessions</option>
          <option value="running">Running</option>
          <option value="waiting">Waiting</option>
          <option value="idle">Idle</option>
        </select>
      </div>
      <Sessions key={filter} filter={filter} empty={filter ? "No sessions match" : "No sessions yet"} byProject />
    </Page>
  );
}

/** The first pages of the sessions that a filter selects, as one. The old ones stay while one more is fetched. */
function usePages(filter: string, pages: number) {
  const path = `/sessions?limit=${PAGE_SIZE}&${filter}`;
  async function load(_key: string, signal?: AbortSignal) {
    const all = await get<Listing<Session>>(path, signal);
    for (let count = 1; count < pages && all.next; count++) {
      const page = await get<Listing<Session>>(`${path}&after=${encodeURIComponent(all.next)}`, signal);
      all.items.push(...page.items);
      all.next = page.next;
    }
    return all;
  }
  const { data, error } = useQuery(`${pages} pages of ${path}`, STATE_EVENTS, load);
  const latest = useRef(data);
  latest.current = data ?? latest.current;
  return { data: latest.current, error };
}

/** Sessions with what each is doing or how it ended, and each child beneath its parent. */
export function Sessions({ filter, empty, byProject }: { filter: string; empty: string; byProject?: boolean }) {
  const [pages, setPages] = useState(1);
  const query = usePages(filter, pages);
  return (
    <Loaded query={query}>
      {({ items, next }) => (
        <>
          {query.error && <Notice tone="warn">This list may be out of date. {query.error}</Notice>}
          {items.length === 0 && <Empty icon="sessions" title={empty} />}
          {byProject && projectsOf(items).map((project) => <ProjectSessions key={project.key} project={project} />)}
          {!byProject && items.length > 0 && <Rows class="rows" trees={treesOf(items)} />}
          {next && <button onClick={() => setPages(pages + 1)}>Show more</button>}
          {items.some(({ status }) => status !== "idle") && <PollProgress />}
        </>
      )}
    </Loaded>
  );
}

function ProjectSessions({ project: { folder, environment, trees } }: { project: Project }) {
  const path = reveal(environment === "local" ? folder : `${environment}:${folder}`);
  return (
    <section class="project" aria-label={path}>
      <header>
        <h2>{reveal(folderName(folder))}</h2>
        <span class="muted small clip">{path}</span>
      </header>
      <Rows class="rows" trees={trees} />
    </section>
  );
}

function Rows({ trees, class: look }: { trees: Tree[]; class: string }) {
  return (
    <ul class={`sessions ${look}`}>
      {trees.map(({ session, children }) => (
        <li key={session.id}>
          <SessionRow session={session} />
          {children.length > 0 && <Rows class="children" trees={children} />}
        </li>
      ))}
    </ul>
  );
}

function SessionRow({ session }: { session: Session }) {
  const detail = reveal(session.snippet ?? session.detail);
  return (
    <a class="session-row" href={`#/sessions/${session.id}`}>
      <span class="state">
        <SessionState session={session} />
      </span>
      <span class="name clip" title={titleOf(session)}>
        {titleOf(session)}
        {session.agent !== "native" && <span class="muted small"> · {session.agent}</span>}
      </span>
      <span class="detail muted small clip" title={detail}>
        {detail}
      </span>
      <span class="muted small">
        <Time at={session.updated_at} />
      </span>
    </a>
  );
}
