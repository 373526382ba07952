import { useEffect, useErrorBoundary, useState } from "preact/hooks";
import type { ComponentChildren } from "preact";
import { useIsOwner } from "./access/role";
import { offline } from "./api/feed";
import type { Me } from "./api/types";
import { SchedulePage } from "./automation/SchedulePage";
import { Schedules } from "./automation/Schedules";
import { Workflows } from "./automation/Workflows";
import { ChangeList } from "./changes/ChangeList";
import { Environments } from "./Environments";
import { capitalise, messageOf } from "./format";
import { Inbox } from "./inbox/Inbox";
import { useWaiting, type Waiting } from "./inbox/waiting";
import { Preferences } from "./Preferences";
import { go, route } from "./router";
import { NewSession } from "./sessions/NewSession";
import { SessionList } from "./sessions/SessionList";
import { SessionView } from "./sessions/SessionView";
import { finishLogin } from "./settings/mcpLogin";
import { Settings } from "./settings/Settings";
import { SetUpPage } from "./settings/SetUp";
import { useStore } from "./store";
import { attempt } from "./ui/Action";
import { Icon } from "./ui/Icon";
import { useKeys } from "./ui/keys";
import { Messages } from "./ui/messages";
import { Empty, Page } from "./ui/Page";
import { Usage } from "./Usage";

const PLACES = [
  { id: "inbox", name: "Inbox", keys: "g i" },
  { id: "sessions", name: "Sessions", keys: "g s" },
  { id: "changes", name: "Changes", keys: "g h" },
  { id: "schedules", name: "Schedules", keys: "g c" },
  { id: "workflows", name: "Workflows", keys: "g w" },
  { id: "usage", name: "Usage", keys: "g u" },
  { id: "environments", name: "Environments", keys: "g e", isOwners: true },
  { id: "settings", name: "Settings", keys: "g ,", isOwners: true },
] as const;

export function Shell({ me }: { me: Me }) {
  const path = useStore(route);
  const isOffline = useStore(offline);
  const isOwner = useIsOwner();
  const inbox = useWaiting();
  const [showsPreferences, setShowsPreferences] = useState(false);
  const places = PLACES.filter((place) => isOwner || !("isOwners" in place));
  const waiting = (inbox.interactions.data?.length ?? 0) + (inbox.changes.data?.length ?? 0);
  const here = path[0] ?? "inbox";

  useEffect(() => {
    document.title = waiting ? `(${waiting}) Drover` : "Drover";
  }, [waiting]);
  useEffect(() => void (location.search && attempt(finishLogin)), []);
  useKeys({
    ...Object.fromEntries(places.map(({ id, keys }) => [keys, () => go(`/${id}`)])),
    c: () => isOwner && go("/sessions/new"),
    "?": () => setShowsPreferences(true),
  });

  return (
    <div class="shell">
      <nav class="sidebar" aria-label="Main">
        <div class="brand">
          <img src="/icon.svg" alt="" width={22} height={22} /> Drover
        </div>
        {places.map(({ id, name }) => (
          <a key={id} href={`#/${id}`} aria-current={id === here ? "page" : undefined}>
            <Icon name={id} />
            <span class="label">{name}</span>
            {id === "inbox" && waiting > 0 && <span class="count">{waiting}</span>}
          </a>
        ))}
        <button class="quiet" onClick={() => setShowsPreferences(true)}>
          <Icon name="device" />
          <span class="label">This device</span>
        </button>
      </nav>
      <main>
        {isOffline && (
          <div class="offline" role="status">
            Offline. What you see may be out of date. Reconnecting…
          </div>
        )}
        <Boundary key={here}>
          <Screen path={path} inbox={inbox} />
        </Boundary>
      </main>
      {showsPreferences && <Preferences me={me} onClose={() => setShowsPreferences(false)} />}
      <Messages />
    </div>
  );
}

function Screen({ path: [place = "inbox", id, tab], inbox }: { path: string[]; inbox: Waiting }) {
  const isOwner = useIsOwner();
  if (place === "inbox") return <Inbox inbox={inbox} id={id} />;
  if (place === "sessions" && !id) return <SessionList />;
  if (place === "sessions" && id === "new" && isOwner) return <NewSession />;
  if (place === "sessions" && id && id !== "new")
    return <SessionView key={id} id={id} tab={tab} inbox={inbox.interactions.data ?? []} />;
  if (place === "changes") return <ChangeList tab={id} />;
  if (place === "schedules") return id ? <SchedulePage key={id} id={id} /> : <Schedules />;
  if (place === "workflows") return <Workflows />;
  if (place === "usage") return <Usage />;
  if (place === "environments" && isOwner) return <Environments />;
  if (place === "set-up" && isOwner) return <SetUpPage />;
  if (place === "settings" && isOwner) return <Settings section={id} />;
  // A notification leads any device to the environments.
  if (PLACES.some((known) => known.id === place))
    return (
      <Page title={capitalise(place)}>
        <Empty icon="warning" title="This page is for owners">
          Open it on a device that is paired as an owner.
        </Empty>
      </Page>
    );
  return (
    <Page title="Not found">
      <Empty icon="warning" title="Nothing here">
        There is no such page.
      </Empty>
    </Page>
  );
}

/** Keeps the navigation alive if a screen meets data that it cannot draw. */
function Boundary({ children }: { children: ComponentChildren }) {
  const [error] = useErrorBoundary() as [unknown, unknown];
  return error ? (
    <Empty icon="warning" title="This screen could not be shown">
      {messageOf(error)}
    </Empty>
  ) : (
    <>{children}</>
  );
}
