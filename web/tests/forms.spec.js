// A form sends only what was changed, and adding never replaces.

import { button, expect, field, snapshot, test, watchChanges } from "./support/fixtures.js";

const SETTINGS = "home/.drover/config.toml";

test("Details sends only what was changed, and shows what is changed elsewhere", async ({ page, server, open }) => {
  const { id } = await server.api("POST", "/sessions", { cwd: server.project, mode: "auto" });
  await open(`/sessions/${id}/details`);
  const changes = watchChanges(page);
  await field(page, "Mode").selectOption("full");
  await button(page, "Save").click();
  await expect(page.locator(".facts")).toContainText("full");

  await field(page, "Title").fill("Renamed");
  await server.api("PATCH", `/sessions/${id}`, { mode: "ask" });
  await expect(field(page, "Mode")).toHaveValue("ask");
  await button(page, "Save").click();
  await expect(page.getByRole("heading", { name: "Renamed" })).toBeVisible();
  expect(changes.map(({ body }) => body)).toEqual([{ mode: "full" }, { title: "Renamed" }]);
  await snapshot(page, "details");
});

test("a channel's preferences keep what was changed elsewhere", async ({ page, server, receiver, open }) => {
  await server.api("PATCH", "/settings", { notify: { team: { kind: "webhook", url: receiver.url } } });
  await open("/settings/notifications");
  await button(page, "Preferences").click();
  const changes = watchChanges(page);
  await field(page, "A turn fails").uncheck();
  const quiet = { from: "22:00", until: "07:00", timezone: "Europe/Paris" };
  await server.api("PUT", "/channels/team/preferences", { muted: ["finished"], quiet });
  await button(page, "Save").click();
  await expect(page.getByRole("dialog")).toBeHidden();
  expect(changes.map(({ body }) => body)).toEqual([{ mute: ["failed"], unmute: [] }]);
  expect((await server.api("GET", "/channels/team")).preferences).toEqual({ muted: ["finished", "failed"], quiet });
});

test("no form adds under a name in use, and a refusal changes nothing", async ({ page, server, receiver, open }) => {
  const address = `${receiver.url}/new`;
  await server.api("PUT", "/secrets/main-key", { value: "the-first-key" });
  await server.api("PATCH", "/settings", {
    providers: { main: { api_key_secret: "main-key" } },
    notify: { main: { kind: "desktop" } },
    mcp: { main: { command: `${server.root}/missing` } },
    environments: { main: { command: ["false"] } },
  });
  const state = async () => [server.read(SETTINGS), await server.api("GET", "/secrets")];
  const before = await state();
  const wss = address.replace("http", "wss");
  const forms = [
    ["/settings", "Add provider", "Connect", { Name: "main", Address: address, "API key": "another" }, "already"],
    [
      "/settings",
      "Add provider",
      "Connect",
      { Name: "a b", Address: address, "API key": "another" },
      "provider's name",
    ],
    ["/settings/notifications", "Add channel", "Add", { Name: "main", Address: address }, "already"],
    ["/settings/mcp", "Add server", "Add", { Name: "main", "Program or address": address }, "already"],
    ["/settings/secrets", "Add secret", "Save", { Name: "main-key", Value: "another" }, "already"],
    ["/environments", "Add environment", "Add", { Name: "main", Address: wss, Token: "another" }, "already"],
  ];
  for (const [index, [path, opener, submit, values, refusal]] of forms.entries()) {
    await open(path);
    await button(page, opener).click();
    const dialog = page.getByRole("dialog");
    for (const [label, value] of Object.entries(values)) await field(dialog, label).fill(value);
    await button(dialog, submit).click();
    await expect(dialog.getByRole("alert")).toContainText(refusal);
    if (index === 0) await snapshot(page, "provider-refused");
    await page.keyboard.press("Escape");
    expect(await state()).toEqual(before);
  }
  expect(receiver.paths).toEqual([]);
});

test.describe("with no provider", () => {
  test.use({ hasProvider: false });

  test("set-up can go back to mend an address", async ({ page, server, model, receiver, open }) => {
    receiver.status = 404;
    await open("/inbox");
    await field(page, "Provider").selectOption("custom");
    await field(page, "Address").fill(receiver.url);
    await field(page, "API key").fill("a-wrong-key");
    await button(page, "Connect").click();
    await button(page, "Back").click();
    await field(page, "Address").fill(model.url);
    await field(page, "API key").fill("the-right-key");
    await button(page, "Connect").click();
    await expect(field(page, "Model")).toHaveValue("custom/scripted");
    expect((await server.api("GET", "/secrets")).items).toMatchObject([{ name: "custom-key", used_by: ["custom"] }]);
  });
});
