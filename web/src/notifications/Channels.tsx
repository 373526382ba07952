import { useState } from "preact/hooks";
import { useList, usePolling, useQuery } from "../api/query";
import { addEntry, patchSettings } from "../api/settings";
import type { Device, Schemas } from "../api/types";
import { Action, Destroy, say } from "../ui/Action";
import { Code } from "../ui/Code";
import { DialogButton } from "../ui/Dialog";
import { Field, Form, Select } from "../ui/Form";
import { List, Loaded, Row, Section, Status } from "../ui/Page";
import { CATEGORIES, pathOf, testChannel } from "./channel";
import { Deliveries } from "./Deliveries";
import { PreferencesForm } from "./PreferencesForm";

const KINDS = { ntfy: "ntfy", webhook: "Webhook", desktop: "The server's desktop" };

export function Channels() {
  usePolling("channel");
  const devices = useList<Device>("/devices", ["channel"]).data;
  const inFile = useQuery<{ notify?: Record<string, { signing_secret?: string }> }>("/settings").data?.notify ?? {};
  const nameOf = (channel: string) =>
    devices?.find(({ id }) => channel === `device:${id}`)?.name ?? channel.replace(/^chat:/, "");
  return (
    <>
      <Section
        title="Channels"
        actions={<DialogButton label="Add channel">{(close) => <NewChannel onDone={close} />}</DialogButton>}
      >
        <List
          query={useList<Schemas["Channel"]>("/channels", ["channel"])}
          empty="No channel is set up. Add one, or switch on notifications under This device."
        >
          {(channel) => (
            <Channel key={channel.name} channel={channel} title={nameOf(channel.name)} entry={inFile[channel.name]} />
          )}
        </List>
      </Section>
      <Deliveries nameOf={nameOf} />
    </>
  );
}

function summary({ kind, preferences }: Schemas["Channel"]) {
  if (!preferences) return `${kind} · chat`;
  const { muted = [], quiet } = preferences;
  const all = Object.keys(CATEGORIES).length;
  const categories = muted.length ? `${all - muted.length} of ${all} categories` : "every category";
  return [kind, categories, quiet && `quiet ${quiet.from}–${quiet.until}`].filter(Boolean).join(" · ");
}

type Props = { channel: Schemas["Channel"]; title: string; entry?: { signing_secret?: string } };

function Channel({ channel, title, entry }: Props) {
  const { name, kind, status, error, preferences } = channel;
  return (
    <Row title={title} detail={summary(channel)} error={error}>
      <Status status={status} />
      {preferences && (
        <>
          <Action class="quiet" run={() => testChannel(name).then(say)}>
            Test
          </Action>
          <DialogButton class="quiet" label="Edit" title={`Notifications to ${title}`}>
            {(close) => <PreferencesForm channel={name} preferences={preferences} onSaved={close} />}
          </DialogButton>
        </>
      )}
      {kind === "webhook" && !entry?.signing_secret && (
        <DialogButton class="quiet" label="Secret" title={`The signing secret of ${title}`}>
          {() => <SigningSecret channel={name} />}
        </DialogButton>
      )}
      {entry && (
        <Destroy
          verb="Remove"
          what={title}
          effect="Nothing more is sent there."
          run={() => patchSettings({ notify: { [name]: null } })}
        />
      )}
    </Row>
  );
}

function SigningSecret({ channel }: { channel: string }) {
  return (
    <Loaded query={useQuery<Schemas["SigningSecret"]>(`${pathOf(channel)}/secret`)}>
      {({ secret }) => <Code text={secret} />}
    </Loaded>
  );
}

function NewChannel({ onDone }: { onDone: () => void }) {
  const [kind, setKind] = useState("ntfy");
  return (
    <Form submit="Add" onSubmit={({ name = "", ...entry }) => addEntry("notify", name, entry).then(onDone)}>
      <div class="pairs">
        <Field label="Name" name="name" required />
        <Select label="Kind" name="kind" options={KINDS} onPick={setKind} />
      </div>
      {kind !== "desktop" && (
        <Field
          label="Address"
          name="url"
          type="url"
          placeholder={kind === "ntfy" ? "https://ntfy.sh/a-long-secret-topic" : "https://"}
          required
        />
      )}
    </Form>
  );
}
