import { useState } from "preact/hooks";
import { post, remove } from "../api/client";
import { useList } from "../api/query";
import type { Schemas } from "../api/types";
import { Action, Destroy } from "../ui/Action";
import { Code } from "../ui/Code";
import { DialogButton } from "../ui/Dialog";
import { Field, Form, TextArea, type Values } from "../ui/Form";
import { LogsButton } from "../ui/Logs";
import { Notices } from "../ui/Notices";
import { List, Notice, Row, Section } from "../ui/Page";
import { Source } from "./Source";

type Request = Partial<Schemas["NewPlugin"]>;
/** A plugin that has been fetched to be shown, with the request that has fetched it. */
type Preview = { request: Request; plugin: Schemas["Plugin"] };
type Done = { onDone: () => void };

async function preview(request: Request): Promise<Preview> {
  return { request, plugin: await post("/plugins", request) };
}

export function Plugins() {
  const actions = (
    <>
      <DialogButton label="Browse marketplace">{(close) => <Browse onDone={close} />}</DialogButton>
      <DialogButton label="Add plugin">{(close) => <NewPlugin onDone={close} />}</DialogButton>
    </>
  );
  return (
    <Section title="Plugins" actions={actions}>
      <List query={useList<Schemas["Plugin"]>("/plugins", ["settings"])} empty="No plugins are installed.">
        {(plugin) => <Installed key={plugin.name} plugin={plugin} />}
      </List>
    </Section>
  );
}

function Installed({ plugin }: { plugin: Schemas["Plugin"] }) {
  const { name, version, description, marketplace, error, services, warnings } = plugin;
  const summary = [description, marketplace && `from ${marketplace}`].filter(Boolean).join(" · ");
  return (
    <Row
      title={`${name} ${version ?? ""}`}
      detail={[summary, ...warnings].map((line) => (
        <div key={line}>{line}</div>
      ))}
      error={error ?? services.find((service) => service.error)?.error}
    >
      <DialogButton label="Upgrade" title={`Upgrade or configure ${name}`}>
        {(close) => <Upgrade installed={plugin} onDone={close} />}
      </DialogButton>
      <LogsButton path={`/plugins/${name}`} />
      <Destroy
        verb="Remove"
        what={name}
        effect="Its skills, commands, hooks and servers are removed with it."
        run={() => remove(`/plugins/${name}`)}
      />
    </Row>
  );
}

function NewPlugin({ onDone }: Done) {
  const [found, setFound] = useState<Preview>();
  if (found) return <Review first={found} onDone={onDone} />;
  return (
    <Form submit="Review" onSubmit={(source) => preview(source).then(setFound)}>
      <Source />
    </Form>
  );
}

function Upgrade({ installed, onDone }: Done & { installed: Schemas["Plugin"] }) {
  const [found, setFound] = useState<Preview>();
  if (found) return <Review first={found} onDone={onDone} />;
  const { source, path, plugin } = installed;
  return (
    <Form
      submit="Check for changes"
      onSubmit={({ revision }) => preview({ source, path, plugin, revision }).then(setFound)}
    >
      <p>It is fetched again from {source}. You can review it and change its options before anything is installed.</p>
      <Field label="Revision" name="revision" defaultValue={installed.revision ?? ""} />
    </Form>
  );
}

function Browse({ onDone }: Done) {
  const [opened, setOpened] = useState<{ source: Values; marketplace: Schemas["Marketplace"] }>();
  const [filter, setFilter] = useState("");
  const [found, setFound] = useState<Preview>();
  if (found) return <Review first={found} onDone={onDone} />;
  if (!opened)
    return (
      <ChooseMarketplace
        onSubmit={async (source) => setOpened({ source, marketplace: await post("/marketplaces/browse", source) })}
      />
    );
  const { plugins, warnings } = opened.marketplace;
  const wanted = filter.trim().toLowerCase();
  const shown = plugins.filter(({ name, description }) => `${name} ${description}`.toLowerCase().includes(wanted));
  return (
    <div class="stack">
      <Notices notes={warnings} />
      <Field label="Filter" onEdit={setFilter} />
      <List query={{ data: shown }} empty="No plugin matches.">
        {({ name, version, description, installed, error }) => (
          <Row key={name} title={`${name} ${version ?? ""}`} detail={description} error={error}>
            {installed && <span class="badge">installed</span>}
            {!error && (
              <Action label={`Review ${name}`} run={() => preview({ ...opened.source, plugin: name }).then(setFound)}>
                Review
              </Action>
            )}
          </Row>
        )}
      </List>
    </div>
  );
}

function ChooseMarketplace({ onSubmit }: { onSubmit: (source: Values) => Promise<unknown> }) {
  const known = useList<Schemas["Marketplace"]>("/marketplaces").data ?? [];
  return (
    <Form submit="List plugins" onSubmit={onSubmit}>
      <Field
        label="Marketplace"
        name="source"
        suggestions={known.map(({ name }) => name)}
        hint="Its name, owner/repo, a git address, the address of its marketplace.json, or a folder on the server."
        required
      />
      <Field label="Revision" name="revision" />
    </Form>
  );
}

/** A plugin runs code, so it is shown first, and installed only if it is still what was shown. */
function Review({ first, onDone }: Done & { first: Preview }) {
  const [{ request, plugin }, setFound] = useState(first);
  const [waiting, setWaiting] = useState<string[]>([]);
  const { name, description, provides, runs, warnings, hash, installed, replaces = [], fetch_command } = plugin;
  if (fetch_command)
    return (
      <Form
        submit="Run the command"
        isDangerous
        onSubmit={() => preview({ ...request, allow_command: fetch_command }).then(setFound)}
      >
        <p>{name} is fetched by this command, which runs on the server with no sandbox.</p>
        <Code text={fetch_command} />
      </Form>
    );

  // The plugins that it depends on are shown next, one by one.
  async function install() {
    const { needs = [] } = await post<Schemas["Plugin"]>("/plugins", { ...request, approve: hash });
    const [needed, ...others] = new Set([...waiting, ...needs]);
    if (!needed) return onDone();
    setFound(await preview({ ...request, plugin: needed, options: {}, allow_command: null }));
    setWaiting(others);
  }
  const [earlier] = replaces;
  return (
    <div class="stack">
      {provides.some((line) => line.startsWith("option ")) && (
        <Form
          submit="Apply options"
          onSubmit={({ options }) => preview({ ...request, options: parseOptions(options) }).then(setFound)}
        >
          <TextArea label="Options" name="options" hint="One on each line, as KEY=VALUE." />
        </Form>
      )}
      <Form submit={installed ? "Done" : earlier ? `Upgrade ${earlier}` : `Install ${name}`} onSubmit={install}>
        {installed && <p>{name} is up to date.</p>}
        {earlier && <Notice tone="warn">{earlier} is installed from this source already. This upgrades it.</Notice>}
        <p>{description}</p>
        <p class="muted small">From {plugin.fetched_from ?? plugin.source}</p>
        <h3>It provides</h3>
        <Code text={provides.join("\n") || "nothing"} />
        <h3>It runs</h3>
        <Code text={runs.join("\n") || "nothing"} />
        <Notices notes={warnings} />
      </Form>
    </div>
  );
}

function parseOptions(text = ""): Record<string, string> {
  const lines = text.split(/\r?\n/).filter((line) => line.trim());
  return Object.fromEntries(
    lines.map((line) => {
      const [key = "", ...value] = line.split("=");
      return [key.trim(), value.join("=")];
    }),
  );
}
