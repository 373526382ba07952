import { useList, usePolling, useQuery } from "../api/query";
import { useEntries, type ListedEntry } from "../api/settings";
import type { Device, Schemas } from "../api/types";
import { Action, say } from "../ui/Action";
import { Code } from "../ui/Code";
import { DialogButton } from "../ui/Dialog";
import { AddEntry, EntryActions } from "../ui/EntryForm";
import { List, Loaded, Row, Section, Status } from "../ui/Page";
import { Bots } from "./Bots";
import { CATEGORIES, pathOf, testChannel } from "./channel";
import { CHANNEL } from "./channelEntry";
import { Deliveries } from "./Deliveries";
import { PreferencesForm } from "./PreferencesForm";

/** A channel that works, its entry in config.toml, or both. A browser has no entry, and a broken entry no channel. */
type Item = { name: string; channel?: Schemas["Channel"]; listed?: ListedEntry };

export function Channels() {
  usePolling("channel");
  const devices = useList<Device>("/devices", ["channel"]).data;
  const { data: channels, error } = useList<Schemas["Channel"]>("/channels", ["channel"]);
  const entries = useEntries("notify").data ?? [];
  const nameOf = (channel: string) => devices?.find(({ id }) => channel === `device:${id}`)?.name ?? channel;

  const items: Item[] | undefined = channels && [
    // Only a chat bot has no preferences.
    ...channels
      .filter(({ preferences }) => preferences)
      .map((channel) => ({ name: channel.name, channel, listed: entries.find(({ name }) => name === channel.name) })),
    ...entries.filter(({ entry }) => !entry).map((listed) => ({ name: listed.name, listed })),
  ];
  return (
    <>
      <Section title="Channels" actions={<AddEntry kind={CHANNEL} label="Add channel" />}>
        <List
          query={{ data: items, error }}
          empty="No channels. Add one, or turn on this browser's notifications under This device."
        >
          {(item) => <Channel key={item.name} {...item} title={nameOf(item.name)} />}
        </List>
      </Section>
      <Bots channels={channels ?? []} />
      <Deliveries nameOf={nameOf} />
    </>
  );
}

function summary({ kind, address, preferences }: Schemas["Channel"]) {
  const { muted = [], quiet } = preferences ?? {};
  const all = Object.keys(CATEGORIES).length;
  const categories = muted.length ? `${all - muted.length} of ${all} categories` : "every category";
  return [kind, address, categories, quiet && `quiet ${quiet.from}–${quiet.until}`].filter(Boolean).join(" · ");
}

function Channel({ name, title, channel, listed }: Item & { title: string }) {
  const preferences = channel?.preferences;
  return (
    <Row title={title} detail={channel && summary(channel)} error={listed?.error ?? channel?.error}>
      <Status status={channel?.status ?? "failed"} />
      {preferences && (
        <>
          <Action class="quiet" run={() => testChannel(name).then(say)}>
            Test
          </Action>
          <DialogButton class="quiet" label="Preferences" title={`Notifications to ${title}`}>
            {(close) => <PreferencesForm channel={name} preferences={preferences} onSaved={close} />}
          </DialogButton>
        </>
      )}
      {channel?.kind === "webhook" && listed?.entry && !listed.entry.signing_secret && (
        <DialogButton class="quiet" label="Secret" title={`The signing secret of ${title}`}>
          {() => <SigningSecret channel={name} />}
        </DialogButton>
      )}
      {listed && (
        <EntryActions
          kind={CHANNEL}
          listed={listed}
          effect="Nothing more is sent there. Its preferences, its secrets and its list of deliveries are deleted."
        />
      )}
    </Row>
  );
}

function SigningSecret({ channel }: { channel: string }) {
  return (
    <Loaded query={useQuery<Schemas["SigningSecret"]>(`${pathOf(channel)}/secret`)}>
      {({ secret }) => (
        <>
          <p>With this, the receiver can check that a message is from Drover, as Standard Webhooks describes.</p>
          <Code text={secret} />
        </>
      )}
    </Loaded>
  );
}
