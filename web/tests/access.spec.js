import { button, call, expect, expectAccessible, field, inspect, PHONE, row, test } from "./support/fixtures.js";
import { playPushService } from "./support/push.js";

test("a phone pairs by six digits, approves, and is signed out when revoked", async ({
  page,
  browser,
  server,
  model,
  open,
}) => {
  model.on("Add a note", call("write", { path: "note.txt", content: "hello\n" }));
  await server.run("Add a note", { mode: "ask" });
  await open("/settings/devices");
  await button(page, "Pair a device").click();
  await button(page, "Show a code").click();
  const code = await field(page, "Pairing code").textContent();

  const phone = await browser.newPage({ viewport: PHONE, isMobile: true, hasTouch: true });
  await phone.goto(server.url);
  await field(phone, "Name of this device").fill("My phone");
  await field(phone, "Pairing code").fill(code === "000000" ? "111111" : "000000");
  await button(phone, "Sign in").tap();
  await expect(phone.getByRole("alert")).toBeVisible();
  await expectAccessible(phone);
  await field(phone, "Pairing code").fill(code);
  await button(phone, "Sign in").tap();

  await expect(button(phone, "Allow")).toBeVisible();
  await expectAccessible(phone);
  await button(phone, "Allow").tap();
  await expect(phone.getByText("Nothing is waiting for you")).toBeVisible();
  await expect(() => expect(server.read("shop/note.txt")).toBe("hello\n")).toPass();
  await expect(phone.getByRole("link", { name: "Settings" })).toHaveCount(0);

  await expect(page.getByRole("dialog")).toContainText("My phone is now paired");
  await expect(field(page, "Pairing code")).toHaveCount(0);
  await inspect(page, "paired");
  await button(page, "Done").click();
  await button(row(page, "My phone"), "Edit").click();
  await field(page, "Role").selectOption("viewer");
  await inspect(page, "device-form");
  await button(page, "Save").click();
  await expect(row(page, "My phone")).toContainText("viewer");
  await inspect(page, "devices");
  await button(page, "Revoke My phone").click();
  await button(page, "Revoke").click();
  await expect(phone.getByRole("heading", { name: "Sign in to Drover" })).toBeVisible();
  await phone.close();
});

test("a link works once and leaves the address, and a password signs in again", async ({ page, server }) => {
  const { link } = await server.api("POST", "/pairing-codes", { role: "owner" });
  await server.api("PUT", "/password", { password: "correct horse" });
  await page.goto(link);
  await button(page, "This device").click();
  await expect(page).toHaveURL(`${server.url}/#/inbox`);
  await button(page, "Sign out").click();
  await expect(button(page, "Sign in")).toBeVisible();

  await page.goto(link);
  await expect(page.getByRole("alert")).toContainText("That link did not work");
  await button(page, "Use the password").click();
  await field(page, "Password").fill("correct horse");
  await button(page, "Sign in").click();
  await expect(page.getByText("Nothing is waiting for you")).toBeVisible();
});

test("signing in again ends the earlier device, and signing out ends the pushes", async ({
  page,
  context,
  server,
  receiver,
  open,
}) => {
  const list = async (path) => (await server.api("GET", path)).items;
  await playPushService(page, server, receiver.url);
  await open("/inbox");
  await button(page, "This device").click();
  await button(page, "Switch on").click();
  await expect(button(page, "Switch off")).toBeVisible();
  const [first] = await list("/devices");

  const otherTab = await context.newPage();
  await otherTab.goto((await server.api("POST", "/pairing-codes", { role: "approver" })).link);
  await expect(otherTab.getByText("Nothing is waiting for you")).toBeVisible();
  const devices = await list("/devices");
  expect(devices).toMatchObject([{ role: "approver" }]);
  expect(devices[0].id).not.toBe(first.id);
  expect(await list("/channels")).toMatchObject([{ name: `device:${devices[0].id}` }]);

  await expect(page.getByRole("link", { name: "Settings" })).toHaveCount(0);
  await button(page, "This device").click();
  await button(page, "Sign out").click();
  await expect(button(otherTab, "Sign in")).toBeVisible();
  expect([await list("/devices"), await list("/channels")]).toEqual([[], []]);
});

test("a viewer sees what waits, and has no controls", async ({ page, server, model, open }) => {
  model.on("Add a note", call("write", { path: "note.txt", content: "hello\n" }));
  await open(`/sessions/${await server.run("Add a note", { mode: "ask" })}`, "viewer");
  await expect(page.getByText("This device can only watch.")).toBeVisible();
  await expect(page.getByRole("main").getByRole("button")).toHaveCount(0);
});

test("an owner ends the wait after wrong codes, and a cancelled code leaves the screen", async ({
  page,
  server,
  open,
}) => {
  const { code } = await server.api("POST", "/pairing-codes", {});
  const { device } = await server.api("POST", "/pair", { code, name: "Lost" });
  await open("/settings/devices");
  for (let tries = 0; tries < 6; tries++) {
    const body = JSON.stringify({ code: "wrong", name: "Guesser" });
    const headers = { "Content-Type": "application/json" };
    expect((await fetch(`${server.url}/api/v1/pair`, { method: "POST", headers, body })).status).toBe(
      tries < 5 ? 401 : 429,
    );
  }
  await button(page, "End the wait").click();
  await expect(page.getByText("can be tried again")).toBeVisible();
  await button(page, "Pair a device").click();
  await button(page, "Show a code").click();
  await expect(field(page, "Pairing code")).toBeVisible();
  // Revoking a device cancels all unused codes.
  await server.api("DELETE", `/devices/${device.id}`);
  await expect(button(page, "Show a new code")).toBeVisible();
  await inspect(page, "code-cancelled");
  await button(page, "Show a new code").click();
  await server.api("POST", "/pair", { code: await field(page, "Pairing code").textContent(), name: "Found" });
  await expect(page.getByRole("dialog")).toContainText("Found is now paired");
});

test("wrong codes bring a wait, and the page says how long", async ({ page, server }) => {
  await page.goto(server.url);
  await field(page, "Pairing code").fill("000000");
  await expect(async () => {
    await Promise.all([page.waitForResponse("**/sign-in"), button(page, "Sign in").click()]);
    expect(await page.getByRole("alert").textContent()).toMatch(/Try again in \d+ second/);
  }).toPass({ intervals: [0], timeout: 60_000 });
});

test("rotating a device's token ends the old one, and shows the new", async ({ page, server, open }) => {
  const { code } = await server.api("POST", "/pairing-codes", { role: "viewer" });
  const { token } = await server.api("POST", "/pair", { code, name: "Script" });
  const status = async (token) =>
    (await fetch(`${server.url}/api/v1/me`, { headers: { Authorization: `Bearer ${token}` } })).status;
  await open("/settings/devices");
  await button(row(page, "Script"), "Rotate").click();
  await button(page.getByRole("dialog"), "Rotate").click();
  expect(await status(await page.locator("dialog pre").textContent())).toBe(200);
  expect(await status(token)).toBe(401);
});

test("Chromium would install it", async ({ page, context, server }) => {
  await page.goto(server.url);
  const devtools = await context.newCDPSession(page);
  const { installabilityErrors } = await devtools.send("Page.getInstallabilityErrors");
  expect(installabilityErrors.filter(({ errorId }) => errorId !== "in-incognito")).toEqual([]);
});
