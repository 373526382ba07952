// A session's unsent message. It stays in its draft until the server has accepted it.

import { postOnce, remove, request } from "../api/client";
import type { Schemas } from "../api/types";
import { messageOf } from "../format";
import { Store, useStore } from "../store";
import { readDraft, useDraft, writeDraft } from "../ui/drafts";
import { imagesOf, saveImages } from "./draftImages";

const draftOf = (session: string) => `message.${session}`;
const textOf = (session: string) => readDraft(draftOf(session)).text ?? "";

/** Why each session's message was last not sent, or a file not attached. */
const errors = new Store<Partial<Record<string, string>>>({});
export const setError = (session: string, error?: string) => errors.set({ ...errors.value, [session]: error });

export function useUnsent(session: string) {
  const { text = "" } = useDraft(draftOf(session));
  const images = useStore(imagesOf(session));
  const error = useStore(errors)[session];
  return { text, images, error, isEmpty: !text.trim() && images.length === 0 };
}

/** This also drops the draft's `key`, since a changed message is another request. */
export const setText = (session: string, text: string) => writeDraft(draftOf(session), text ? { text } : {});

export function setImages(session: string, images: string[]) {
  setText(session, textOf(session));
  return saveImages(session, images);
}

export function forgetUnsent(session: string) {
  setText(session, "");
  return saveImages(session, []);
}

function readAsDataUrl(file: Blob) {
  return new Promise<string>((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result as string);
    reader.onerror = () => reject(new Error("The image could not be read. Attach it again."));
    reader.readAsDataURL(file);
  });
}

export async function addImages(session: string, files: Blob[]) {
  const added = await Promise.all(files.map(readAsDataUrl));
  await setImages(session, [...imagesOf(session).value, ...added]);
}

/** The latest call of `sendUnsent` for each session. */
const sends = new Map<string, Promise<void>>();

/** Sends the draft, or notes why that has failed. It waits for any earlier call, so a double press sends one message. */
export function sendUnsent(session: string, queue = false) {
  const sending = (sends.get(session) ?? Promise.resolve()).then(() => {
    setError(session, undefined);
    return send(session, queue).catch((cause: unknown) =>
      setError(session, `Your message was not sent. ${messageOf(cause)}`),
    );
  });
  sends.set(session, sending);
  return sending;
}

/** What is typed or attached while the request is under way stays for the next message. */
async function send(session: string, queue: boolean) {
  const draft = readDraft(draftOf(session));
  const { text = "" } = draft;
  const images = imagesOf(session).value;
  if (!text.trim() && images.length === 0) return;
  // A message whose reply was lost may have arrived. With the same key, sending it again does not double it.
  const key = draft.key ?? crypto.getRandomValues(new Uint32Array(4)).join("-");
  writeDraft(draftOf(session), { text, key });
  const body = { text, queue, images: images.map((url) => ({ data: url.split(",")[1] })) };
  await postOnce(`/sessions/${session}/messages`, body, `${key}-${queue}`);

  const typed = textOf(session);
  setText(session, typed.startsWith(text) ? typed.slice(text.length) : typed);
  if (images.length > 0)
    await saveImages(
      session,
      imagesOf(session).value.filter((url) => !images.includes(url)),
    );
}

/** Withdraws a message that the agent has not read yet, and puts it back in the draft. */
export async function takeBack(session: string, { id, text, expansion, attachments = [] }: Schemas["Message"]) {
  const download = async ({ blob }: Schemas["Attachment"]) =>
    (await request(`/sessions/${session}/blobs/${blob}`)).blob();
  const images = await Promise.all(attachments.map(download));
  await remove(`/sessions/${session}/messages/${id}`);
  setText(session, [expansion?.command?.typed ?? text, textOf(session)].filter(Boolean).join("\n"));
  await addImages(session, images);
}
