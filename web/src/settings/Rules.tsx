import { useState } from "preact/hooks";
import { get, send } from "../api/client";
import { useList, useQuery } from "../api/query";
import type { Schemas } from "../api/types";
import { plural } from "../format";
import { Destroy } from "../ui/Action";
import { Code } from "../ui/Code";
import { DialogButton } from "../ui/Dialog";
import { useEdits } from "../ui/edits";
import { Field, Form, Select, type Values } from "../ui/Form";
import { List, Loaded, Row, Section, Status } from "../ui/Page";

type Rule = Schemas["Rule"];

const VERDICTS = { allow: "Allow without asking", ask: "Ask me first", deny: "Deny" };
const SUBJECTS: Record<Schemas["Subject"], string> = {
  command: "Running a command",
  read: "Reading a path",
  write: "Writing to a path",
  host: "Connecting to a host",
  network: "Running a command with network access",
  outside: "Running a command outside the sandbox",
  tool: "Calling a tool",
};
const EXAMPLES: Record<string, string> = { read: "~/notes", write: "~/notes", host: "*.example.com", tool: "fetch" };

const isSame = (one: Rule, other: Rule) => JSON.stringify(one) === JSON.stringify(other);

/** Changes the policy. It is saved whole, so it is fetched first, with any changes from elsewhere. */
async function changePolicy(change: (policy: Schemas["Policy"]) => object) {
  const policy = await get<Schemas["Policy"]>("/policy");
  await send("PUT", "/policy", { ...policy, ...change(policy) });
}

const trustOnly = (project: string, added: Schemas["Trust"][]) =>
  changePolicy(({ trusted }) => ({ trusted: [...trusted.filter((other) => other.project !== project), ...added] }));

export function Rules() {
  const query = useQuery<Schemas["Policy"]>("/policy", ["policy", "settings"]);
  return <Loaded query={query}>{(policy) => <Policy {...policy} />}</Loaded>;
}

function Policy({ rules, trusted }: Schemas["Policy"]) {
  const add = <DialogButton label="Add rule">{(close) => <RuleForm onDone={close} />}</DialogButton>;
  const review = (
    <DialogButton label="Trust a repository">
      {(close) => <Review onTrust={(added) => trustOnly(added.project, [added]).then(close)} />}
    </DialogButton>
  );
  return (
    <>
      <Section title="Rules" actions={add}>
        <List query={{ data: rules }} empty="There are no rules, so each session's mode decides.">
          {(rule) => (
            <Row
              key={JSON.stringify(rule)}
              title={<code>{rule.pattern}</code>}
              detail={`${SUBJECTS[rule.subject]} · ${rule.project ?? "in every project"}`}
            >
              <Status status={rule.verdict} />
              <DialogButton class="quiet" label="Edit" title="Edit rule">
                {(close) => <RuleForm rule={rule} onDone={close} />}
              </DialogButton>
              <Destroy
                verb="Remove"
                what="this rule"
                effect={`${rule.verdict} ${rule.subject} ${rule.pattern}`}
                run={() => changePolicy((now) => ({ rules: now.rules.filter((other) => !isSame(other, rule)) }))}
              />
            </Row>
          )}
        </List>
      </Section>
      <Section title="Trusted repositories" actions={review}>
        <List query={{ data: trusted }} empty="No repository's settings are trusted.">
          {(trust) => (
            <Row key={trust.project} title={trust.project} detail={plural(trust.rules.length, "rule")}>
              <Destroy
                verb="Distrust"
                what="this repository"
                effect="Drover stops using its own rules, hooks, commands and MCP servers."
                run={() => trustOnly(trust.project, [])}
              />
            </Row>
          )}
        </List>
      </Section>
    </>
  );
}

/** Adds a rule, or with `rule` changes that one. */
function RuleForm({ rule, onDone }: { rule?: Rule; onDone: () => void }) {
  const first = {
    verdict: rule?.verdict ?? "allow",
    subject: rule?.subject ?? "command",
    pattern: rule?.pattern ?? "",
    project: rule?.project ?? "",
  };
  const { bind, save } = useEdits(first);
  function withChanges(rules: Rule[], changes: Partial<typeof first>) {
    const { project, ...rest } = { ...first, ...changes };
    const edited = { ...rest, project: project || undefined };
    if (!rule) return [...rules, edited];
    if (!rules.some((other) => isSame(other, rule))) throw new Error("This rule was changed or removed elsewhere.");
    return rules.map((other) => (isSame(other, rule) ? edited : other));
  }
  const submit = () => save((changes) => changePolicy(({ rules }) => ({ rules: withChanges(rules, changes) })));
  return (
    <Form submit={rule ? "Save" : "Add"} onSubmit={() => submit().then(onDone)}>
      <div class="pairs">
        <Select label="Verdict" options={VERDICTS} {...bind("verdict")} />
        <Select label="Subject" options={SUBJECTS} {...bind("subject")} />
      </div>
      <Field
        label="Pattern"
        placeholder={EXAMPLES[bind("subject").value] ?? "cargo test *"}
        required
        {...bind("pattern")}
      />
      <Field label="Project" hint="Its folder. Leave it empty for every project." {...bind("project")} />
    </Form>
  );
}

/** What is trusted is the hash of the very text that was shown. */
function Review({ onTrust }: { onTrust: (trust: Schemas["Trust"]) => Promise<unknown> }) {
  const [found, setFound] = useState<{ settings: string; trust: Schemas["Trust"] }>();
  const environments = useList<Schemas["Environment"]>("/environments").data?.map(({ id }) => id);
  async function read({ cwd = "", environment = "local" }: Values) {
    const query = new URLSearchParams({ cwd, environment });
    const { id, settings, trust, error } = await get<Schemas["Project"]>(`/project?${query}`);
    if (!settings || !trust)
      throw new Error(
        error ?? `${id} has no settings, hooks, commands or MCP servers of its own, so there is nothing to trust.`,
      );
    setFound({ settings, trust });
  }
  if (!found)
    return (
      <Form submit="Review" onSubmit={read}>
        <Field label="Folder" name="cwd" placeholder="/path/to/project" required />
        <Select label="Environment" name="environment" value="local" options={environments ?? ["local"]} />
      </Form>
    );
  return (
    <Form submit="Trust" onSubmit={() => onTrust(found.trust)}>
      <p>These files can allow commands and run programs. If they change, they must be trusted again.</p>
      <Code text={found.settings} />
    </Form>
  );
}
