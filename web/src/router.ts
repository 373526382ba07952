import { Store } from "./store";

const readPath = () => location.hash.replace(/\?.*/s, "");
const read = () => readPath().split("/").slice(1).filter(Boolean);
const readParameters = () => location.hash.slice(readPath().length + 1);

/** The parts of the address after `#/`. */
export const route = new Store(read());
/** What follows the `?` after those, such as a search. */
export const parameters = new Store(readParameters());

function readAddress() {
  route.set(read());
  parameters.set(readParameters());
}
addEventListener("hashchange", readAddress);

/** Keeps values in the address, so that Back and a reload restore them. Empty ones are left out. */
export function setParameters(values: Record<string, string>) {
  const text = new URLSearchParams(Object.entries(values).filter(([, value]) => value)).toString();
  parameters.set(text);
  history.replaceState(null, "", text ? `${readPath()}?${text}` : readPath());
}

export function go(path: string) {
  location.hash = path;
}

/** Leaves nothing of the present address in the history. It does nothing if the person is on their way elsewhere. */
export function replace(path: string) {
  // The address changes at once, and its event comes later. Until then, the old screen is still at work.
  if (read().join("/") !== route.value.join("/")) return;
  history.replaceState(null, "", `#${path}`);
  readAddress();
}
