import { Store, useStore } from "../store";
import { warn } from "../ui/Action";
import { parseComments, type Comment, type Place } from "./comments";

const PREFIX = "drover.comments.";

/** The unsent comments of each change that this tab has shown, by their key in the browser's storage. */
const stores = new Map<string, Store<Comment[]>>();
addEventListener("storage", ({ key, newValue }) => stores.get(key ?? "")?.set(parseComments(newValue)));

function storeOf(key: string) {
  const store = stores.get(key) ?? new Store(parseComments(localStorage.getItem(key)));
  stores.set(key, store);
  return store;
}

/** A change's unsent comments. Each key press is stored, so that a reload loses nothing, and all tabs share them. */
export function useComments(session: string) {
  const key = PREFIX + session;
  const store = storeOf(key);

  function save(comments: Comment[]) {
    store.set(comments);
    try {
      if (comments.length === 0) localStorage.removeItem(key);
      else localStorage.setItem(key, JSON.stringify(comments));
    } catch {
      warn("This browser's storage is full. Send your comments before you leave the page.");
    }
  }

  return {
    comments: useStore(store),
    /** Begins an empty comment, and gives its id. */
    add(place: Place) {
      const id = crypto.getRandomValues(new Uint32Array(2)).join("-");
      save([...store.value, { ...place, id, text: "" }]);
      return id;
    },
    update: (id: string, change: Partial<Comment>) =>
      save(store.value.map((comment) => (comment.id === id ? { ...comment, ...change } : comment))),
    remove: (gone: Comment[]) => save(store.value.filter(({ id }) => !gone.some((other) => other.id === id))),
  };
}
