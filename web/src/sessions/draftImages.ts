// The images of unsent messages, as data addresses. They are in IndexedDB, since one can exceed all of localStorage.

import { Store } from "../store";
import { MAX_DRAFT_AGE_MS } from "../ui/drafts";
import { warn } from "../ui/messages";

const TABLE = "images";

type Row = { at: number; images: string[] };

function resultOf<T>(request: IDBRequest<T>) {
  return new Promise<T>((resolve, reject) => {
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(request.error ?? new Error("IndexedDB failed."));
  });
}

let database: Promise<IDBDatabase> | undefined;

async function open() {
  const request = indexedDB.open("drover.drafts");
  request.onupgradeneeded = () => request.result.createObjectStore(TABLE).createIndex("at", "at");
  const opened = await resultOf(request);
  const rows = opened.transaction(TABLE, "readwrite").objectStore(TABLE);
  const old = await resultOf(rows.index("at").getAllKeys(IDBKeyRange.upperBound(Date.now() - MAX_DRAFT_AGE_MS)));
  for (const session of old) rows.delete(session);
  return opened;
}

async function withTable<T>(act: (rows: IDBObjectStore) => IDBRequest<T>) {
  database ??= open();
  const transaction = (await database).transaction(TABLE, "readwrite");
  const request = act(transaction.objectStore(TABLE));
  await new Promise((resolve, reject) => {
    transaction.oncomplete = resolve;
    transaction.onabort = reject;
  });
  return request.result;
}

const stores = new Map<string, Store<string[]>>();

/** New images for one session's draft or, with no `session`, for all of them. */
type Update = { session?: string; images: string[] };

function apply({ session, images }: Update) {
  for (const [id, store] of stores) if (!session || id === session) store.set(images);
}

/** IndexedDB has no event for a change, so each tab tells the others. */
const otherTabs = new BroadcastChannel("drover.drafts");
otherTabs.onmessage = ({ data }: MessageEvent<Update>) => apply(data);

function applyInAllTabs(update: Update) {
  apply(update);
  otherTabs.postMessage(update);
}

/** A session's unsent images. The stored ones arrive a moment after the first call. */
export function imagesOf(session: string) {
  const known = stores.get(session);
  if (known) return known;
  const store = new Store<string[]>([]);
  stores.set(session, store);
  withTable((rows) => rows.get(session) as IDBRequest<Row | undefined>).then(
    (row) => row && store.set([...row.images, ...store.value]),
    // A browser that has no such storage has stored nothing.
    () => undefined,
  );
  return store;
}

export async function saveImages(session: string, images: string[]) {
  applyInAllTabs({ session, images });
  try {
    if (images.length === 0) await withTable((rows) => rows.delete(session));
    else await withTable((rows) => rows.put({ at: Date.now(), images } satisfies Row, session));
  } catch {
    if (images.length > 0) warn("This browser cannot store the images. Send them before you reload or close the page.");
  }
}

export async function forgetImages() {
  applyInAllTabs({ images: [] });
  await withTable((rows) => rows.clear()).catch(() => undefined);
}
