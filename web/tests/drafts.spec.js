import { Buffer } from "node:buffer";
import { execSync } from "node:child_process";
import { button, call, expect, field, inspect, PIXEL, test } from "./support/fixtures.js";

const NEVER = new Promise(() => undefined);
const IMAGE = { name: "pixel.png", mimeType: "image/png", buffer: Buffer.from(PIXEL, "base64") };

const attach = (page, file) => page.locator("[type=file]").setInputFiles(file);
const storage = (page) => page.evaluate("JSON.stringify(localStorage)");
const newSession = async (server) => (await server.api("POST", "/sessions", { cwd: server.project })).id;

async function signOut(page) {
  await button(page, "This device").click();
  await button(page, "Sign out").click();
  await expect(button(page, "Sign in")).toBeVisible();
}

test("text and images outlast another tab and a reload, and an image alone is sent", async ({
  page,
  server,
  model,
  open,
}) => {
  const id = await newSession(server);
  await open(`/sessions/${id}`);
  await field(page, "Message").fill("Look at this");
  await attach(page, [IMAGE, { name: "notes.pdf", mimeType: "application/pdf", buffer: Buffer.from("x") }]);
  await expect(page.getByRole("alert")).toContainText("Not attached: notes.pdf");
  await open(`/sessions/${id}/changes`);
  await expect(page.getByText("No files have changed")).toBeVisible();
  await page.goBack();
  await expect(button(page, "Remove image 1")).toBeVisible();
  await page.reload();
  await expect(field(page, "Message")).toHaveValue("Look at this");
  await expect(button(page, "Remove image 1")).toBeVisible();

  await field(page, "Message").fill("");
  await button(page, "Send").click();
  await expect(page.getByText("Turn 1 completed")).toBeVisible();
  expect(model.heard).toContain(PIXEL);
  await expect(button(page, "Remove image 1")).toBeHidden();
});

test("tabs share a draft's images, and signing out removes it from all of them", async ({ page, server, open }) => {
  const id = await newSession(server);
  await open(`/sessions/${id}`);
  const other = await page.context().newPage();
  await other.goto(page.url());
  await field(other, "Message").fill("Private words");
  await expect(field(page, "Message")).toHaveValue("Private words");
  await attach(page, IMAGE);
  await expect(button(other, "Remove image 1")).toBeVisible();

  // The server has already revoked this device, and the page has not heard of that.
  await page.route("**/sign-out", (route) => route.fulfill({ status: 401, json: {} }));
  await signOut(page);
  expect(await storage(page)).not.toContain("Private words");
  await page.goto((await server.api("POST", "/pairing-codes", { role: "owner" })).link);
  await expect(field(other, "Message")).toHaveValue("");
  await expect(button(other, "Remove image 1")).toBeHidden();
});

test("a new session's task outlasts a reload and a failure, and a lost reply does not double it", async ({
  page,
  server,
  open,
}) => {
  await open("/sessions/new");
  await field(page, "Task").fill("A long task");
  await field(page, "Folder").fill(server.project);
  await field(page, "Mode").selectOption("ask");
  await page.getByLabel("Open a pull request").check();
  await page.reload();
  await expect(field(page, "Task")).toHaveValue("A long task");
  await expect(field(page, "Folder")).toHaveValue(server.project);
  await expect(field(page, "Mode")).toHaveValue("ask");
  await expect(page.getByLabel("Open a pull request")).toBeChecked();
  await page.getByLabel("Work in a git worktree").uncheck();

  await page.route("**/messages", (route) => route.abort(), { times: 1 });
  await button(page, "Start").click();
  await expect(page.getByRole("alert")).toContainText("Your message was not sent");
  await expect(field(page, "Message")).toHaveValue("A long task");
  await inspect(page, "task-not-sent");

  await page.route("**/messages", (route) => route.fetch().then(() => route.abort()), { times: 1 });
  await field(page, "Message").press("Enter");
  await expect(page.getByText("Turn 1 completed")).toBeVisible();
  await expect(page.getByText("The server cannot be reached")).toHaveCount(1);
  await page.reload();
  await field(page, "Message").press("Enter");
  await expect(field(page, "Message")).toHaveValue("");
  expect((await server.api("GET", "/sessions")).items).toMatchObject([{ turns: 1, status: "idle" }]);
  await open("/sessions/new");
  await expect(field(page, "Task")).toHaveValue("");
});

test("a steer and a queued message are told apart, and Take back returns one", async ({
  page,
  server,
  model,
  open,
}) => {
  model.on("Think", NEVER);
  await open(`/sessions/${await server.run("Think")}`);
  await expect.poll(() => model.requests.length).toBe(1);
  await attach(page, IMAGE);
  await expect(button(page, "Remove image 1")).toBeVisible();
  await field(page, "Message").fill("Be quick");
  await button(page, "Steer").click();
  await expect(field(page, "Message")).toHaveValue("");
  await field(page, "Message").fill("Then tidy up");
  await button(page, "Queue").click();
  await expect(page.locator(".unread .badge")).toHaveText(["steer", "queued"]);
  await expect(field(page, "Message")).toHaveValue("");
  await inspect(page, "steer");
  await button(page, "Take back").first().click();
  await expect(page.locator(".unread .badge")).toHaveText(["queued"]);
  await expect(field(page, "Message")).toHaveValue("Be quick");
  await expect(button(page, "Remove image 1")).toBeVisible();
});

test("a session that is deleted elsewhere loses its composer, and shows what was typed", async ({
  page,
  server,
  open,
}) => {
  const id = await newSession(server);
  await open(`/sessions/${id.slice(0, 8)}`);
  await field(page, "Message").fill("Half a thought");
  await server.api("DELETE", `/sessions/${id}`);
  await expect(page.getByText("This session has been deleted")).toBeVisible();
  await expect(field(page, "Message")).toHaveCount(0);
  await expect(field(page, "Your unsent message")).toContainText("Half a thought");
  await inspect(page, "deleted");
  await button(page, "Discard").click();
  expect(await storage(page)).not.toContain("Half a thought");
});

test("a half-filled answer outlasts a reload, but its secret is not stored", async ({ page, server, model, open }) => {
  const fields = [{ name: "region", options: ["eu", "us"] }, { name: "note" }, { name: "token", secret: true }];
  model.on("Deploy", call("ask", { question: "How?", fields }));
  await server.run("Deploy");
  await open("/inbox");
  await field(page, "us").check();
  await field(page, "Note").fill("Slowly");
  await field(page, "Token").fill("hunter2-hunter2");
  expect(await storage(page)).not.toContain("hunter2");
  await page.reload();
  await expect(field(page, "us")).toBeChecked();
  await expect(field(page, "Note")).toHaveValue("Slowly");
  await field(page, "Token").fill("hunter2-hunter2");
  await button(page, "Submit").click();
  await expect(page.getByText("Nothing is waiting for you")).toBeVisible();
  expect(await storage(page)).not.toContain("Slowly");
});

test("a secret is not stored, however its schema marks it", async ({ page, server, model, open }) => {
  model.on("Deploy", call("ask", { question: "How?" }));
  await server.run("Deploy");
  const secret = { writeOnly: true };
  let response_schema;
  await page.route("**/interactions?*", async (route) => {
    const { items } = await server.api("GET", "/interactions?status=pending");
    await route.fulfill({ json: { items: items.map((item) => ({ ...item, response_schema })) } });
  });
  for (response_schema of [
    { properties: { a: { title: "Token", $ref: "#/$defs/secret" } }, $defs: { secret } },
    { properties: { a: { title: "Token", $ref: "#/properties/b" }, b: secret } },
    { properties: { a: { title: "Token" } }, allOf: [{ properties: { a: secret } }] },
    { properties: { a: { ...secret, prefixItems: [{ title: "Token" }] } } },
  ]) {
    await open("/inbox");
    await page.reload();
    await field(page, "Token").fill("hunter2");
    await expect(field(page, "Token")).toHaveAttribute("type", "password");
    expect(await storage(page), JSON.stringify(response_schema)).not.toContain("hunter2");
  }
});

test("saved details leave no draft, even if the tab was left before the reply", async ({ page, server, open }) => {
  const id = await newSession(server);
  await open(`/sessions/${id}/details`);
  await field(page, "Title").fill("Renamed");
  const held = [];
  await page.route(`**/sessions/${id}`, (route) =>
    route.request().method() === "PATCH" ? held.push(route) : route.continue(),
  );
  await button(page, "Save").click();
  await open(`/sessions/${id}`);
  await expect(field(page, "Message")).toBeVisible();
  await expect.poll(() => held.length).toBe(1);
  await held[0].continue();
  await expect(page.getByRole("heading", { name: "Renamed" })).toBeVisible();
  await expect.poll(() => storage(page)).not.toContain("Renamed");
});

test("words for a change outlast a closed dialog, and comments outlast its end", async ({
  page,
  server,
  model,
  open,
}) => {
  server.write("home/.gitconfig", "[user]\nname = Test\nemail = test@example.com\n");
  execSync("git init -q && git commit -qm Begin --allow-empty", { cwd: server.project, env: server.env });
  model.on("Write", call("write", { path: "a.txt", content: "one\n" }));
  const id = await server.run("Write", { worktree: true });
  await open(`/sessions/${id}/review`);
  await button(page, "Ask for more…").click();
  await field(page, "What should the agent do?").fill("Add a test");
  await page.keyboard.press("Escape");
  await expect(page.getByRole("dialog")).toHaveCount(0);
  await button(page, "Ask for more…").click();
  await expect(field(page, "What should the agent do?")).toHaveValue("Add a test");

  const held = [];
  await page.route("**/messages", (route) => held.push(route));
  await button(page, "Send").click();
  await page.keyboard.press("Escape");
  await expect(page.getByRole("dialog")).toHaveCount(0);
  await expect.poll(() => held.length).toBe(1);
  await held[0].abort();
  await expect(page.getByRole("alert")).toContainText("cannot be reached");
  await button(page, "Close this message").click();

  await page.getByRole("button", { name: "Comment on" }).click();
  await page.getByLabel(/^Your comment on/).fill("Why one?");
  await server.idle(id);
  await server.api("POST", `/sessions/${id}/discard`, {});
  await expect(page.getByText("Comments that you did not send")).toBeVisible();
  await expect(page.getByLabel(/^Your comment on/)).toHaveValue("Why one?");
  await inspect(page, "unsent-comments");
  await signOut(page);
  expect(await storage(page)).not.toMatch(/Why one|Add a test/);
});
