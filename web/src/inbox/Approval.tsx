import type { ComponentChild } from "preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import type { Schemas } from "../api/types";
import { Action, attempt } from "../ui/Action";
import { reveal } from "../ui/Code";
import { Field, Form } from "../ui/Form";
import { useKeys } from "../ui/keys";

const SCOPES = [
  ["session", "For this session"],
  ["project", "For this project"],
  ["always", "Always"],
] as const;

const SUBJECTS: Record<Schemas["Subject"], string> = {
  command: "running",
  read: "reading",
  write: "writing in",
  host: "fetching from",
  tool: "calling",
  network: "using the network for",
  outside: "leaving the sandbox for",
};

type Props = {
  /** The name under which a reason is kept while it is typed. */
  draft: string;
  rules: Schemas["Rule"][];
  isWaiting: boolean;
  looksDisabled: boolean;
  hasKeys?: boolean;
  resolve: (resolution: Schemas["Resolution"]) => Promise<unknown>;
  dismiss: ComponentChild;
};

/** The ways to answer an approval. */
export function Approval({ draft, rules, isWaiting, looksDisabled, hasKeys, resolve, dismiss }: Props) {
  const [isDenying, setDenying] = useState(false);
  const denial = useRef<HTMLDivElement>(null);
  const allow = (scope?: Schemas["Scope"]) => resolve({ decision: "allow", scope });
  // `d` opens its field even on a card that takes no answer: otherwise the reason would be typed as shortcuts.
  useKeys(hasKeys && !isDenying ? { a: () => attempt(allow), d: () => setDenying(true) } : {});
  useLayoutEffect(() => denial.current?.querySelector("input")?.focus(), [isDenying]);

  if (isDenying) {
    return (
      <div ref={denial} onKeyDown={({ key }) => key === "Escape" && setDenying(false)}>
        <Form
          submit="Deny"
          draft={draft}
          isDangerous
          looksDisabled={looksDisabled}
          onSubmit={({ reason }) => resolve({ decision: "deny", reason })}
          also={
            <button type="button" class="quiet" onClick={() => setDenying(false)}>
              Cancel
            </button>
          }
        >
          <Field label="Reason" name="reason" hint="Optional. The agent reads it." />
        </Form>
      </div>
    );
  }
  if (!isWaiting) return null;
  return (
    <>
      <div class="actions">
        <Action class="primary" looksDisabled={looksDisabled} run={() => allow()}>
          Allow {hasKeys && <kbd aria-hidden>a</kbd>}
        </Action>
        <button onClick={() => setDenying(true)}>Deny… {hasKeys && <kbd aria-hidden>d</kbd>}</button>
        {dismiss}
      </div>
      {rules.length > 0 && (
        <div class="scopes">
          <p class="muted small">
            Allow, and stop asking about{" "}
            {rules.map(({ subject, pattern }, index) => (
              <span key={index}>
                {index > 0 && ", "}
                {SUBJECTS[subject]} <code>{reveal(pattern)}</code>
              </span>
            ))}
          </p>
          <div class="actions">
            {SCOPES.map(([scope, name]) => (
              <Action key={scope} looksDisabled={looksDisabled} run={() => allow(scope)}>
                {name}
              </Action>
            ))}
          </div>
        </div>
      )}
    </>
  );
}
