import { get, remove, send } from "../api/client";
import type { Schemas } from "../api/types";
import { messageOf } from "../format";
import { go } from "../router";

const isSupported = "serviceWorker" in navigator && "PushManager" in window && "Notification" in window;

// The service worker says where a clicked notification leads.
if (isSupported) navigator.serviceWorker.onmessage = ({ data }: MessageEvent<string>) => go(data);

/** Why this browser cannot be pushed to, and what to do about it. */
export function obstacle() {
  if (!isSecureContext) return "Notifications need HTTPS, and this page came over plain HTTP.";
  if (!isSupported)
    return "This browser has no Web Push. On an iPhone or iPad, add Drover to the Home Screen and open it from there.";
  if (Notification.permission === "denied")
    return "This browser blocks Drover's notifications. Allow them in its settings for this site.";
}

export const isAllowed = () => isSupported && Notification.permission === "granted";

export async function switchOn() {
  // First, since Safari asks only during a click.
  if ((await Notification.requestPermission()) !== "granted") throw new Error("Notifications were not allowed.");
  // One that is left over may be dead, or tied to another server's key.
  await unsubscribe();
  await subscribe();
}

export async function switchOff() {
  await remove("/push");
  await unsubscribe();
}

/** After signing out: stops pushes that are on their way, and closes the notifications, which may show commands. */
export async function forgetPush() {
  if (!isSupported) return;
  await unsubscribe();
  const registration = await navigator.serviceWorker.getRegistration();
  for (const notification of (await registration?.getNotifications()) ?? []) notification.close();
}

/** A browser may replace its subscription at any time, so the server is told again at each start. */
export async function renew() {
  if (!isAllowed()) return;
  await get("/channels/me");
  await subscribe();
}

async function subscribe() {
  const { public_key } = await get<Schemas["ServerPushKey"]>("/push");
  await navigator.serviceWorker.register("/sw.js");
  const { pushManager } = await navigator.serviceWorker.ready;
  const subscription = await pushManager
    .subscribe({ userVisibleOnly: true, applicationServerKey: public_key })
    .catch((error: unknown) => {
      throw new Error(`This browser could not subscribe with its push service: ${messageOf(error)}`);
    });
  await send("PUT", "/push", subscription);
}

async function unsubscribe() {
  const registration = await navigator.serviceWorker.getRegistration();
  await (await registration?.pushManager.getSubscription())?.unsubscribe();
}
