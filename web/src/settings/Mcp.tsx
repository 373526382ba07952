import { remove } from "../api/client";
import { useList, usePolling } from "../api/query";
import { useEntries, type ListedEntry } from "../api/settings";
import type { Schemas } from "../api/types";
import { plural } from "../format";
import { Action } from "../ui/Action";
import { AddEntry, EntryActions } from "../ui/EntryForm";
import { LogsButton } from "../ui/Logs";
import { Notices } from "../ui/Notices";
import { List, Row, Section, Status } from "../ui/Page";
import { MCP_SERVER } from "./mcpEntry";
import { beginLogin } from "./mcpLogin";

const FAST_POLL_MS = 2000;
const SLOW_POLL_MS = 20_000;

type Server = Schemas["McpServer"];
/** A server that every session gets, its entry in config.toml, or both. A plugin's server has no entry. */
type Item = { name: string; server?: Server; listed?: ListedEntry };

const mcpPath = (name: string) => `/mcp/${encodeURIComponent(name)}`;
const serverName = ({ name, entry }: ListedEntry) => (typeof entry?.name === "string" ? entry.name : name);
const projectsOf = ({ entry }: ListedEntry) => (Array.isArray(entry?.projects) ? entry.projects : []);
const isOff = ({ entry }: ListedEntry) => entry?.enabled === false;
const isForAll = (listed: ListedEntry) => !isOff(listed) && projectsOf(listed).length === 0;

export function Mcp() {
  const entries = useEntries("mcp");
  const { data: servers = [], error } = useList<Server>("/mcp", ["mcp"]);
  const items: Item[] | undefined = entries.data?.map((listed) => {
    const isIts = ({ name, source }: Server) => source === "settings" && name === serverName(listed);
    return { name: listed.name, listed, server: isForAll(listed) ? servers.find(isIts) : undefined };
  });
  items?.push(
    ...servers.filter(({ source }) => source !== "settings").map((server) => ({ name: server.name, server })),
  );
  // Listing the servers tries each one again, so it is repeated often only while one is starting.
  const isStarting = items?.some((item) => statusOf(item) === "starting");
  usePolling("mcp", { everyMs: isStarting ? FAST_POLL_MS : SLOW_POLL_MS });

  return (
    <Section title="MCP servers" actions={<AddEntry kind={MCP_SERVER} label="Add server" />}>
      <Notices errors={error ? [error] : []} />
      <List query={{ ...entries, data: items }} empty="No MCP server is set up.">
        {(item) => <ServerRow key={`${item.listed ? "" : item.server?.source} ${item.name}`} {...item} />}
      </List>
    </Section>
  );
}

function statusOf({ server, listed }: Item) {
  if (server) return server.status;
  if (!listed?.entry) return "failed";
  if (isOff(listed)) return "off";
  return isForAll(listed) ? "starting" : "per project";
}

function summary({ server, listed }: Item) {
  const projects = listed ? projectsOf(listed) : [];
  const parts = [
    listed ? listed.address : `from the plugin ${server?.source}`,
    projects.length > 0 && `only in ${projects.join(", ")}`,
    server?.needs_login && "needs a login",
    (server?.status === "ready" || server?.status === "degraded") && plural(server.tools.length, "tool"),
  ];
  return parts.filter(Boolean).join(" · ");
}

function ServerRow(item: Item) {
  const { name, server, listed } = item;
  const path = mcpPath(server?.name ?? name);
  return (
    <Row title={name} detail={summary(item)} error={listed?.error ?? (server?.needs_login ? null : server?.error)}>
      <Status status={statusOf(item)} />
      {server?.needs_login && <Action run={() => beginLogin(path)}>Log in</Action>}
      {server?.logged_in && (
        <Action class="quiet" run={() => remove(`${path}/login`)}>
          Log out
        </Action>
      )}
      {server && <LogsButton path={path} />}
      {listed && (
        <EntryActions kind={MCP_SERVER} listed={listed} effect="Agents lose its tools, and its login is deleted." />
      )}
    </Row>
  );
}
