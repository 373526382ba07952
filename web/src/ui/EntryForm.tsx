import type { ComponentChildren } from "preact";
import { useState } from "preact/hooks";
import { Problem, remove, send } from "../api/client";
import { useQuery } from "../api/query";
import { addEntry, entryPath, type ListedEntry } from "../api/settings";
import { Destroy } from "./Action";
import { DialogButton } from "./Dialog";
import { useEdits } from "./edits";
import { Check, Field, Form } from "./Form";
import { mergePatch, type Table } from "./mergePatch";
import { Loaded, Notice } from "./Page";

/** What the server shows in place of a credential. */
const HIDDEN = "(hidden)";

type Fields = Record<string, string | boolean>;
export type Bind<F extends Fields> = ReturnType<typeof useEdits<F>>["bind"];

/** How one kind of named entry in config.toml, such as a channel, is added and edited. */
export type EntryKind<Entry, F extends Fields> = {
  section: string;
  /** What the form shows for an entry. For a new one, that is empty. */
  toFields: (entry: Partial<Entry>) => F;
  /** The entry that the fields stand for. A key that ends in `_secret` has a secret's value, which is stored apart. */
  toEntry: (fields: F) => Table;
  Inputs: (props: { bind: Bind<F>; isNew: boolean }) => ComponentChildren;
};

type Props<Entry, F extends Fields> = { kind: EntryKind<Entry, F> };

export function AddEntry<Entry, F extends Fields>({ kind, label }: Props<Entry, F> & { label: string }) {
  return <DialogButton label={label}>{(close) => <NewEntryForm kind={kind} onDone={close} />}</DialogButton>;
}

/** The buttons that edit and remove an entry. One that has never been valid can only be removed. */
export function EntryActions<Entry, F extends Fields>({
  kind,
  listed: { name, entry },
  effect,
  onRemove = () => remove(entryPath(kind.section, name)),
}: Props<Entry, F> & { listed: ListedEntry; effect: string; onRemove?: () => Promise<unknown> }) {
  return (
    <>
      {entry && (
        <DialogButton class="quiet" label="Edit" title={`Edit ${name}`}>
          {(close) => <EditEntry kind={kind} name={name} onDone={close} />}
        </DialogButton>
      )}
      <Destroy verb="Remove" what={name} effect={effect} run={onRemove} />
    </>
  );
}

function NewEntryForm<Entry, F extends Fields>({ kind, onDone }: Props<Entry, F> & { onDone: () => void }) {
  const empty = kind.toFields({});
  const { bind, save } = useEdits(empty);
  async function add(name: string, changes: Partial<F>) {
    const values = mergePatch({}, kind.toEntry({ ...empty, ...changes }));
    const { entry, secrets } = withSecretsApart(kind.section, name, values);
    await addEntry(kind.section, name, entry, secrets);
  }
  return (
    <Form submit="Add" onSubmit={({ name = "" }) => save((changes) => add(name.trim(), changes)).then(onDone)}>
      <Field label="Name" name="name" required />
      <kind.Inputs bind={bind} isNew />
    </Form>
  );
}

type Editing = { name: string; onDone: () => void };

function EditEntry<Entry, F extends Fields>({ kind, name, onDone }: Props<Entry, F> & Editing) {
  return (
    <Loaded query={useQuery<ListedEntry>(entryPath(kind.section, name))}>
      {({ entry, error }) => (
        <>
          {error && <Notice tone="warn">These are its last valid settings. {error}</Notice>}
          <EditEntryForm kind={kind} name={name} entry={(entry ?? {}) as Partial<Entry>} onDone={onDone} />
        </>
      )}
    </Loaded>
  );
}

function EditEntryForm<Entry, F extends Fields>(props: Props<Entry, F> & Editing & { entry: Partial<Entry> }) {
  const { kind, name, onDone } = props;
  // What is sent is the difference from what the form began with, so it undoes no change from elsewhere.
  const [first] = useState(() => kind.toFields(props.entry));
  const { bind, save } = useEdits(first);
  // The server refuses to send a token to another server unasked. The person then agrees, for that one address.
  const [refusedAddress, setRefusedAddress] = useState<string>();
  async function update(changes: Partial<F>, hasAgreed: boolean) {
    const patch = mergePatch(kind.toEntry(first), kind.toEntry({ ...first, ...changes }));
    if (JSON.stringify(patch).includes(HIDDEN))
      throw new Error(`A line with ${HIDDEN} in it was changed. Type its whole value again.`);
    if (Object.keys(patch).length === 0) return;
    const address = JSON.stringify(patch.url ?? "");
    const query = hasAgreed && address === refusedAddress ? "?move_key=true" : "";
    try {
      await send("PATCH", entryPath(kind.section, name) + query, withSecretsApart(kind.section, name, patch));
    } catch (error) {
      if (!(error instanceof Problem) || error.status !== 409) throw error;
      setRefusedAddress(address);
      throw new Error(`Nothing was saved, because ${error.message}. To allow that, tick the last box and save again.`, {
        cause: error,
      });
    }
  }
  return (
    <Form submit="Save" onSubmit={({ move_key }) => save((changes) => update(changes, Boolean(move_key))).then(onDone)}>
      <kind.Inputs bind={bind} isNew={false} />
      {refusedAddress && (
        <Check key={refusedAddress} name="move_key" label="Send the existing credentials to this server" />
      )}
    </Form>
  );
}

/** Puts a name in place of each secret's value. By that name, the server knows to delete the secret with the entry. */
function withSecretsApart(section: string, name: string, values: Table) {
  const entry = { ...values };
  const secrets: Record<string, string> = {};
  for (const [key, value] of Object.entries(values)) {
    if (!key.endsWith("_secret") || typeof value !== "string") continue;
    const secret =
      section === "environments" ? `environment.${name}` : `${section}.${name}.${key.replace(/_secret$/, "")}`;
    entry[key] = secret;
    secrets[secret] = value;
  }
  return { entry, secrets };
}

type TokenProps = { label: string; hint: string; isStored: boolean; required?: boolean };

/** A field for a token, which is never shown again once it is stored. */
export function TokenField({
  hint,
  isStored,
  required,
  ...field
}: TokenProps & { value: string; onEdit: (value: string) => void }) {
  return (
    <Field
      {...field}
      type="password"
      required={required && !isStored}
      hint={isStored ? "Leave it empty to keep the current one." : hint}
    />
  );
}
