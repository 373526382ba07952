import { useIsOwner } from "../access/role";
import { post, send } from "../api/client";
import type { Session } from "../api/types";
import { count } from "../format";
import { Action, say } from "../ui/Action";
import { useEdits } from "../ui/edits";
import { Field, Form, Select } from "../ui/Form";
import { download } from "./Attachments";
import { DeleteSession } from "./DeleteSession";
import { EFFORTS, ModelField, MODES } from "./SessionFields";

export function Details({ session }: { session: Session }) {
  const path = `/sessions/${session.id}`;
  const isOwner = useIsOwner();
  const { usage } = session;
  const facts = {
    Id: session.id,
    Folder: session.cwd,
    Branch: session.worktree?.branch,
    Environment: session.environment,
    Agent: session.agent,
    Model: session.model,
    Mode: session.mode,
    Started: new Date(session.created_at).toLocaleString(),
    Tokens: `${count(usage.input_tokens)} in (${count(usage.cache_read_tokens)} cached), ${count(usage.output_tokens)} out`,
    "Hosts reached": session.hosts?.join(", "),
  };
  return (
    <>
      <dl class="facts card">
        {Object.entries(facts).map(
          ([name, value]) =>
            value && (
              <div key={name}>
                <dt>{name}</dt>
                <dd>{value}</dd>
              </div>
            ),
        )}
      </dl>
      {isOwner && !session.error && <SessionForm session={session} />}
      <div class="actions">
        <Action run={() => download(`${path}/export?format=markdown`, `${session.id}.md`)}>Export as Markdown</Action>
        {isOwner && (
          <Action run={() => post(`${path}/compact`).then(() => say("The history will be summarised."))}>
            Summarise the history
          </Action>
        )}
        {isOwner && <DeleteSession session={session} />}
      </div>
    </>
  );
}

function SessionForm({ session: { id, title, model, mode, effort } }: { session: Session }) {
  const stored = { title: title ?? "", model: model ?? "", mode, effort: effort ?? "" };
  const { bind, save, hasChanges, discard } = useEdits(stored, `details.${id}`);
  // An effort that has been set can be changed, but not taken away.
  const efforts = effort ? EFFORTS : { "": "The model's default", ...EFFORTS };
  const submit = () =>
    save(async (changes) => {
      if (!hasChanges) return say("There is nothing to save.");
      if (changes.title?.trim() === "") throw new Error("A session needs a title. Nothing was saved.");
      const saved = await send<Session>("PATCH", `/sessions/${id}`, changes);
      const isDefaultModel = changes.model?.trim() === "";
      say(
        `Saved. ${isDefaultModel ? `The session now uses the default model, ${saved.model}.` : "The changes apply from the agent's next step."}`,
      );
    });
  const unsaved = hasChanges && (
    <>
      <button type="button" class="quiet" onClick={discard}>
        Discard changes
      </button>
      <span class="muted small">Not saved yet</span>
    </>
  );
  return (
    <div class="card">
      <Form submit="Save" onSubmit={submit} also={unsaved}>
        <div class="pairs">
          <Field label="Title" {...bind("title")} />
          <ModelField {...bind("model")} />
          <Select label="Mode" options={MODES} {...bind("mode")} />
          <Select label="Reasoning effort" options={efforts} {...bind("effort")} />
        </div>
      </Form>
    </div>
  );
}
