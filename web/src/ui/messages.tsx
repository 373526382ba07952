// The messages at the foot of the screen.

import { useEffect } from "preact/hooks";
import { Store, useStore } from "../store";
import { Icon } from "./Icon";

const TOAST_MS = 6000;

const toast = new Store<{ text: string } | null>(null);
const problems = new Store<string[]>([]);

/** Says that something has worked. It goes after a few seconds, so an error or advice belongs in `warn`. */
export const say = (text: string) => toast.set({ text });

/** Shows an error or advice, until the person closes it. */
export const warn = (text: string) => problems.set([...new Set([...problems.value, text])]);

export const dismiss = (text?: string) => problems.set(problems.value.filter((other) => other !== text));

export function Messages() {
  const shown = useStore(toast);
  useEffect(() => {
    const timer = setTimeout(() => toast.set(null), TOAST_MS);
    return () => clearTimeout(timer);
  }, [shown]);
  return (
    <div class="messages">
      {useStore(problems).map((text) => (
        <div key={text} class="problem" role="alert">
          <p class="verbatim grow">{text}</p>
          <button class="quiet" aria-label="Close this message" onClick={() => dismiss(text)}>
            <Icon name="close" />
          </button>
        </div>
      ))}
      <div class="toast" role="status">
        {shown?.text}
      </div>
    </div>
  );
}
