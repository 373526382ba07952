import { useLayoutEffect, useRef } from "preact/hooks";

type Bindings = Record<string, () => unknown>;

const active = new Set<{ current: Bindings }>();
let prefix = "";

/** The latest key, if it was a shortcut. */
let shortcutKey = "";

addEventListener("keydown", (event) => {
  // A key that is held down must not approve one thing after another, nor fill the field that its shortcut has opened.
  if (event.repeat) {
    if (event.key === shortcutKey) event.preventDefault();
    return;
  }
  shortcutKey = "";
  const isTyping = event.target instanceof Element && event.target.closest("input, textarea, select");
  const isCovered = document.querySelector("dialog[open]");
  if (isTyping || isCovered || event.ctrlKey || event.metaKey || event.altKey) return;
  const keys = prefix + event.key;
  prefix = keys === "g" ? "g " : "";
  const run = [...active].map(({ current }) => current[keys]).find(Boolean);
  if (!run) return;
  shortcutKey = event.key;
  event.preventDefault();
  run();
});

/** Shortcuts for as long as the component is shown: one key, or `g` and then one. */
export function useKeys(bindings: Bindings) {
  const latest = useRef(bindings);
  latest.current = bindings;
  useLayoutEffect(() => {
    active.add(latest);
    return () => void active.delete(latest);
  }, []);
}
