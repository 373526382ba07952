import { useRef, useState } from "preact/hooks";
import { useIsOwner } from "../access/role";
import { SESSION_EVENTS, useQuery } from "../api/query";
import type { Change, Page as Listing, Session } from "../api/types";
import { useChangesOf } from "../changes/queries";
import { sessionState } from "../changes/state";
import { folderName, titleOf } from "../format";
import { Icon } from "../ui/Icon";
import { useKeys } from "../ui/keys";
import { Empty, Loaded, Page, Status, Time } from "../ui/Page";

const PAGE_SIZE = 100;

export function SessionList() {
  const [search, setSearch] = useState("");
  const [status, setStatus] = useState("");
  const box = useRef<HTMLInputElement>(null);
  const filter = new URLSearchParams(
    Object.entries({ q: search.trim(), status }).filter(([, value]) => value),
  ).toString();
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
          onInput={(event) => setSearch(event.currentTarget.value)}
        />
        <select aria-label="Status" value={status} onChange={(event) => setStatus(event.currentTarget.value)}>
          <option value="">Any status</option>
          <option>running</option>
          <option>waiting</option>
          <option>idle</option>
        </select>
      </div>
      <Sessions key={filter} filter={filter} empty={filter ? "No session matches" : "No sessions yet"} />
    </Page>
  );
}

/** One page of sessions, with each child beneath its parent, and a way to the next page. */
export function Sessions({ filter, empty, after }: { filter: string; empty: string; after?: string }) {
  const page = useQuery<Listing<Session>>(
    `/sessions?limit=${PAGE_SIZE}&${filter}${after ? `&after=${encodeURIComponent(after)}` : ""}`,
    SESSION_EVENTS,
  );
  const changes = useChangesOf(page.data?.items ?? []);
  const [showsMore, setShowsMore] = useState(false);
  return (
    <Loaded query={page}>
      {({ items, next }) => {
        if (items.length === 0) return <Empty icon="sessions" title={empty} />;
        const roots = items.filter(({ parent_id }) => !items.some(({ id }) => id === parent_id));
        return (
          <>
            <ul class="rows">
              {roots.map((root) => (
                <Tree
                  key={root.id}
                  session={root}
                  all={items}
                  change={changes.find(({ session_id }) => session_id === root.id)}
                />
              ))}
            </ul>
            {next &&
              (showsMore ? (
                <Sessions filter={filter} empty="No more sessions" after={next} />
              ) : (
                <button onClick={() => setShowsMore(true)}>Show more</button>
              ))}
          </>
        );
      }}
    </Loaded>
  );
}

/** A turn that went wrong while nobody watched must not look like one that went well. */
function stateOf(session: Session, change?: Change) {
  if (session.error) return "error";
  const state = sessionState(session, change);
  return state === "idle" && session.outcome && session.outcome !== "completed" ? session.outcome : state;
}

function Tree({ session, all, change }: { session: Session; all: Session[]; change?: Change }) {
  const children = all.filter(({ parent_id }) => parent_id === session.id);
  return (
    <li>
      <a class="row session-row" href={`#/sessions/${session.id}`}>
        <span class="grow">
          <span class="name clip">{titleOf(session)}</span>
          <span class="muted small clip">
            {session.snippet ??
              [folderName(session.worktree?.origin ?? change?.origin ?? session.cwd), session.agent, session.model]
                .filter(Boolean)
                .join(" · ")}
          </span>
        </span>
        <Status status={stateOf(session, change)} />
        <span class="muted small">
          <Time at={session.updated_at} />
        </span>
      </a>
      {children.length > 0 && (
        <ul class="children">
          {children.map((child) => (
            <Tree key={child.id} session={child} all={all} />
          ))}
        </ul>
      )}
    </li>
  );
}
