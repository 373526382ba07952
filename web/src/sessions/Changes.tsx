import { useState } from "preact/hooks";
import { useIsOwner } from "../access/role";
import { post } from "../api/client";
import { useQuery } from "../api/query";
import type { Change, Schemas, Session } from "../api/types";
import { Discard } from "../changes/ChangeActions";
import { plural } from "../format";
import { go } from "../router";
import { DialogButton } from "../ui/Dialog";
import { Diff } from "../ui/Diff";
import { Form, Select, type Values } from "../ui/Form";
import { Empty, Loaded } from "../ui/Page";
import { DONE, Files, Refs, Warnings } from "./ChangeLists";
import { Merge } from "./Merge";
import { Rewind } from "./Rewind";
import { AgentField, ModelField } from "./SessionFields";
import type { Transcript } from "./transcript";

/** How many of the latest turns the server can rewind. */
const MAX_REWIND = 100;

type Props = { session: Session; transcript: Transcript; change?: Change };

export function Changes({ session, transcript, change }: Props) {
  const path = `/sessions/${session.id}`;
  const turns = transcript.standingTurns();
  const [picked, setPicked] = useState(0);
  const since = turns.includes(picked) ? picked : turns[0];
  const query = since === turns[0] ? "" : `?turn=${since}`;
  const diff = useQuery<Schemas["Diff"]>(`${path}/diff${query}`, ["tool", "turn", "files", "worktree"]);
  const mayChange = useIsOwner() && session.status === "idle";
  const rewindTo = Math.max(since ?? 0, turns.slice(-MAX_REWIND)[0] ?? 0);
  return (
    <>
      <div class="actions">
        {since && (
          <select
            class="fit"
            aria-label="Changes since"
            value={since}
            onChange={(event) => setPicked(Number(event.currentTarget.value))}
          >
            {turns.map((turn) => (
              <option key={turn} value={turn}>
                From turn {turn}
              </option>
            ))}
          </select>
        )}
        <span class="grow" />
        <div class="actions">
          {mayChange && transcript.canUndoRewind && (
            <DialogButton label="Undo the rewind…" title="Undo the latest rewind">
              {(close) => <Rewind path={path} onDone={close} />}
            </DialogButton>
          )}
          {mayChange && since && (
            <>
              <DialogButton label="Rewind…" title={`Rewind to before turn ${rewindTo}`}>
                {(close) => <Rewind path={path} turn={rewindTo} onDone={close} />}
              </DialogButton>
              <DialogButton label="Fork…" title="Fork">
                {() => <Fork session={session} turns={turns} />}
              </DialogButton>
              <DialogButton label="Hand off…" title="Hand off to another agent or model">
                {() => <Fork session={session} />}
              </DialogButton>
            </>
          )}
          {mayChange && session.worktree && (
            <>
              <DialogButton label="Merge…" title="Merge the worktree">
                {(close) => <Merge id={session.id} change={change} onDone={close} />}
              </DialogButton>
              <Discard id={session.id} change={change} />
            </>
          )}
        </div>
      </div>
      <Warnings warnings={transcript.restored?.warnings} />
      {transcript.restored?.copies?.map(({ path }) => (
        <p key={path} class="muted small">
          Copies of the files that the rewind overwrote are in <code>{path}</code>
        </p>
      ))}
      <Loaded query={diff}>
        {({ changes, patch, warnings, refs }) => (
          <>
            <Warnings warnings={warnings} />
            {changes.length ? (
              <p class="muted small">{plural(changes.length, "file")} changed</p>
            ) : (
              warnings.length === 0 && <Empty icon="check" title="No files have changed" />
            )}
            <Refs refs={refs} />
            <Files changes={changes.filter(({ ignored }) => ignored)} words={DONE} />
            {patch && <Diff patch={patch} />}
          </>
        )}
      </Loaded>
    </>
  );
}

/** With turns to choose from it is a fork; without, a hand-off of the whole conversation. */
function Fork({ session, turns }: { session: Session; turns?: number[] }) {
  async function fork({ turn, agent, model }: Values) {
    const { id } = await post<Session>(`/sessions/${session.id}/fork`, { turn: turn && Number(turn), agent, model });
    go(`/sessions/${id}`);
  }
  return (
    <Form submit={turns ? "Fork" : "Hand off"} onSubmit={fork}>
      <p class="muted">A new session gets a copy of the conversation, and works on the same files.</p>
      {turns ? (
        <Select label="Last turn to keep" name="turn" options={turns.map(String).reverse()} />
      ) : (
        <div class="pairs">
          <AgentField value={session.agent} />
          <ModelField />
        </div>
      )}
    </Form>
  );
}
