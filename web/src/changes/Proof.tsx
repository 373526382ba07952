import type { Change, Schemas } from "../api/types";
import { count, dollars, plural, tokens } from "../format";
import { Code, plainOutput, reveal } from "../ui/Code";
import { Markdown } from "../ui/Markdown";
import { Outward, Status } from "../ui/Page";
import { Fact } from "./ChangeFacts";
import { verdictOf } from "./state";

const SHORT_TREE = 10;

/** What the log says about a change. Nothing here is the agent's own word. */
export function Proof({ change }: { change: Schemas["ChangeDetail"] }) {
  const { hosts, unsandboxed_commands, approvals, agents, models } = change.activity;
  return (
    <aside class="proof stack" aria-label="Proof">
      <h2>Proof</h2>
      <Checks change={change} />
      <dl class="facts small">
        {change.tree && (
          <Fact name="Tree">
            <Tree id={change.tree} />
          </Fact>
        )}
        <Fact name="Hosts reached">
          {hosts.join(", ") || (unsandboxed_commands ? "None from the sandbox" : "None")}
        </Fact>
        {unsandboxed_commands > 0 && (
          <Fact name="No sandbox">
            {plural(unsandboxed_commands, "command")}. Drover cannot tell which hosts were reached.
          </Fact>
        )}
        <Fact name="Agents">{agents.join(", ") || "None"}</Fact>
        <Fact name="Models">{models.join(", ") || "Not known"}</Fact>
        <Fact name="Cost">{costOf(change.activity)}</Fact>
        {approvals.length === 0 && <Fact name="Approvals">None requested</Fact>}
      </dl>
      {approvals.length > 0 && <Approvals approvals={approvals} />}
    </aside>
  );
}

/** A change's checks and its review. */
export function Checks({ change: { checks, review } }: { change: Change }) {
  return (
    <div class="checks">
      {checks.length === 0 && <p class="muted small">No check has run on this change.</p>}
      {checks.map((check, index) => (
        <CheckResult key={index} check={check} />
      ))}
      {review && (
        <details class="result" open>
          <summary>
            <span class="name grow">The reviewer's findings</span>
            <Status status={verdictOf(review)} />
          </summary>
          <div class="stack">
            <Ran result={review} />
            <Markdown text={review.findings} />
          </div>
        </details>
      )}
    </div>
  );
}

function CheckResult({ check }: { check: Schemas["CheckResult"] }) {
  const output = plainOutput(check.output);
  return (
    <details class="result" open={verdictOf(check) === "failed"}>
      <summary>
        <code class="grow">{reveal(check.command)}</code>
        {check.from_forge && <span class="badge">forge</span>}
        <Status status={verdictOf(check)} />
      </summary>
      <div class="stack">
        {check.pending ? <p class="muted small">This check has not finished yet.</p> : <Ran result={check} />}
        {output && (
          <div class="output" tabIndex={0}>
            <Code text={output} />
          </div>
        )}
        {check.url && (
          <p class="small">
            <Outward url={check.url}>Open this check on the forge</Outward>
          </p>
        )}
      </div>
    </details>
  );
}

type Result = Pick<Schemas["CheckResult"], "passed" | "stale" | "tree" | "exit_code">;

/** How a check or a review has ended, and on which files. */
function Ran({ result: { passed, stale, tree, exit_code } }: { result: Result }) {
  return (
    <p class="muted small">
      {passed ? "Passed" : "Failed"}
      {exit_code != null && ` with exit code ${exit_code}`}
      {tree && (
        <>
          {" on tree "}
          <Tree id={tree} />
        </>
      )}
      .{stale && " The files have changed since."}
    </p>
  );
}

function Tree({ id }: { id: string }) {
  return <code title={id}>{id.slice(0, SHORT_TREE)}</code>;
}

function costOf({ cost_usd, unpriced_calls, usage }: Schemas["Activity"]) {
  const amount = `${count(tokens(usage))} tokens`;
  if (cost_usd == null) return amount;
  return `${unpriced_calls ? "At least " : ""}${dollars(cost_usd)} · ${amount}`;
}

function Approvals({ approvals }: { approvals: Schemas["AnsweredApproval"][] }) {
  const denied = approvals.filter(({ allowed }) => !allowed).length;
  return (
    <details class="result">
      <summary>
        <span class="name grow">Approvals</span>
        <span class="muted small">
          {approvals.length - denied} allowed, {denied} denied
        </span>
      </summary>
      <div class="stack">
        {approvals.map(({ title, body, allowed }, index) => (
          <div key={index}>
            <div class="spread">
              <span class="small">{reveal(title)}</span>
              <span class={`badge ${allowed ? "good" : "bad"}`}>{allowed ? "allowed" : "denied"}</span>
            </div>
            <code class="muted verbatim">{reveal(body)}</code>
          </div>
        ))}
      </div>
    </details>
  );
}
