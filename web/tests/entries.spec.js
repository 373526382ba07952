import { button, expect, field, inspect, row, test, watchChanges } from "./support/fixtures.js";

const SETTINGS = "home/.drover/config.toml";

async function fill(page, values) {
  for (const [label, value] of Object.entries(values)) await field(page.getByRole("dialog"), label).fill(value);
}

async function submit(page, name) {
  await button(page.getByRole("dialog"), name).click();
  await expect(page.getByRole("dialog")).toBeHidden();
}

const entryOf = async (server, path) => (await server.api("GET", `/settings/${path}`)).entry;
const secretsOf = async (server) => (await server.api("GET", "/secrets")).items.map(({ name }) => name);

test("a channel's address is edited, and a new one of its name starts afresh", async ({
  page,
  server,
  receiver,
  open,
}) => {
  server.write(SETTINGS, `${server.read(SETTINGS)}[notify.broken]\nkind = "owl"\n`);
  await open("/settings/notifications");
  const team = row(page, /^team/);
  async function addAndFail() {
    await button(page, "Add channel").click();
    await field(page, "Kind").selectOption("webhook");
    await fill(page, { Name: "team", Address: `${receiver.url}/private` });
    await submit(page, "Add");
    await expect(team).toContainText(`${receiver.url}/… · every categoryidle`);
    await button(team, "Test").click();
    await expect(team).toContainText("503");
    return (await server.api("GET", "/channels/team/secret")).secret;
  }
  receiver.status = 503;
  const first = await addAndFail();
  await inspect(page, "channels");
  await button(page, "Remove team").click();
  await submit(page, "Remove");
  expect(await addAndFail()).not.toBe(first);

  const changes = watchChanges(page);
  await button(team, "Edit").click();
  await expect(field(page, "Address")).toHaveValue(`${receiver.url}/private`);
  await fill(page, { Address: `${receiver.url}/new` });
  await inspect(page, "channel-form");
  await submit(page, "Save");
  expect(changes.map(({ body }) => body.entry)).toEqual([{ url: `${receiver.url}/new` }]);
  await expect(team).toContainText("idle");

  await expect(row(page, /^broken/)).toContainText("owl");
  await button(page, "Remove broken").click();
  await submit(page, "Remove");
  expect(server.read(SETTINGS)).not.toContain("owl");
});

test("a chat bot is added, changed and removed with its token", async ({ page, server, receiver, open }) => {
  // The form has no field for another address than Telegram's.
  await page.route("**/settings/chat", (route) => {
    const body = route.request().postDataJSON();
    return route.continue(body ? { postData: { ...body, entry: { ...body.entry, base_url: receiver.url } } } : {});
  });
  await open("/settings/notifications");
  await button(page, "Add chat bot").click();
  await fill(page, { Name: "mine", "Bot token": "1:first", "User ids": "@me", Folder: server.project });
  await button(page, "Add").click();
  await expect(page.getByRole("alert")).toContainText("by id");
  expect(await secretsOf(server)).toEqual([]);
  await fill(page, { "User ids": "12, 34" });
  await inspect(page, "bot-form");
  await submit(page, "Add");
  await expect(row(page, "mine")).toContainText(`Telegram · ${server.project} · 2 users`);
  await inspect(page, "bots");

  await button(page, "Edit").click();
  await fill(page, { "Bot token": "1:second" });
  await field(page, "Mode").selectOption("plan");
  await submit(page, "Save");
  await expect.poll(() => receiver.paths).toContain("/bot1:second/getMe");
  expect(await entryOf(server, "chat/mine")).toMatchObject({ users: ["12", "34"], mode: "plan" });
  await button(page, "Remove mine").click();
  await submit(page, "Remove");
  expect(await secretsOf(server)).toEqual([]);
});

test("a forge and its watch are added, changed and removed", async ({ page, server, receiver, open }) => {
  await open("/settings/forges");
  await button(page, "Add forge").click();
  await field(page, "Kind").selectOption("gitea");
  await fill(page, { Name: "work", Address: receiver.url, "Access token": "not-a-real-token" });
  await inspect(page, "forge-form");
  await submit(page, "Add");
  await button(page, "Watch issues").click();
  await fill(page, { Repository: "owner/app", Folder: server.project });
  await submit(page, "Add");

  await button(row(page, /^owner\/app/), "Edit").click();
  const watch = { repository: "owner/app", label: "drover", cwd: server.project, budget_usd: 3 };
  await server.api("PATCH", "/settings/forges/work", { entry: { watch: [watch] } });
  await fill(page, { Check: "make test" });
  await inspect(page, "watch-form");
  await submit(page, "Save");
  expect((await entryOf(server, "forges/work")).watch).toEqual([{ ...watch, verify: "make test" }]);
  await inspect(page, "forges");

  // The scheme is a part of what makes a server.
  const elsewhere = receiver.url.replace("http", "https");
  await button(row(page, /^work/), "Edit").click();
  await fill(page, { Address: elsewhere });
  await button(page, "Save").click();
  await field(page, "Send the existing credentials to this server").check();
  await inspect(page, "forge-move");
  expect((await entryOf(server, "forges/work")).url).toBe(receiver.url);
  await submit(page, "Save");
  expect((await entryOf(server, "forges/work")).url).toBe(elsewhere);
  for (const name of ["owner/app", "work"]) {
    await button(page, `Remove ${name}`).click();
    await submit(page, "Remove");
  }
  expect([server.read(SETTINGS).includes("forges"), await secretsOf(server)]).toEqual([false, []]);
});

test("an MCP server is edited without showing or losing its variables, and turned off", async ({
  page,
  server,
  open,
}) => {
  const files = { command: `${server.root}/missing`, env: { KEY: "private", OLD: "1" } };
  await server.api("PATCH", "/settings", { mcp: { files } });
  await open("/settings/mcp");
  await button(page, "Edit").click();
  await expect(field(page, "Environment variables")).toHaveValue(/KEY=\(hidden\)/);
  await fill(page, { Arguments: "--quiet", "Environment variables": "KEY=(hidden)\nNEW=${TOKEN}" });
  await field(page, "Give agents its tools").uncheck();
  await inspect(page, "mcp-form");
  await submit(page, "Save");
  await expect(row(page, "files").locator(".status")).toHaveText("off");
  const env = { KEY: "(hidden)", NEW: "${TOKEN}" };
  expect(await entryOf(server, "mcp/files")).toEqual({ ...files, args: ["--quiet"], env, enabled: false });
  expect(server.read(SETTINGS)).toContain("private");
});

test("an MCP server that is slow to start becomes ready with no reload", async ({ page, server, guarded, open }) => {
  let start;
  const started = new Promise((resolve) => (start = resolve));
  const answer = guarded.answer.bind(guarded);
  guarded.answer = (...exchange) => started.then(() => answer(...exchange));
  const slow = { url: `${guarded.url}/mcp`, headers: { Authorization: "Bearer let-in" } };
  await server.api("PATCH", "/settings", { mcp: { slow } });
  await open("/inbox");
  const listed = page.waitForResponse("**/api/v1/mcp", { timeout: 60_000 });
  await open("/settings/mcp");
  await expect(row(page, "slow")).toContainText("starting");
  expect((await (await listed).json()).items).toMatchObject([{ status: "starting" }]);
  start();
  await expect(row(page, "slow")).toContainText("1 toolready");
  await inspect(page, "mcp");
});

test("a key, a rule and an environment are edited, and keep what was changed elsewhere", async ({
  page,
  server,
  open,
}) => {
  await server.api("POST", "/keys", { name: "editor", budget: { usd: 5 } });
  await open("/settings/keys");
  await button(page, "Edit").click();
  await server.api("PATCH", "/keys/editor", { budget: { usd: 5, tokens: 900 } });
  await fill(page, { Models: "main/*", "Budget, in dollars": "" });
  await inspect(page, "key-form");
  await submit(page, "Save");
  await expect(row(page, "editor")).toContainText("main/* · 0 calls · $0.00 · at most 900 tokens");

  const rules = ["make", "git push"].map((pattern) => ({ verdict: "allow", subject: "command", pattern }));
  const setRules = async (rules) => server.api("PUT", "/policy", { ...(await server.api("GET", "/policy")), rules });
  await setRules([rules[0]]);
  await open("/settings/rules");
  await button(page, "Edit").click();
  await setRules(rules);
  await field(page, "Verdict").selectOption("deny");
  await inspect(page, "rule-form");
  await submit(page, "Save");
  expect((await server.api("GET", "/policy")).rules).toEqual([{ ...rules[0], verdict: "deny" }, rules[1]]);

  await open("/environments");
  await button(page, "Add environment").click();
  await field(page, "Reached by").selectOption("command");
  await fill(page, { Name: "box", Command: "false" });
  await submit(page, "Add");
  await button(row(page, /^box/), "Edit").click();
  await fill(page, { Command: "false\n--now" });
  await inspect(page, "environment-form");
  await submit(page, "Save");
  expect(await entryOf(server, "environments/box")).toEqual({ command: ["false", "--now"] });
});
