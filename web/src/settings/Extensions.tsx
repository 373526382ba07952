import { post } from "../api/client";
import { useList, useQuery } from "../api/query";
import { addEntry, patchSettings } from "../api/settings";
import type { Schemas } from "../api/types";
import { plural } from "../format";
import { Action, Destroy } from "../ui/Action";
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

export function Source() {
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
