import type { ComponentChild } from "preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { useMayApprove } from "../access/role";
import { post } from "../api/client";
import { useQuery } from "../api/query";
import type { Interaction, Schemas } from "../api/types";
import { capitalise, titleOf } from "../format";
import { Action, say } from "../ui/Action";
import { Code, reveal } from "../ui/Code";
import { Diff } from "../ui/Diff";
import { KEEP_DRAFT, writeDraft } from "../ui/drafts";
import { Form } from "../ui/Form";
import { Markdown } from "../ui/Markdown";
import { Notice, Time } from "../ui/Page";
import { Approval } from "./Approval";
import { bodyInBrief } from "./brief";
import { readFields, SchemaFields, SchemaSummary, type Schema } from "./SchemaFields";
import { useSettled } from "./settle";

const OUTCOMES = { allow: "allowed", deny: "denied", dismiss: "dismissed", submit: "answered" };
const MAX_RECEIPT_CHARACTERS = 120;
const FIELDS = "input, textarea, select";

type Props = {
  interaction: Interaction;
  isWaiting: boolean;
  /** The session on whose page it is shown. */
  shownIn?: string;
  hasKeys?: boolean;
  /** Whether a question's first field gets the focus. */
  takesFocus?: boolean;
  /** Changes whenever the card may have moved on the screen. */
  place?: string;
  /** One of its fields has got the focus. */
  onBegun?: () => void;
  onAnswered?: () => void;
  /** What it offers once it no longer waits. */
  afterwards?: ComponentChild;
};

export function InteractionCard(props: Props) {
  const { interaction, isWaiting, shownIn, hasKeys, takesFocus, place, onBegun, onAnswered, afterwards } = props;
  const { id, kind, title, diff, expires_at, rules = [] } = interaction;
  const schema = (interaction.response_schema ?? {}) as Schema;
  const draft = `answer.${id}`;
  const mayApprove = useMayApprove();
  const { isSettled, restart } = useSettled(place);
  const looksDisabled = !isWaiting || !isSettled;
  const [ownDecision, setOwnDecision] = useState<Schemas["Decision"]>();
  // The feed may tell of an answer given here before its own reply comes.
  const [isSending, setSending] = useState(false);
  // A form outlasts an answer given elsewhere. If its field went, the rest of what is being typed would be shortcuts.
  const hasWaited = useRef(isWaiting).current;
  const card = useRef<HTMLElement>(null);
  useLayoutEffect(() => {
    if (takesFocus) card.current?.querySelector<HTMLElement>(FIELDS)?.focus({ preventScroll: true });
  }, []);

  async function resolve(answer: Schemas["Resolution"]) {
    if (!isWaiting) return KEEP_DRAFT;
    if (!isSettled) {
      restart();
      return KEEP_DRAFT;
    }
    setSending(true);
    await post(`/interactions/${id}/resolution`, answer).finally(() => setSending(false));
    writeDraft(draft, {});
    say(receipt(interaction, answer.decision));
    setOwnDecision(answer.decision);
    onAnswered?.();
  }

  function controls() {
    if (!mayApprove)
      return (
        isWaiting && (
          <p class="muted">
            This device can only watch. To answer, use a device that is paired as an approver or an owner.
          </p>
        )
      );
    const dismiss = interaction.dismissible && (
      <Action class="quiet" looksDisabled={looksDisabled} run={() => resolve({ decision: "dismiss" })}>
        Dismiss
      </Action>
    );
    if (kind === "approval")
      return <Approval {...{ draft, rules, isWaiting, looksDisabled, hasKeys, resolve, dismiss }} />;
    return (
      <div onKeyDown={({ key, target }) => key === "Escape" && (target as HTMLElement).blur()}>
        <Form
          submit="Submit"
          draft={draft}
          looksDisabled={looksDisabled}
          also={dismiss}
          onSubmit={async (values) => resolve({ decision: "submit", content: readFields(schema, values) })}
        >
          <SchemaFields schema={schema} />
        </Form>
      </div>
    );
  }

  return (
    <article
      ref={card}
      class="card interaction stack"
      aria-label={title}
      onPointerDown={() => !isSettled && restart()}
      onFocusIn={({ target }) => (target as HTMLElement).matches(FIELDS) && onBegun?.()}
    >
      <div class="spread">
        <h2>{reveal(title)}</h2>
        <span class={`badge ${isWaiting ? "warn" : ""}`}>{kind}</span>
      </div>
      {interaction.session_id !== shownIn && <AskingChild interaction={interaction} />}
      <Body interaction={interaction} />
      {diff && <Diff patch={diff} />}
      {!(mayApprove && hasWaited) && <SchemaSummary schema={schema} />}
      {expires_at && isWaiting && (
        <p class="muted small">
          Expires <Time at={expires_at} />
        </p>
      )}
      {!isWaiting && !ownDecision && !isSending && <Outcome id={id} />}
      {ownDecision ? <Notice tone="good">You have {OUTCOMES[ownDecision]} this.</Notice> : hasWaited && controls()}
      {!isWaiting && afterwards && <div class="actions">{afterwards}</div>}
    </article>
  );
}

/** One line that says which item got which answer. */
function receipt(interaction: Interaction, decision: Schemas["Decision"]) {
  const characters = [
    ...reveal([interaction.title, bodyInBrief(interaction)].filter(Boolean).join(" · ")).replace(/\s+/g, " "),
  ];
  const more = characters.length > MAX_RECEIPT_CHARACTERS ? "…" : "";
  return `${capitalise(OUTCOMES[decision])}: ${characters.slice(0, MAX_RECEIPT_CHARACTERS).join("")}${more}`;
}

/** What became of an item that no longer waits. */
function Outcome({ id }: { id: string }) {
  const { data } = useQuery<Interaction>(`/interactions/${id}`, ["interaction"]);
  if (data?.status === "withdrawn")
    return <Notice tone="warn">This request was withdrawn before anyone answered.</Notice>;
  if (!data?.resolution) return <Notice tone="warn">This request no longer needs an answer.</Notice>;
  return (
    <Notice tone="warn">
      Already answered{data.resolution.decision !== "submit" && `: it was ${OUTCOMES[data.resolution.decision]}`}.
    </Notice>
  );
}

/** Says which child asks, if a child does. */
function AskingChild({ interaction: { session_id, session_title, ancestors = [] } }: { interaction: Interaction }) {
  const parent = ancestors.at(-1);
  if (!parent) return null;
  return (
    <p class="small asker">
      Asked by <a href={`#/sessions/${session_id}`}>{titleOf({ title: session_title })}</a>, a child of “
      {titleOf(parent)}”
    </p>
  );
}

function Body({ interaction: { kind, title, body, markdown, diff } }: { interaction: Interaction }) {
  if (!body) return null;
  if (kind !== "approval") return <Markdown text={body} />;
  // Markdown can hide a part of a text, so the plain one can be opened too.
  if (markdown)
    return (
      <>
        <Markdown text={reveal(body)} />
        <details class="muted small">
          <summary>Show as plain text</summary>
          <Code text={body} />
        </details>
      </>
    );
  // A command or a path is shown exactly as it is.
  return diff ? (
    <p class="muted small verbatim">{reveal(body)}</p>
  ) : (
    <Code text={body} language={title.startsWith("Run") ? "bash" : undefined} />
  );
}
