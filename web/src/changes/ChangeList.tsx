import { useState } from "preact/hooks";
import { useQuery } from "../api/query";
import type { Change, Page as Listing } from "../api/types";
import { folderName } from "../format";
import { Size } from "../ui/Diff";
import { Empty, Loaded, Page, Tabs, Time } from "../ui/Page";
import { ChangeLine } from "./ChangeFacts";
import { CHANGE_EVENTS, useLookAgain } from "./queries";
import { nameOf } from "./state";

const PAGE_SIZE = 50;
const TABS = { open: "Open", merged: "Merged", discarded: "Discarded" };

export function ChangeList({ tab }: { tab?: string }) {
  const current = tab === "merged" || tab === "discarded" ? tab : "open";
  useLookAgain("/changes?open=true");
  return (
    <Page title="Changes" tabs={<Tabs base="/changes" tabs={TABS} current={current} />}>
      <Changes key={current} which={current} />
    </Page>
  );
}

/** One page of changes, and a way to the next. */
function Changes({ which, after }: { which: keyof typeof TABS; after?: string }) {
  const filter = which === "open" ? "open=true" : `status=${which}`;
  const page = useQuery<Listing<Change>>(
    `/changes?${filter}&refresh=false&limit=${PAGE_SIZE}${after ? `&after=${encodeURIComponent(after)}` : ""}`,
    CHANGE_EVENTS,
  );
  const [showsMore, setShowsMore] = useState(false);
  return (
    <Loaded query={page}>
      {({ items, next }) => {
        if (items.length === 0)
          return (
            <Empty icon="changes" title={`No ${after ? "more " : ""}${which} changes`}>
              A change is the work that a session does in its own git worktree.
            </Empty>
          );
        return (
          <>
            <ul class="rows">
              {items.map((change) => (
                <ChangeRow key={change.session_id} change={change} />
              ))}
            </ul>
            {next && showsMore && <Changes which={which} after={next} />}
            {next && !showsMore && <button onClick={() => setShowsMore(true)}>Show more</button>}
          </>
        );
      }}
    </Loaded>
  );
}

function ChangeRow({ change }: { change: Change }) {
  return (
    <li>
      <a class="row session-row" href={`#/sessions/${change.session_id}/review`}>
        <span class="grow">
          <span class="name clip">{nameOf(change)}</span>
          <span class="muted small clip">
            {folderName(change.origin)} · {change.branch}
          </span>
          <ChangeLine change={change} />
        </span>
        <span class="small wide-only">
          <Size {...change} />
        </span>
        <span class="muted small">
          <Time at={change.updated_at} />
        </span>
      </a>
    </li>
  );
}
