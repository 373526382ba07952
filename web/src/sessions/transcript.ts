import type { Event, Schemas, Update } from "../api/types";
import { changeNotes } from "./changeNotes";

export type Call = {
  kind: "call";
  id: string;
  name: string;
  /** Why Drover itself has made the call, such as `setup`. */
  purpose?: string;
  input: unknown;
  output: string;
  state: Schemas["ToolOutcome"] | "pending" | "running";
  attachments?: Schemas["Attachment"][];
};
export type Entry =
  | Call
  | { kind: "user"; message: Schemas["Message"] }
  | { kind: "text"; text: string }
  | { kind: "folded"; title: string; text: string }
  | { kind: "note"; text: string; tone?: "bad" | "warn"; session?: string; url?: string }
  | { kind: "end"; turn: Schemas["TurnFinished"] };

const PURPOSES: Record<string, string | undefined> = { setup: "setup", teardown: "teardown", verify: "check" };
const encoder = new TextEncoder();
/** Of a running command's output, only the end is kept. */
const MAX_LIVE_OUTPUT = 20_000;

const localTime = (timestamp: string) =>
  new Date(timestamp).toLocaleString("en", { weekday: "short", hour: "numeric", minute: "2-digit" });

function parseArguments(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    return text;
  }
}

/** A session's log, folded into what is shown. An entry that changes is replaced, so the rest need no redrawing. */
export class Transcript {
  entries: Entry[] = [];
  /** The messages that the agent has not read yet: steers, and those that are queued for the next turn. */
  queued: Schemas["MessageQueued"][] = [];
  plan: Schemas["Task"][] = [];
  /** What the model is writing now. */
  draft = { text: "", reasoning: "", notice: "" };
  seq = 0;
  /** It has only the latest turn, and stands in while the rest is read. */
  isPartial = false;
  /** What the latest rewind has to say, until the next turn. */
  restored?: Schemas["FilesRestored"];
  /** Whether its worktree has been merged or discarded. */
  hadWorktree = false;

  private calls = new Map<string, number>();
  private received = new Map<string, number>();
  private settledAttempt = -1;
  private turns: { turn: number; start: number; plan: Schemas["Task"][]; hasAgent: boolean }[] = [];
  /** The message with which Drover has last sent the change back to the agent. */
  private sentBack?: string;
  private undone: Pick<Transcript, "entries" | "plan">[] = [];
  private undoneTurns: Transcript["turns"][] = [];
  /** How many rewinds can be undone, and whether the one under way undoes another. */
  private rewinds = 0;
  private isUndoing = false;

  get canUndoRewind() {
    return this.rewinds > 0;
  }

  apply(update: Update) {
    if (update.type === "delta") return this.applyDelta(update.data);
    this.seq = update.seq;
    this.applyEvent(update);
  }

  private applyEvent(event: Event) {
    const { type, data } = event;
    switch (type) {
      case "turn.started":
        this.turns.push({ turn: data.turn, start: this.entries.length, plan: this.plan, hasAgent: !data.only_runs });
        this.undone = [];
        this.undoneTurns = [];
        this.restored = undefined;
        return;
      case "turn.finished":
        this.settle();
        return this.add({ kind: "end", turn: data });
      case "message.added":
        return this.addMessage(data);
      case "message.queued":
        return void this.queued.push(data);
      case "message.withdrawn":
        return this.unqueue(data.id);
      case "step.failed":
        this.settle(data.attempt);
        return this.addRetry(data);
      case "tool.started":
        return this.updateCall(data.call_id, { name: data.name, input: data.input, state: "running" });
      case "tool.finished":
      case "command.finished":
        return this.updateCall(data.call_id, {
          state: data.outcome,
          output: data.output,
          attachments: data.attachments,
        });
      case "call.made":
        return this.addCall(data.call, PURPOSES[data.duty.type]);
      case "call.cancelled":
        return this.updateCall(data.call_id, { state: "interrupted" });
      case "plan.updated":
        this.plan = data.tasks;
        return;
      case "child.started":
        return this.add({ kind: "note", text: `Started a child: ${data.title}`, session: data.id });
      case "session.forked":
        return this.add({ kind: "note", text: "Forked from another session", session: data.from });
      case "rewind.started":
        this.isUndoing = data.turn == null;
        return;
      case "rewind.failed":
        return this.add({ kind: "note", tone: "bad", text: `The rewind failed: ${data.reason}` });
      case "session.rewound":
        this.isUndoing = data.turn == null;
        return this.rewind(data.turn);
      case "files.restored":
        this.rewinds += this.isUndoing ? -1 : 1;
        this.restored = data;
        return;
      case "worktree.closed":
        this.hadWorktree = true;
        return void this.entries.push(...changeNotes(event));
      case "change.sent_back":
        this.sentBack = data.message_id;
        return this.add({ kind: "note", tone: "warn", text: `Sent back to the agent: ${data.reason}` });
      case "history.compacted":
        this.settle(data.attempt);
        return this.add({ kind: "folded", title: "The history was summarised", text: data.summary });
      case "history.elided":
        return this.add({ kind: "note", text: "Old tool output was removed from the model's context, to make room" });
      case "guardian.judged":
        return this.add({ kind: "folded", title: `${data.check}: ${data.verdict}`, text: data.text });
      case "hooks.ran":
        // The hooks that follow each step would fill the page.
        if (!data.context || data.event === "PostToolBatch") return;
        return this.add({ kind: "folded", title: `Output of a ${data.event} hook`, text: data.context });
      case "warning.raised":
        return this.add({ kind: "note", tone: "warn", text: data.text });
      case "event.damaged":
        return this.add({ kind: "note", tone: "bad", text: `An event cannot be read: ${data.error}` });
      default:
        return void this.entries.push(...changeNotes(event));
    }
  }

  private applyDelta({ kind, attempt, call_id, offset, text }: Schemas["Delta"]) {
    if (kind === "notice") {
      this.draft.notice = text;
      return;
    }
    // A reopened stream repeats from offset 0, and offsets count bytes.
    const source = `${kind} ${call_id ?? attempt}`;
    if (offset > 0 && offset < (this.received.get(source) ?? 0)) return;
    this.received.set(source, offset + encoder.encode(text).length);
    const extend = (old: string) => (offset === 0 ? text : old + text);

    if (kind === "output" && call_id) {
      const call = this.findCall(call_id);
      if (call?.state === "running") this.updateCall(call_id, { output: extend(call.output).slice(-MAX_LIVE_OUTPUT) });
    } else if ((kind === "text" || kind === "reasoning") && attempt !== this.settledAttempt) {
      this.draft[kind] = extend(this.draft[kind]);
    }
  }

  private add(entry: Entry) {
    this.entries.push(entry);
  }

  /** An outage is shown at its start and once more when it lasts, so that hours of tries do not fill the page. */
  private addRetry({ error, retry_at, outage }: Schemas["StepFailed"]) {
    if (!retry_at) return;
    if (outage?.notifies) {
      const until = outage.gives_up_at ? `; it keeps trying until ${localTime(outage.gives_up_at)}` : "";
      const text = `${error} (the turn waits, and tries again at ${localTime(retry_at)}${until})`;
      this.add({ kind: "note", tone: "warn", text });
    } else if (!outage || outage.failures === 1) {
      this.add({ kind: "note", tone: "warn", text: `${error} (trying again)` });
    }
  }

  private settle(attempt?: number | null) {
    this.settledAttempt = attempt ?? this.settledAttempt;
    this.draft = { text: "", reasoning: "", notice: "" };
  }

  private unqueue(id: string) {
    this.queued = this.queued.filter(({ message }) => message.id !== id);
  }

  private addMessage(message: Schemas["Message"]) {
    this.unqueue(message.id);
    if (message.id === this.sentBack)
      return this.add({ kind: "folded", title: "What the agent was told", text: message.text });
    if (message.role === "user") return this.add({ kind: "user", message });
    if (message.role === "system")
      return this.add({ kind: "folded", title: "A note to the agent", text: message.text });
    this.settle(message.attempt);
    for (const part of message.parts ?? [{ type: "text", text: message.text }]) {
      if (part.type === "tool_call") this.addCall(part);
      else if (part.type === "text" && part.text.trim()) this.add({ kind: "text", text: part.text });
      else if (part.type === "reasoning" && part.text)
        this.add({ kind: "folded", title: "Reasoning", text: part.text });
    }
  }

  private addCall({ id, name, arguments: input }: Schemas["ToolCall"], purpose?: string) {
    this.calls.set(id, this.entries.length);
    this.add({ kind: "call", id, name, purpose, input: parseArguments(input), output: "", state: "pending" });
  }

  private findCall(id: string) {
    const entry = this.entries[this.calls.get(id) ?? -1];
    return entry?.kind === "call" && entry.id === id ? entry : undefined;
  }

  private updateCall(id: string, change: Partial<Call>) {
    const [call, index] = [this.findCall(id), this.calls.get(id)];
    if (call && index !== undefined) this.entries[index] = { ...call, ...change };
  }

  /** With no turn, it undoes the latest rewind. */
  private rewind(turn?: number | null) {
    if (turn == null) {
      Object.assign(this, this.undone.pop());
      this.turns = this.undoneTurns.pop() ?? this.turns;
      return;
    }
    const first = this.turns.find((mark) => mark.turn >= turn);
    if (!first) return;
    this.undone.push({ entries: this.entries, plan: this.plan });
    this.undoneTurns.push(this.turns);
    this.entries = this.entries.slice(0, first.start);
    this.turns = this.turns.filter((mark) => mark.turn < turn);
    this.plan = first.plan;
  }

  /** The agent's turns that have not been rewound. */
  standingTurns() {
    return this.turns.filter(({ hasAgent }) => hasAgent).map(({ turn }) => turn);
  }
}
