import type { EntryKind } from "../ui/EntryForm";
import { Check, Field, TextArea } from "../ui/Form";
import { formatPairs, parseLines, parsePairs } from "../ui/lines";

const SECRET_HINT = "For a key, write ${NAME}, and store NAME under Secrets.";

type Pairs = Record<string, string>;
type Entry = { url: string; command: string; args: string[]; env: Pairs; headers: Pairs; enabled: boolean };

const toFields = ({ url, command = "", args = [], env, headers, enabled = true }: Partial<Entry>) => ({
  target: url ?? command,
  hadUrl: url !== undefined,
  args: args.join("\n"),
  env: formatPairs(env, "="),
  headers: formatPairs(headers, ": "),
  enabled,
});

/** A target that begins with a variable may be either, and stays what it was. */
const isAddress = (target: string, hadUrl: boolean) =>
  /^\s*https?:/i.test(target) || (hadUrl && target.trim().startsWith("${"));

/** `[mcp.NAME]`. */
export const MCP_SERVER: EntryKind<Entry, ReturnType<typeof toFields>> = {
  section: "mcp",
  toFields,
  toEntry: ({ target, hadUrl, args, env, headers, enabled }) => ({
    ...(isAddress(target, hadUrl)
      ? { url: target.trim(), headers: parsePairs(headers, ":") }
      : { command: target.trim(), args: parseLines(args), env: parsePairs(env, "=") }),
    enabled: enabled ? undefined : false,
  }),
  Inputs: ({ bind, isNew }) => (
    <>
      <Field label="Program or address" placeholder="npx, or https://example.com/mcp" required {...bind("target")} />
      {isAddress(bind("target").value, bind("hadUrl").value) ? (
        <TextArea label="Headers" hint={`One on each line, as NAME: VALUE. ${SECRET_HINT}`} {...bind("headers")} />
      ) : (
        <>
          <TextArea label="Arguments" hint="One on each line." {...bind("args")} />
          <TextArea
            label="Environment variables"
            hint={`One on each line, as NAME=VALUE. ${SECRET_HINT}`}
            {...bind("env")}
          />
        </>
      )}
      {!isNew && <Check label="Give agents its tools" {...bind("enabled")} />}
    </>
  ),
};
