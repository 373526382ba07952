import type { ComponentChildren } from "preact";
import { useLayoutEffect, useRef } from "preact/hooks";
import { useIsOwner } from "../access/role";
import { useQuery, type Query } from "../api/query";
import type { Interaction, Schemas, Session } from "../api/types";
import { titleOf } from "../format";
import { go } from "../router";
import { SetUp } from "../settings/SetUp";
import { Icon } from "../ui/Icon";
import { useKeys } from "../ui/keys";
import { Empty, Loaded, Page, Scroll, Time } from "../ui/Page";
import { InteractionCard } from "./InteractionCard";
import { useSelection } from "./selection";

export function Inbox({ inbox, id }: { inbox: Query<Interaction[]>; id?: string }) {
  const { waiting, selected, isWaiting, next, previous, select, onAnswered } = useSelection(inbox.data, id);
  const hasKeyboard = useRef(!matchMedia("(pointer: coarse)").matches);
  const moveTo = (item?: Interaction) => {
    hasKeyboard.current = true;
    if (item) select(item);
  };
  useKeys({
    j: () => moveTo(next),
    k: () => moveTo(previous),
    o: () => selected.data?.session_id && go(`/sessions/${selected.data.session_id}`),
  });

  if (!inbox.data || (waiting.length === 0 && !id))
    return (
      <Page title="Inbox">
        <Loaded query={inbox}>{() => <Clear />}</Loaded>
      </Page>
    );
  const isOnlyOne = isWaiting && waiting.length === 1;
  const onward = next ?? waiting[0];
  return (
    <>
      <header class="bar">
        {id && !isOnlyOne && (
          <a class="button quiet narrow-only" href="#/inbox" aria-label="Back to the inbox">
            <Icon name="back" />
          </a>
        )}
        <h1>Inbox</h1>
        <span class="muted small">{waiting.length} waiting</span>
      </header>
      <div class={`split ${id ? "shows-detail" : ""}`}>
        <Queue items={waiting} selected={id} />
        {id && (
          <Scroll key={id} label="Selected">
            <Loaded query={selected}>
              {(interaction) => (
                <Detail interaction={interaction}>
                  <InteractionCard
                    interaction={interaction}
                    isWaiting={isWaiting}
                    hasKeys
                    takesFocus={hasKeyboard.current}
                    onAnswered={() => onAnswered(interaction)}
                    afterwards={
                      <a class="button" href={onward ? `#/inbox/${onward.id}` : "#/inbox"}>
                        {onward ? "Show what still waits" : "Close"}
                      </a>
                    }
                  />
                </Detail>
              )}
            </Loaded>
          </Scroll>
        )}
      </div>
    </>
  );
}

function Queue({ items, selected }: { items: Interaction[]; selected?: string }) {
  const list = useRef<HTMLUListElement>(null);
  useLayoutEffect(() => {
    list.current?.querySelector('[aria-current="true"]')?.scrollIntoView({ block: "nearest" });
  }, [selected]);
  return (
    <ul ref={list} class="queue" aria-label="Waiting">
      {items.map((item) => (
        <li key={item.id}>
          <a href={`#/inbox/${item.id}`} aria-current={item.id === selected}>
            <span class="spread">
              <span class="name clip">{item.title}</span>
              <span class="muted small">
                <Time at={item.created_at} />
              </span>
            </span>
            <span class="muted small clip">{item.body || item.kind}</span>
            {item.session_title && <span class="muted small clip">{item.session_title}</span>}
          </a>
        </li>
      ))}
    </ul>
  );
}

/** An item's card, under a line that says which session asks. */
function Detail({ interaction, children }: { interaction: Interaction; children: ComponentChildren }) {
  const { session_id, ancestors = [] } = interaction;
  const session = useQuery<Session>(session_id ? `/sessions/${session_id}` : null, ["title"]).data;
  return (
    <>
      <p class="muted small origin">
        {session && (
          <>
            {[...ancestors, session].map((above, index) => (
              <span key={above.id}>
                {index > 0 && " › "}
                <a href={`#/sessions/${above.id}`}>{titleOf(above)}</a>
              </span>
            ))}
            {` · ${session.agent} · ${session.environment} · ${session.cwd}`}
          </>
        )}
      </p>
      {children}
    </>
  );
}

function Clear() {
  const isOwner = useIsOwner();
  const status = useQuery<Schemas["ServerStatus"]>("/status", ["turn"]);
  return (
    <Loaded query={status}>
      {({ model, running }) =>
        isOwner && !model ? (
          <SetUp />
        ) : (
          <Empty icon="inbox" title="Nothing is waiting for you">
            <p>Approvals and questions from every session arrive here.{running > 0 && ` ${running} running now.`}</p>
            {isOwner && (
              <p>
                <a class="button primary" href="#/sessions/new">
                  Start a session
                </a>
              </p>
            )}
          </Empty>
        )
      }
    </Loaded>
  );
}
