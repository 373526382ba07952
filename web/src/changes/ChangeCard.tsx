import type { ComponentChildren } from "preact";
import type { Change } from "../api/types";
import { Markdown } from "../ui/Markdown";
import { Loaded, Status } from "../ui/Page";
import { ChangeActions } from "./ChangeActions";
import { ChangeFacts, Concerns } from "./ChangeFacts";
import { Checks } from "./Proof";
import { useChange } from "./queries";
import { nameOf, stateOf } from "./state";

/** A change in the inbox. It stays after a person has acted, and shows what comes of that. */
export function ChangeCard({ id, afterwards }: { id: string; afterwards: ComponentChildren }) {
  return (
    <Loaded query={useChange(id)}>
      {(change) => (
        <>
          <p class="muted small origin">
            <a href={`#/sessions/${id}`}>The session</a> · {change.environment} · {change.origin}
          </p>
          <article class="card interaction stack" aria-label={nameOf(change)}>
            <div class="spread">
              <h2>{nameOf(change)}</h2>
              <Status status={stateOf(change)} />
            </div>
            <Concerns change={change} />
            <TaskAndAnswer change={change} />
            <ChangeFacts change={change} />
            <Checks change={change} />
            <div class="decide stack">
              <ChangeActions change={change}>
                <a class="button" href={`#/sessions/${id}/review`}>
                  Review
                </a>
              </ChangeActions>
              {afterwards && <div class="actions">{afterwards}</div>}
            </div>
          </article>
        </>
      )}
    </Loaded>
  );
}

export function TaskAndAnswer({ change: { task, answer } }: { change: Change }) {
  return (
    <>
      {task && <p class="said verbatim">{task}</p>}
      {answer && <Markdown text={answer} />}
    </>
  );
}
