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

/** Shows what a worktree's merge would change, and requests the merge. */
export function Merge(props: Props) {
  const { id, change } = props;
  const pullRequest = change?.pull_request;
  const preview = useQuery<Schemas["MergePreview"]>(pullRequest ? null : `/sessions/${id}/merge`);
  if (pullRequest)
    return (
      <MergeForm {...props} into={change.base ?? "its base"} surprises={[]} tree={change.tree}>
        <p>
          <Outward url={pullRequest.url}>Pull request #{pullRequest.number}</Outward> is brought up to date and checked
          again. Drover then asks the forge to merge it.
        </p>
      </MergeForm>
    );
  const conflictNote = change ? ", so the agent will be asked to resolve the conflict first" : "";
  return (
    <Loaded query={preview}>
      {({ into, tree, commits, changes, conflicts, surprises, kept, kept_in }) => (
        <MergeForm {...props} into={into} surprises={surprises} tree={change?.tree ?? tree}>
          <p>
            The branch <code>{into}</code> gets {plural(commits, "commit")}, with changes to{" "}
            {plural(changes.length, "file")}.
          </p>
          <Warnings warnings={conflicts.map((path) => `${revealName(path)} conflicts with ${into}${conflictNote}`)} />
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
  const warnings = change?.warnings.map(({ text }) => text) ?? [];
  async function merge({ force }: Values) {
    if (obstacles.length > 0 && !force)
      throw new Error("Nothing was merged. Fix what is listed above, or tick “Merge anyway”.");
    await post(`/${change ? "changes" : "sessions"}/${id}/merge`, { force: Boolean(force), tree: shownTree });
    say(change ? `Queued for merging into ${into}.` : `Merged into ${into}.`);
    onDone();
  }
  return (
    <Form submit="Merge" onSubmit={merge}>
      {children}
      <Warnings warnings={[...new Set([...warnings, ...obstacles])]} />
      {/* The key clears the box when there is a new obstacle, which the person has not seen. */}
      {obstacles.length > 0 && <Check key={obstacles.join()} name="force" label="Merge anyway" />}
      {obstacles.length > 0 && change && (
        <p class="muted small">If you tick this box, the change is merged without another check.</p>
      )}
    </Form>
  );
}
