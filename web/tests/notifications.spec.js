/* global document, Event, navigator, NotificationEvent, self, window */
import { button, call, expect, expectAccessible, field, PHONE, row, test } from "./support/fixtures.js";
import { playPushService } from "./support/push.js";

const waiting = async (server) => (await server.api("GET", "/interactions?status=pending")).items;

test("a viewer switches push on, chooses what and when, and switches it off", async ({
  page,
  server,
  receiver,
  open,
}) => {
  const channels = async () => (await server.api("GET", "/channels")).items;
  await playPushService(page, server, `${receiver.url}/first`);
  await page.setViewportSize(PHONE);
  await open("/inbox", "viewer");
  await button(page, "This device").click();
  await button(page, "Switch on").click();
  await button(page, "Send a test").click();
  await expect(page.getByText("The test was sent.")).toBeVisible();
  await field(page, "A turn finishes").uncheck();
  await field(page, "Quiet from").fill("22:00");
  await button(page, "Save").click();
  await expect(page.getByRole("alert")).toContainText("both a start and an end");
  await field(page, "Until").fill("07:00");
  await button(page, "Save").click();
  await expect(page.getByText("Saved.")).toBeVisible();
  await expectAccessible(page);
  const [{ preferences }] = await channels();
  expect(preferences).toMatchObject({ muted: ["finished"], quiet: { from: "22:00", until: "07:00" } });

  await playPushService(page, server, `${receiver.url}/replaced`);
  const renewed = page.waitForResponse((response) => response.request().method() === "PUT");
  await page.reload();
  await renewed;
  await button(page, "This device").click();
  await expect(field(page, "A turn finishes")).not.toBeChecked();
  receiver.status = 500;
  await button(page, "Send a test").click();
  await expect(page.getByRole("alert")).toContainText("500");
  expect(receiver.paths).toEqual(["/first", "/replaced"]);

  await button(page, "Switch off").click();
  await expect(button(page, "Switch on")).toBeVisible();
  expect(await channels()).toEqual([]);
});

test("a browser that cannot be pushed to says why", async ({ page, open }) => {
  await page.addInitScript(() => delete window.PushManager);
  await open("/inbox");
  await button(page, "This device").click();
  await expect(page.getByText("This browser has no Web Push")).toBeVisible();
  await page.addInitScript(() => Object.defineProperty(window, "isSecureContext", { value: false }));
  await page.reload();
  await button(page, "This device").click();
  await expect(page.getByText("Notifications need HTTPS")).toBeVisible();
  await expect(button(page, "Switch on")).toHaveCount(0);
});

/** In the service worker. A notification can be lost if they are listed while it is being shown, so tests wait for that. */
function watchShowing() {
  const { registration } = self;
  const show = Object.getPrototypeOf(registration).showNotification.bind(registration);
  self.hasShown = new Promise((done) => (registration.showNotification = (...given) => show(...given).then(done)));
}

/** In the service worker. Only a real click may focus or open a window, so this gives what it would have opened. */
async function clickNotification() {
  const [notification] = await self.registration.getNotifications();
  self.clients.openWindow = async (url) => url;
  self.WindowClient.prototype.focus = async () => "focused";
  const click = new NotificationEvent("notificationclick", { notification });
  return new Promise((waitUntil) => self.dispatchEvent(Object.assign(click, { waitUntil })));
}

test("a push is shown, and leads to its page at the app's own address", async ({ page, context, server, open }) => {
  await context.grantPermissions(["notifications"]);
  await open("/inbox");
  const devtools = await context.newCDPSession(page);
  const registered = new Promise((found) =>
    devtools.on("ServiceWorker.workerRegistrationUpdated", ({ registrations: [one] }) => one && found(one)),
  );
  await devtools.send("ServiceWorker.enable");
  const [worker, { registrationId }] = await Promise.all([
    context.waitForEvent("serviceworker"),
    registered,
    page.evaluate(() => navigator.serviceWorker.register("/sw.js").then(() => navigator.serviceWorker.ready)),
  ]);
  const shown = () =>
    worker.evaluate(async () => (await self.registration.getNotifications()).map(({ title, body }) => [title, body]));
  await expect.poll(() => worker.evaluate(() => self.serviceWorker.state)).toBe("activated");
  async function push(data) {
    await worker.evaluate(watchShowing);
    await devtools.send("ServiceWorker.deliverPushMessage", { origin: server.url, registrationId, data });
    await worker.evaluate(() => self.hasShown);
  }

  await push(JSON.stringify({ title: "Spent", body: "<b>All</b>", url: "https://drover.example/#/usage", tag: "1" }));
  await expect.poll(shown).toEqual([["Spent", "<b>All</b>"]]);
  expect(await worker.evaluate(clickNotification)).toBe("focused");
  await expect(page).toHaveURL(`${server.url}/#/usage`);
  await expect.poll(shown).toEqual([]);

  await push("not JSON");
  await expect.poll(shown).toEqual([["Drover", ""]]);
  await page.goto(`${server.url}/healthz`);
  expect(await worker.evaluate(clickNotification)).toBe("/#/inbox");
});

test("settings show each channel, and what became of its deliveries", async ({ page, server, receiver, open }) => {
  const chat = { kind: "telegram", token_secret: "unset", base_url: receiver.url, cwd: server.project };
  await server.api("PATCH", "/settings", { chat: { bot: chat }, notifications: { burst_seconds: 0 } });
  await open("/settings/notifications");
  await expect(row(page, "Telegram")).toContainText("failed");
  await button(page, "Add channel").click();
  await field(page, "Name").fill("team");
  await field(page, "Kind").selectOption("webhook");
  await field(page, "Address").fill(receiver.url);
  await button(page, "Add").click();
  await button(page, "Test").click();
  await expect(row(page, "A test from Drover")).toContainText("sent");

  await button(page, "Preferences").click();
  await field(page, "A turn fails").uncheck();
  await button(page, "Save").click();
  await expect(row(page, `webhook · ${receiver.url} · 6 of 7 categories`)).toContainText("ready");
  await button(page, "Secret").click();
  await expect(page.getByRole("dialog")).toContainText("whsec_");
  await page.keyboard.press("Escape");

  receiver.status = 503;
  const id = await server.run("Tidy up");
  await expect(row(page, "Tidy up")).toContainText(/the next .*503.*pending/);
  await row(page, "Tidy up").getByRole("link").click();
  await expect(page).toHaveURL(`${server.url}/#/sessions/${id}`);
});

test("a link outlasts signing in, and says when it has been answered", async ({ page, server, model }) => {
  model.on("Note", call("write", { path: "note.txt", content: "hello\n" }));
  await server.run("Note", { mode: "ask" });
  await server.run("Note", { mode: "ask" });
  await expect.poll(() => waiting(server)).toHaveLength(2);
  const [first, second] = await waiting(server);
  await page.setViewportSize(PHONE);
  await page.goto(`${server.url}/#/inbox/${second.id}`);
  await field(page, "Pairing code").fill((await server.api("POST", "/pairing-codes", { role: "approver" })).code);
  await button(page, "Sign in").click();
  await expect(button(page, "Allow")).toBeVisible();

  await server.api("POST", `/interactions/${second.id}/resolution`, { decision: "deny" });
  await expect(page.getByText("Already answered: it was denied.")).toBeVisible();
  await page.goto(`${server.url}/#/inbox/${first.id}`);
  await button(page, "Allow").click();
  await expect(page.getByText("Nothing is waiting for you")).toBeVisible();
  await page.goto(`${server.url}/#/inbox/${first.id}`);
  await expect(page.getByText("Already answered: it was allowed.")).toBeVisible();
  await page.goto(`${server.url}/#/environments`);
  await expect(page.getByText("This page is for owners")).toBeVisible();
});

test("a hidden tab does not count as watching, and catches up when shown", async ({
  page,
  server,
  model,
  receiver,
  open,
}) => {
  const setHidden = (value) =>
    page.evaluate((value) => {
      Object.defineProperty(document, "hidden", { value, configurable: true });
      document.dispatchEvent(new Event("visibilitychange"));
    }, value);
  const notify = { phone: { kind: "ntfy", url: `${receiver.url}/topic` } };
  await server.api("PATCH", "/settings", { notify, notifications: { burst_seconds: 0 } });
  model.on("One", "First.");
  model.on("Two", "Second.");
  const { id } = await server.api("POST", "/sessions", { cwd: server.project, title: "Count" });
  await open(`/sessions/${id}`);
  await expect(page.getByText("No messages yet")).toBeVisible();
  await server.api("POST", `/sessions/${id}/messages`, { text: "One" });
  await expect(page.getByText("Turn 1 completed")).toBeVisible();

  await setHidden(true);
  // Until the server has seen the stream close.
  const answers = ["First."];
  await expect(async () => {
    await server.api("POST", `/sessions/${id}/messages`, { text: "Two" });
    await server.idle(id);
    answers.push("Second.");
    expect(receiver.paths).not.toEqual([]);
  }).toPass({ timeout: 30_000 });
  await expect(page.locator(".prose")).toHaveText(["First."]);
  await setHidden(false);
  await expect(page.locator(".prose")).toHaveText(answers);
});
