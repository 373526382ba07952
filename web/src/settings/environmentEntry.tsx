import { post } from "../api/client";
import { useEdits } from "../ui/edits";
import { TokenField, type EntryKind } from "../ui/EntryForm";
import { Field, Form, Select, TextArea } from "../ui/Form";
import { parseLines } from "../ui/lines";
import { mergePatch } from "../ui/mergePatch";

const WAYS = { address: "An address (SSH or wss://)", command: "A command, such as docker exec" };

type Entry = { ssh: string; ssh_args: string[]; url: string; fingerprint: string; command: string[] };

const toFields = ({ ssh = "", ssh_args = [], url, fingerprint = "", command = [] }: Partial<Entry>) => ({
  way: command.length > 0 ? "command" : "address",
  address: url ?? ssh,
  sshArgs: ssh_args.join("\n"),
  token: "",
  hadUrl: url !== undefined,
  fingerprint,
  command: command.join("\n"),
});

const isSocket = (address: string) => /^\s*wss?:/i.test(address);

/** `[environments.ID]`. */
export const ENVIRONMENT: EntryKind<Entry, ReturnType<typeof toFields>> = {
  section: "environments",
  toFields,
  toEntry({ way, address, sshArgs, token, hadUrl, fingerprint, command }) {
    if (way === "address" && isSocket(address)) return { url: address.trim(), token_secret: token, fingerprint };
    return {
      ...(way === "command"
        ? { command: parseLines(command) }
        : { ssh: address.trim(), ssh_args: parseLines(sshArgs) }),
      token_secret: hadUrl ? null : undefined,
    };
  },
  Inputs({ bind }) {
    const way = <Select label="Reached by" options={WAYS} {...bind("way")} />;
    if (bind("way").value === "command")
      return (
        <>
          {way}
          <TextArea
            label="Command"
            placeholder={"docker\nexec\n-i\nbox"}
            hint="The program and its arguments, one on each line."
            required
            {...bind("command")}
          />
        </>
      );
    return (
      <>
        {way}
        <Field
          label="Address"
          placeholder="me@host"
          hint="An SSH destination, or the wss:// address that drover executor prints."
          required
          {...bind("address")}
        />
        {isSocket(bind("address").value) ? (
          <div class="pairs">
            <TokenField
              label="Token"
              hint="The executor's token."
              isStored={bind("hadUrl").value}
              required
              {...bind("token")}
            />
            <Field label="Certificate fingerprint" hint="For a self-signed certificate." {...bind("fingerprint")} />
          </div>
        ) : (
          <TextArea label="Arguments for ssh" hint="Optional. One on each line." {...bind("sshArgs")} />
        )}
      </>
    );
  },
};

/** Environments have their own route for adding, which also checks the name and their number. */
export function NewEnvironment({ onDone }: { onDone: () => void }) {
  const empty = toFields({});
  const { bind, save } = useEdits(empty);
  function add(id: string | undefined, changes: Partial<typeof empty>) {
    const { token_secret: token, ...entry } = mergePatch({}, ENVIRONMENT.toEntry({ ...empty, ...changes }));
    return post("/environments", { id, token, ...entry });
  }
  return (
    <Form submit="Add" onSubmit={({ id }) => save((changes) => add(id, changes)).then(onDone)}>
      <Field label="Name" name="id" required />
      <ENVIRONMENT.Inputs bind={bind} isNew />
    </Form>
  );
}
