import type { ComponentChildren } from "preact";
import { useRef, useState } from "preact/hooks";
import { refresh } from "../api/feed";
import { messageOf } from "../format";
import { Dialog } from "./Dialog";
import { Form } from "./Form";
import { dismiss, warn } from "./messages";

export { say, warn } from "./messages";

/** Makes a change, and has the screen fetched again. If it fails, its error is shown and returned. */
export async function attempt(run: () => Promise<unknown>) {
  const error = await run().then(() => undefined, messageOf);
  if (error) warn(error);
  refresh();
  return error;
}

type Props = {
  run: () => Promise<unknown>;
  class?: string;
  label?: string;
  /** Only how it looks: `run` is still called. */
  looksDisabled?: boolean;
  children: ComponentChildren;
};

export function Action({ run, label, looksDisabled, children, class: look }: Props) {
  const [isBusy, setBusy] = useState(false);
  const lastError = useRef<string>();
  const start = async () => {
    if (isBusy) return;
    setBusy(true);
    dismiss(lastError.current);
    lastError.current = await attempt(run);
    setBusy(false);
  };
  return (
    <button type="button" class={look} aria-label={label} aria-disabled={isBusy || looksDisabled} onClick={start}>
      {children}
    </button>
  );
}

/** An action that cannot be taken back, and so asks first. */
export function Destroy({
  verb,
  what,
  effect,
  run,
}: {
  verb: string;
  what: string;
  effect: string;
  run: Props["run"];
}) {
  const [isAsking, setAsking] = useState(false);
  return (
    <>
      <button class="quiet" aria-label={`${verb} ${what}`} onClick={() => setAsking(true)}>
        {verb}
      </button>
      {isAsking && (
        <Dialog title={`${verb} ${what}?`} onClose={() => setAsking(false)}>
          <Form submit={verb} isDangerous onSubmit={() => run().then(() => setAsking(false))}>
            <p>{effect}</p>
          </Form>
        </Dialog>
      )}
    </>
  );
}
