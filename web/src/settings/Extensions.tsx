import { useState } from "preact/hooks";
import { post, remove } from "../api/client";
import { useList, useQuery } from "../api/query";
import { addEntry, patchSettings } from "../api/settings";
import type { Schemas } from "../api/types";
import { plural } from "../format";
import { Action, Destroy } from "../ui/Action";
import { Code } from "../ui/Code";
import { DialogButton } from "../ui/Dialog";
import { Field, Form, TextArea, type Values } from "../ui/Form";
import { LogsButton } from "../ui/Logs";
import { List, Notice, Row, Section, Status } from "../ui/Page";
import { beginLogin } from "./mcpLogin";

const mcpPath = (name: string) => `/mcp/${encodeURIComponent(name)}`;

export function Mcp() {
  const inFile = useQuery<{ mcp?: object }>("/settings").data?.mcp ?? {};
  return (
    <Section
      title="MCP servers"
      actions={<DialogButton label="Add server">{(close) => <NewServer onDone={close} />}</DialogButton>}
    >
      <List query={useList<Schemas["McpServer"]>("/mcp")} empty="No MCP server is set up.">
        {({ name, source, status, tools, error, needs_login }) => (
          <Row
            key={name}
            title={name}
            error={needs_login ? null : error}
            detail={`${source} · ${needs_login ? "it needs a login" : plural(tools.length, "tool")}`}
          >
            <Status status={status} />
            {needs_login && <Action run={() => beginLogin(mcpPath(name))}>Log in</Action>}
            <LogsButton path={mcpPath(name)} />
            {name in inFile && (
              <Destroy
                verb="Remove"
                what={name}
                effect="Agents lose its tools."
                run={() => patchSettings({ mcp: { [name]: null } })}
              />
            )}
          </Row>
        )}
      </List>
    </Section>
  );
}

function NewServer({ onDone }: { onDone: () => void }) {
  function add({ name = "", target = "", args }: Values) {
    const server = /^https?:/.test(target)
      ? { url: target }
      : { command: target, args: args?.split(/\r?\n/).filter(Boolean) };
    return addEntry("mcp", name, server).then(onDone);
  }
  return (
    <Form submit="Add" onSubmit={add}>
      <Field label="Name" name="name" required />
      <Field label="Program or address" name="target" required />
      <TextArea label="Arguments" name="args" hint="One a line, for a program." />
    </Form>
  );
}

function Source() {
  return (
    <>
      <Field label="Source" name="source" hint="A git address, or a folder on the server." required />
      <div class="pairs">
        <Field label="Revision" name="revision" />
        <Field label="Path within it" name="path" />
      </div>
    </>
  );
}

export function Skills() {
  const skills = useQuery<Schemas["SkillList"]>("/skills");
  const add = (
    <DialogButton label="Add skills">
      {(close) => (
        <Form submit="Add" onSubmit={(values) => post("/skills", values).then(close)}>
          <Source />
        </Form>
      )}
    </DialogButton>
  );
  return (
    <Section title="Skills" actions={add}>
      {skills.data?.warnings.map((warning) => (
        <Notice key={warning} tone="warn">
          {warning}
        </Notice>
      ))}
      <List query={{ ...skills, data: skills.data?.items }} empty="No skills are installed.">
        {({ name, description, source }) => (
          <Row key={name} title={`$${name}`} detail={description}>
            <span class="badge">{source}</span>
          </Row>
        )}
      </List>
    </Section>
  );
}

export function Plugins() {
  return (
    <Section
      title="Plugins"
      actions={<DialogButton label="Add plugin">{(close) => <NewPlugin onDone={close} />}</DialogButton>}
    >
      <List query={useList<Schemas["Plugin"]>("/plugins")} empty="No plugins are installed.">
        {({ name, version, description, error, services }) => (
          <Row
            key={name}
            title={`${name} ${version ?? ""}`}
            detail={description}
            error={error ?? services.find((service) => service.error)?.error}
          >
            <LogsButton path={`/plugins/${name}`} />
            <Destroy
              verb="Remove"
              what={name}
              effect="All that it provides goes with it."
              run={() => remove(`/plugins/${name}`)}
            />
          </Row>
        )}
      </List>
    </Section>
  );
}

/** A plugin runs code, so it is shown first, and installed only if it is still what was shown. */
function NewPlugin({ onDone }: { onDone: () => void }) {
  const [found, setFound] = useState<{ source: Values; plugin: Schemas["Plugin"] }>();
  const installed = useList<Schemas["Plugin"]>("/plugins").data;
  if (!found)
    return (
      <Form submit="Review" onSubmit={async (source) => setFound({ source, plugin: await post("/plugins", source) })}>
        <Source />
      </Form>
    );
  const { name, description, provides, runs, warnings, hash } = found.plugin;
  const earlier = installed?.find(({ source, path }) => source === found.plugin.source && path === found.plugin.path);
  return (
    <Form
      submit={earlier ? `Upgrade ${earlier.name}` : `Install ${name}`}
      onSubmit={() => post("/plugins", { ...found.source, approve: hash }).then(onDone)}
    >
      {earlier && <Notice tone="warn">{earlier.name} is installed from this source already. This upgrades it.</Notice>}
      <p>{description}</p>
      <h3>It provides</h3>
      <Code text={provides.join("\n") || "nothing"} />
      <h3>It runs</h3>
      <Code text={runs.join("\n") || "nothing"} />
      {warnings.map((warning) => (
        <Notice key={warning} tone="warn">
          {warning}
        </Notice>
      ))}
    </Form>
  );
}
