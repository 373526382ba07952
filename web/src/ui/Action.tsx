import type { ComponentChildren } from "preact";
import { useEffect, useState } from "preact/hooks";
import { refresh } from "../api/feed";
import { messageOf } from "../format";
import { Store, useStore } from "../store";
import { Dialog } from "./Dialog";
import { Form } from "./Form";

const TOAST_MS = 6000;
const toast = new Store<{ text: string } | null>(null);

export const say = (text: string) => toast.set({ text });

export function Toast() {
  const shown = useStore(toast);
  useEffect(() => {
    const timer = setTimeout(() => toast.set(null), TOAST_MS);
    return () => clearTimeout(timer);
  }, [shown]);
  return (
    <div class="toast" role="status">
      {shown?.text}
    </div>
  );
}

/** Makes a change, says if it failed, and has the screen fetched again. */
export async function attempt(run: () => Promise<unknown>) {
  await run().catch((error: unknown) => say(messageOf(error)));
  refresh();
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
  const start = async () => {
    if (isBusy) return;
    setBusy(true);
    await attempt(run);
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
