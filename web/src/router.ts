import { Store } from "./store";

const read = () => location.hash.split("/").slice(1).filter(Boolean);

/** The parts of the address after `#/`. */
export const route = new Store(read());
addEventListener("hashchange", () => route.set(read()));

export function go(path: string) {
  location.hash = path;
}

/** Leaves nothing of the present address in the history. It does nothing if the person is on their way elsewhere. */
export function replace(path: string) {
  // The address changes at once, and its event comes later. Until then, the old screen is still at work.
  if (read().join("/") !== route.value.join("/")) return;
  history.replaceState(null, "", `#${path}`);
  route.set(read());
}
