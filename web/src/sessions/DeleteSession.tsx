import { remove } from "../api/client";
import { useList } from "../api/query";
import type { Session } from "../api/types";
import { plural, titleOf } from "../format";
import { go } from "../router";
import { DialogButton } from "../ui/Dialog";
import { Form } from "../ui/Form";
import { Loaded } from "../ui/Page";
import { forgetUnsent } from "./unsent";

const MAX_LISTED = 10;

export function DeleteSession({ session }: { session: Session }) {
  return (
    <DialogButton class="quiet" label="Delete…" title="Delete this session?">
      {() => <Confirmation id={session.id} />}
    </DialogButton>
  );
}

/** Names the descendants, which are deleted too. */
function Confirmation({ id }: { id: string }) {
  const query = useList<Session>(`/sessions?ancestor_id=${id}`, ["child", "title", "event"]);
  async function submit(descendants: Session[]) {
    await remove(`/sessions/${id}`);
    go("/sessions");
    await Promise.all([{ id }, ...descendants].map((deleted) => forgetUnsent(deleted.id)));
  }
  return (
    <Loaded query={query}>
      {(descendants) => (
        <Form submit="Delete" isDangerous onSubmit={() => submit(descendants)}>
          <p>The conversation is deleted permanently. The changes that it made to your files stay.</p>
          {descendants.length > 0 && (
            <>
              <p>This also deletes its {plural(descendants.length, "child session")}:</p>
              <ul>
                {descendants.slice(0, MAX_LISTED).map((child) => (
                  <li key={child.id}>
                    {titleOf(child)}
                    {child.status !== "idle" && <span class="muted"> (not finished)</span>}
                  </li>
                ))}
                {descendants.length > MAX_LISTED && <li>and {descendants.length - MAX_LISTED} more</li>}
              </ul>
            </>
          )}
        </Form>
      )}
    </Loaded>
  );
}
