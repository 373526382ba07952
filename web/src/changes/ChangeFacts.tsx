import type { ComponentChildren } from "preact";
import type { Change } from "../api/types";
import { plural } from "../format";
import { Warnings } from "../sessions/ChangeLists";
import { revealName } from "../ui/Code";
import { Size } from "../ui/Diff";
import { Notice, Outward, Status } from "../ui/Page";
import { useChanges } from "./queries";
import { checksInBrief, isOpen, placeInQueue, stateOf } from "./state";

const MAX_OVERLAP_PATHS = 5;

/** A change in one line, for a list. */
export function ChangeLine({ change }: { change: Change }) {
  const { files, warnings, pull_request } = change;
  const parts = [
    plural(files, "file"),
    checksInBrief(change),
    warnings.length > 0 && plural(warnings.length, "warning"),
    pull_request && `#${pull_request.number}`,
  ];
  return (
    <span class="change-line">
      <Status status={stateOf(change)} />
      <span class="muted small">{parts.filter(Boolean).join(" · ")}</span>
    </span>
  );
}

export function Fact({ name, children }: { name: string; children: ComponentChildren }) {
  return (
    <div>
      <dt>{name}</dt>
      <dd>{children}</dd>
    </div>
  );
}

export function ChangeFacts({ change }: { change: Change }) {
  const { branch, base, files, pull_request, wants_pull_request, issue, merge } = change;
  const open = useChanges(merge?.stage === "waiting" ? "open=true" : null).data;
  return (
    <dl class="facts">
      <Fact name="Branch">
        <code>{revealName(branch)}</code>
        {base && (
          <>
            {" into "}
            <code>{revealName(base)}</code>
          </>
        )}
      </Fact>
      <Fact name="Size">
        {plural(files, "file")} <Size {...change} />
      </Fact>
      {pull_request && (
        <Fact name="Pull request">
          <Outward url={pull_request.url}>
            {pull_request.repository.path} #{pull_request.number}
          </Outward>{" "}
          {pull_request.draft && isOpen(change) && <span class="badge">draft</span>}
        </Fact>
      )}
      {!pull_request && wants_pull_request && isOpen(change) && <Fact name="Pull request">Not opened yet</Fact>}
      {issue && (
        <Fact name="Issue">
          <Outward url={issue.url}>
            {issue.repository.path} #{issue.number}
          </Outward>
        </Fact>
      )}
      {merge && <Fact name="Merge">{placeInQueue(change, open)}</Fact>}
    </dl>
  );
}

/** What a person should know before deciding: why it waits, what weakens its checks, and what it conflicts with. */
export function Concerns({ change: { attention, warnings, overlaps } }: { change: Change }) {
  return (
    <>
      {attention && <Notice tone="bad">{attention.text}</Notice>}
      <Warnings warnings={warnings.map(({ text }) => revealName(text))} />
      {overlaps.map(({ session_id, branch, paths }) => (
        <Notice key={session_id} tone="warn">
          This change conflicts with <a href={`#/sessions/${session_id}/review`}>{revealName(branch)}</a> in{" "}
          {paths.slice(0, MAX_OVERLAP_PATHS).map(revealName).join(", ")}
          {paths.length > MAX_OVERLAP_PATHS && ` and ${paths.length - MAX_OVERLAP_PATHS} more`}.
        </Notice>
      ))}
    </>
  );
}
