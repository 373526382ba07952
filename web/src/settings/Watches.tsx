import { get, send } from "../api/client";
import { entryPath, type ListedEntry } from "../api/settings";
import { defaultsOf, SessionDefaults, type Defaults } from "../sessions/SessionDefaults";
import { Destroy } from "../ui/Action";
import { DialogButton } from "../ui/Dialog";
import { useEdits } from "../ui/edits";
import { Field, Form, Select } from "../ui/Form";
import { List, Row, Section } from "../ui/Page";

/** `[[forges.NAME.watch]]`: a repository whose issues start sessions when they get a label. */
type Watch = Partial<Defaults & Record<"repository" | "label" | "cwd" | "verify", string>>;

const watchesOf = ({ entry }: ListedEntry) => (entry?.watch ?? []) as Watch[];
const isSame = (one: Watch, other: Watch) => one.repository === other.repository && one.label === other.label;
const withoutEmpty = (watch: Watch): Watch =>
  Object.fromEntries(Object.entries(watch).filter(([, value]) => value !== ""));

/** Changes a forge's watches. The list is saved whole, so it is fetched first, with any changes from elsewhere. */
async function changeWatches(forge: string, change: (watches: Watch[]) => Watch[]) {
  const path = entryPath("forges", forge);
  const stored = await get<ListedEntry>(path);
  if (stored.error) throw new Error(`First fix this error in config.toml: ${stored.error}`);
  const watches = change(watchesOf(stored));
  await send("PATCH", path, { entry: { watch: watches.length ? watches : null } });
}

export function Watches({ forges }: { forges: ListedEntry[] }) {
  if (forges.length === 0) return null;
  const names = forges.map(({ name }) => name);
  const rows = forges.flatMap((forge) => watchesOf(forge).map((watch) => ({ forge: forge.name, watch })));
  const add = (
    <DialogButton label="Watch issues">{(close) => <WatchForm forges={names} onDone={close} />}</DialogButton>
  );
  return (
    <Section title="Watched repositories" actions={add}>
      <List
        query={{ data: rows }}
        empty="None. In a watched repository, each issue with your label becomes a pull request."
      >
        {({ forge, watch }) => (
          <Row
            key={`${forge} ${watch.repository} ${watch.label}`}
            title={watch.repository}
            detail={`${forge} · label ${watch.label} · ${watch.cwd}`}
          >
            <DialogButton class="quiet" label="Edit" title={`Edit ${watch.repository}`}>
              {(close) => <WatchForm forges={[forge]} watch={watch} onDone={close} />}
            </DialogButton>
            <Destroy
              verb="Remove"
              what={watch.repository ?? "this watch"}
              effect="Its issues start no more sessions."
              run={() => changeWatches(forge, (watches) => watches.filter((other) => !isSame(other, watch)))}
            />
          </Row>
        )}
      </List>
    </Section>
  );
}

function WatchForm({ forges, watch, onDone }: { forges: string[]; watch?: Watch; onDone: () => void }) {
  const { repository = "", label = "drover", cwd = "", verify = "" } = watch ?? {};
  const { bind, save } = useEdits({ repository, label, cwd, verify, ...defaultsOf(watch ?? {}) });
  function withChanges(watches: Watch[], changes: Watch) {
    if (!watch) return [...watches, withoutEmpty({ label, ...changes })];
    if (!watches.some((other) => isSame(other, watch))) throw new Error("This watch was removed or renamed elsewhere.");
    return watches.map((other) => (isSame(other, watch) ? withoutEmpty({ ...other, ...changes }) : other));
  }
  const submit = (forge: string) => save((changes) => changeWatches(forge, (watches) => withChanges(watches, changes)));
  return (
    <Form submit={watch ? "Save" : "Add"} onSubmit={({ forge = forges[0] ?? "" }) => submit(forge).then(onDone)}>
      {forges.length > 1 && <Select label="Forge" name="forge" options={forges} />}
      <div class="pairs">
        <Field label="Repository" placeholder="owner/app" required {...bind("repository")} />
        <Field label="Label" required {...bind("label")} />
      </div>
      <Field
        label="Folder"
        hint="A clone of the repository."
        placeholder="/path/to/project"
        required
        {...bind("cwd")}
      />
      <Field label="Check" hint="A command that must pass." placeholder="npm test" {...bind("verify")} />
      <SessionDefaults bind={bind} />
    </Form>
  );
}
