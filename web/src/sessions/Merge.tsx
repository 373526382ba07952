import type { ComponentChildren } from "preact";
import { useState } from "preact/hooks";
import { post } from "../api/client";
import { useQuery } from "../api/query";
import type { Change, Schemas } from "../api/types";
import { capitalise, plural } from "../format";
import { say } from "../ui/Action";
import { revealName } from "../ui/Code";
import { Check, Form, type Values } from "../ui/Form";
import { Loaded, Outward } from "../ui/Page";
import { DONE, Files, Warnings } from "./ChangeLists";

/** A child's worktree has no `change`. It is merged at once, and not through the queue. */
type Props = { id: string; change?: Change; onDone: () => void };

/** Shows what a worktree's merge would bring, and asks for it. */
export function Merge(props: Props) {
  const { id, change } = props;
  const pullRequest = change?.pull_request;
  const preview = useQuery<Schemas["MergePreview"]>(pullRequest ? null : `/sessions/${id}/merge`);
  if (pullRequest)
    return (
      <MergeForm {...props} into={change.base ?? "its base"} surprises={[]} tree={change.tree}>
        <p>
          <Outward url={pullRequest.url}>Pull request #{pullRequest.number}</Outward> is brought up to date and checked
          again. Drover then has the forge merge it.
        </p>
      </MergeForm>
    );
  const conflictCure = change ? ", so the agent will be asked to resolve it first" : "";
  return (
    <Loaded query={preview}>
      {({ into, tree, commits, changes, conflicts, surprises, kept, kept_in }) => (
        <MergeForm {...props} into={into} surprises={surprises} tree={change?.tree ?? tree}>
          <p>
            The branch <code>{into}</code> gets {plural(commits, "commit")}, with changes to{" "}
            {plural(changes.length, "file")}.
          </p>
          <Warnings warnings={conflicts.map((path) => `${revealName(path)} conflicts with ${into}${conflictCure}`)} />
          <Files changes={changes} words={DONE} />
          {kept.length > 0 && (
            <p class="muted">
              The files that git does not track will be moved to <code>{kept_in}</code> instead of being merged:{" "}
              {kept.map((name) => `"${revealName(name)}"`).join(", ")}
            </p>
          )}
        </MergeForm>
      )}
    </Loaded>
  );
}

type FormProps = Props & { into: string; tree?: string | null; surprises: string[]; children: ComponentChildren };

function MergeForm({ id, change, onDone, into, tree, surprises, children }: FormProps) {
  // Work that arrives while the dialog is open has not been seen.
  const [shownTree] = useState(tree);
  const obstacles = [...new Set([...(change?.blockers.map(capitalise) ?? []), ...surprises])];
  const doubts = change?.warnings.map(({ text }) => text) ?? [];
  async function merge({ force }: Values) {
    if (obstacles.length > 0 && !force)
      throw new Error("Nothing was merged. Fix what is listed above, or tick the box to merge it anyway.");
    await post(`/${change ? "changes" : "sessions"}/${id}/merge`, { force: Boolean(force), tree: shownTree });
    say(change ? `Queued for merging into ${into}.` : `Merged into ${into}.`);
    onDone();
  }
  return (
    <Form submit="Merge" onSubmit={merge}>
      {children}
      <Warnings warnings={[...new Set([...doubts, ...obstacles])]} />
      {/* The key takes the tick away when an obstacle comes that the person has not seen. */}
      {obstacles.length > 0 && <Check key={obstacles.join()} name="force" label="Merge it all the same" />}
      {obstacles.length > 0 && change && (
        <p class="muted small">With the tick, it lands without being checked again.</p>
      )}
    </Form>
  );
}
