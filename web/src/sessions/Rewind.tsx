import { useState } from "preact/hooks";
import { post } from "../api/client";
import { useQuery } from "../api/query";
import type { Schemas } from "../api/types";
import { say } from "../ui/Action";
import { Check, Form, type Values } from "../ui/Form";
import { Loaded } from "../ui/Page";
import { Files, Refs, TO_UNDO, Warnings } from "./ChangeLists";

/** Shows what a rewind would do, and then does it. With no turn, it undoes the latest rewind. */
export function Rewind({ path, turn, onDone }: { path: string; turn?: number; onDone: () => void }) {
  const [force, setForce] = useState(false);
  const asked = { turn, undo: turn === undefined, force };
  // The first argument only tells one preview from the other.
  const preview = useQuery(`${path} ${force}`, [], () =>
    post<Schemas["Diff"]>(`${path}/rewind`, { ...asked, dry_run: true }),
  );
  async function rewind({ partial }: Values) {
    await post(`${path}/rewind`, { ...asked, partial: Boolean(partial) });
    say(asked.undo ? "The rewind was undone." : "The session was rewound.");
    onDone();
  }
  return (
    <Loaded query={preview}>
      {({ changes, refs, warnings, shortfall, can_force }) => (
        <Form submit={asked.undo ? "Undo the rewind" : "Rewind"} isDangerous onSubmit={rewind}>
          {!asked.undo && (
            <p>
              Turn {turn} and all later turns are removed from the conversation, and their changes to the files are
              undone. You can undo the rewind afterwards.
            </p>
          )}
          <Files changes={changes} words={TO_UNDO} />
          <Refs refs={refs} isUndoing />
          <Warnings warnings={warnings} />
          {(can_force || force) && (
            <Check
              name="force"
              label="Also undo changes that somebody else may have made"
              value={force}
              onEdit={setForce}
            />
          )}
          {shortfall && <Check name="partial" label={`Rewind as much as possible, although ${shortfall}`} />}
        </Form>
      )}
    </Loaded>
  );
}
