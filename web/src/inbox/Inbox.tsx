import type { ComponentChildren } from "preact";
import { useLayoutEffect, useRef } from "preact/hooks";
import { useIsOwner } from "../access/role";
import { useQuery } from "../api/query";
import type { Interaction, Schemas, Session } from "../api/types";
import { ChangeCard } from "../changes/ChangeCard";
import { ChangeLine } from "../changes/ChangeFacts";
import { useLookAgain } from "../changes/queries";
import { nameOf } from "../changes/state";
import { plural, titleOf } from "../format";
import { go } from "../router";
import { needsSetUp, SetUp } from "../settings/SetUp";
import { reveal } from "../ui/Code";
import { Icon } from "../ui/Icon";
import { useKeys } from "../ui/keys";
import { Empty, Loaded, Notice, Page, Scroll, Time } from "../ui/Page";
import { bodyInBrief } from "./brief";
import { ForgeProblems, useForgeProblems } from "./ForgeProblems";
import { InteractionCard } from "./InteractionCard";
import { useSelection } from "./selection";
import type { Item, Waiting } from "./waiting";

export function Inbox({ inbox, id }: { inbox: Waiting; id?: string }) {
  const { isLoaded, waiting, interaction, changeOf, isWaiting, next, previous, select, onAnswered } = useSelection(
    inbox,
    id,
  );
  useLookAgain("/changes?open=true");
  const problems = useForgeProblems();
  const hasKeyboard = useRef(!matchMedia("(pointer: coarse)").matches);
  const moveTo = (item?: Item) => {
    hasKeyboard.current = true;
    if (item) select(item);
  };
  useKeys({
    j: () => moveTo(next),
    k: () => moveTo(previous),
    o: () => {
      if (changeOf) go(`/sessions/${changeOf}/review`);
      else if (interaction.data?.session_id) go(`/sessions/${interaction.data.session_id}`);
    },
  });

  if (!isLoaded || (waiting.length === 0 && !id))
    return (
      <Page title="Inbox">
        {problems && <ForgeProblems {...problems} />}
        <Loaded query={inbox.interactions}>
          {() => <Loaded query={inbox.changes}>{() => <Clear hasProblems={Boolean(problems)} />}</Loaded>}
        </Loaded>
      </Page>
    );
  const isOnlyOne = isWaiting && waiting.length === 1;
  const onward = next ?? waiting[0];
  const afterwards = (
    <a class="button" href={onward ? `#/inbox/${onward.id}` : "#/inbox"}>
      {onward ? "Show the next item" : "Close"}
    </a>
  );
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
      {problems && <ForgeProblems {...problems} />}
      {!inbox.changes.data && <Notice tone="bad">The changes could not be loaded. {inbox.changes.error}</Notice>}
      <div class={`split ${id ? "shows-detail" : ""}`}>
        <Queue items={waiting} selected={id} />
        {changeOf && (
          <Scroll key={id} label="Selected">
            <ChangeCard id={changeOf} afterwards={!isWaiting && afterwards} />
          </Scroll>
        )}
        {id && !changeOf && (
          <Scroll key={id} label="Selected">
            <Loaded query={interaction}>
              {(interaction) => (
                <Detail interaction={interaction}>
                  <InteractionCard
                    interaction={interaction}
                    isWaiting={isWaiting}
                    hasKeys
                    takesFocus={hasKeyboard.current}
                    onAnswered={() => onAnswered(interaction)}
                    afterwards={afterwards}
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

function Queue({ items, selected }: { items: Item[]; selected?: string }) {
  const list = useRef<HTMLUListElement>(null);
  useLayoutEffect(() => {
    list.current?.querySelector('[aria-current="true"]')?.scrollIntoView({ block: "nearest" });
  }, [selected]);
  return (
    <ul ref={list} class="queue" aria-label="Waiting">
      {items.map(({ id, interaction, change }) => (
        <li key={id}>
          <a href={`#/inbox/${id}`} aria-current={id === selected}>
            <span class="spread">
              <span class="name clip">{change ? nameOf(change) : reveal(interaction.title)}</span>
              <span class="muted small">
                <Time at={change ? change.updated_at : interaction.created_at} />
              </span>
            </span>
            {change ? (
              <ChangeLine change={change} />
            ) : (
              <span class="muted small clip">{reveal(bodyInBrief(interaction)) || interaction.kind}</span>
            )}
            {interaction?.session_title && (
              <span class="muted small clip">
                {interaction.session_title}
                {interaction.ancestors?.length ? " (a child)" : ""}
              </span>
            )}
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

function Clear({ hasProblems }: { hasProblems: boolean }) {
  const isOwner = useIsOwner();
  const status = useQuery<Schemas["ServerStatus"]>("/status", ["turn"]);
  return (
    <Loaded query={status}>
      {(server) =>
        isOwner && needsSetUp(server) ? (
          <SetUp />
        ) : (
          <Empty icon="inbox" title={`Nothing ${hasProblems ? "else " : ""}is waiting for you`}>
            <p>
              Approvals, questions and finished changes from every session arrive here.
              {server.running > 0 && ` Running now: ${plural(server.running, "session")}.`}
            </p>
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
