import { execSync } from "node:child_process";
import { projectsOf } from "../src/sessions/overview.ts";
import { button, call, expect, field, inspect, test } from "./support/fixtures.js";

const NEVER = new Promise(() => undefined);

test("sessions at work keep their places, below those that need a person", () => {
  const session = (id, state, day, more) => ({
    ...{ id, state, project: "/a", environment: "local", created_at: `2026-01-0${day}` },
    ...more,
  });
  const sessions = [
    session("done", "done", 1),
    session("older", "running", 2),
    session("newer", "running", 3),
    session("remote", "failed", 4, { environment: "box" }),
    session("child", "needs_you", 5, { parent_id: "parent" }),
    session("parent", "waiting", 1, { project: "/b" }),
    session("merged", "merged", 6),
  ];
  const shown = projectsOf(sessions).map(({ key, trees }) =>
    [key, ...trees.map(({ session }) => session.id)].join(" "),
  );
  expect(shown).toEqual(["local:/b parent", "local:/a newer older done merged", "box:/a remote"]);
});

test("twenty sessions fit on a screen by project, each with its state, from one request", async ({
  page,
  server,
  model,
  open,
}) => {
  server.write("home/.gitconfig", "[user]\nname = Test\nemail = test@example.com\n");
  server.write("shop/api/main.rs", "");
  server.write("blog/index.md", "");
  execSync("git init -q && git add -A && git commit -qm Begin", { cwd: server.project, env: server.env });
  const blog = { cwd: `${server.root}/blog` };
  model.on("Add a basket", call("write", { path: "basket.rs", content: "basket\n" }));
  model.on("Run the tests", call("shell", { command: "until [ -e go ]; do sleep 0.1; done" }), NEVER);
  model.on("Survey the routes", call("spawn", { task: "Choose a format" }));
  model.on("Choose a format", call("ask", { question: "JSON or YAML?" }));
  model.on("Check the links", "All **12** links work.\n\nMore follows.");
  for (let number = 1; number <= 13; number++)
    await server.api("POST", "/sessions", { ...blog, title: `Post ${number}` });
  await server.run("Check the links", blog);
  const merged = await server.run("Add a basket", { worktree: true, title: "Basket, first try" });
  await server.run("Add a basket", { worktree: true });
  const failing = await server.api("POST", "/sessions", { cwd: `${server.project}/api`, title: "Fix the build" });
  await server.api("POST", `/sessions/${failing.id}/messages`, { text: "Fix it", verify: "false", rounds: 1 });
  await server.run("Run the tests");
  await server.run("Survey the routes");
  await expect.poll(async () => (await server.api("GET", `/sessions/${merged}`)).state).toBe("ready");
  await server.api("POST", `/changes/${merged}/merge`, {});

  await page.setViewportSize({ width: 1280, height: 800 });
  await open("/sessions");
  await expect(page.getByRole("heading", { name: "Sessions" })).toBeVisible();
  const requested = new Set();
  page.on("request", (request) => requested.add(new URL(request.url()).pathname));
  await page.reload();
  const line = (project, title) =>
    page
      .getByRole("region", { name: `${server.root}/${project}` })
      .getByRole("link")
      .filter({ has: page.getByTitle(title, { exact: true }) });
  await expect(line("shop", "Choose a format")).toContainText(/needs you.*JSON or YAML\?/);
  await expect(line("shop", "Survey the routes")).toContainText(/waiting.*Waiting for its child/);
  await expect(line("shop", "Run the tests")).toContainText(/running.*shell: until/);
  await expect(line("shop", "Fix the build")).toContainText("failed");
  await expect(line("shop", "Add a basket")).toContainText(/ready.*1 file/);
  await expect(line("shop", "Basket, first try")).toContainText("merged");
  await expect(line("blog", "Check the links")).toContainText(/done.*All 12 links work\./);
  await expect(page.locator(".project h2")).toHaveText(["shop", "blog"]);
  await expect(page.locator(".session-row")).toHaveCount(20);
  await expect(page.locator(".session-row").last()).toBeInViewport({ ratio: 1 });
  await inspect(page, "session-list");

  server.write("shop/go", "");
  await expect(line("shop", "Run the tests")).toContainText("Thinking");
  expect([...requested].filter((path) => /\/(sessions|changes)\/./.test(path))).toEqual([]);
});

test("a search outlasts Back and a reload", async ({ page, server, open }) => {
  for (const title of ["Zebra & a/b?", "Lion"]) await server.api("POST", "/sessions", { cwd: server.project, title });
  await open("/sessions");
  await field(page, "Search sessions").pressSequentially("zebra & a/b?");
  await field(page, "Status").selectOption("idle");
  const ways = [() => page.goBack(), () => page.getByRole("link", { name: "To all sessions" }).click()];
  for (const goBack of ways) {
    await expect(page.locator(".session-row")).toHaveCount(1);
    await page.locator(".session-row").click();
    await expect(field(page, "Message")).toBeVisible();
    await goBack();
    await expect(field(page, "Search sessions")).toHaveValue("zebra & a/b?");
  }
  await page.reload();
  await expect(field(page, "Search sessions")).toHaveValue("zebra & a/b?");
  await expect(field(page, "Status")).toHaveValue("idle");
});

test("a child's question names the child, and deleting its parent names it too", async ({
  page,
  server,
  model,
  open,
}) => {
  model.on("Survey", call("spawn", { task: "Count the files" }));
  model.on("Count the files", call("spawn", { task: "Write a note" }));
  model.on("Write a note", call("ask", { question: "Which colour?", options: ["red", "blue"] }));
  const id = await server.run("Survey");
  await open(`/sessions/${id}`);
  await expect(page.getByRole("article")).toContainText("Asked by Write a note, a child of “Count the files”");
  await inspect(page, "child-asks");

  await open(`/sessions/${id}/details`);
  await button(page, "Delete…").click();
  await expect(page.getByRole("dialog")).toContainText("also deletes its 2 child sessions");
  await expect(page.getByRole("dialog")).toContainText("Write a note (not finished)");
  await inspect(page, "delete-parent");
  await button(page, "Delete").click();
  await expect(page.getByText("No sessions yet")).toBeVisible();
});

test("a viewer sees a question's options, and a plan as Markdown", async ({ page, server, model, open }) => {
  const options = ["red", "orange", "yellow", "green", "blue", "indigo", "violet"];
  model.on("Paint", call("ask", { question: "Which colour?", options }));
  model.on("Plan", call("plan", { plan: "# The way\n\n1. Add **tests**\n2. Run `make`\n\n[hidden]: https://x.test" }));
  await open(`/sessions/${await server.run("Paint")}`, "viewer");
  await expect(page.getByRole("article").getByRole("listitem")).toHaveText(options);
  await expect(page.getByRole("main").locator("button, input, select")).toHaveCount(0);
  await inspect(page, "viewer-question");

  await open(`/sessions/${await server.run("Plan", { mode: "plan" })}`, "viewer");
  const card = page.getByRole("article");
  await expect(card.getByRole("heading", { name: "The way" })).toBeVisible();
  await expect(card.locator("strong")).toHaveText("tests");
  await inspect(page, "plan");
  await card.getByText("Show as plain text").click();
  await expect(card.getByText("[hidden]")).toBeVisible();
  await page.locator(".call summary").click();
  await expect(page.locator(".call strong")).toHaveText("tests");
  await open("/inbox");
  await expect(page.getByRole("list", { name: "Waiting" }).getByText("The way", { exact: true })).toBeVisible();
});

test("several questions at once each get their own options", async ({ page, server, model, open }) => {
  model.on("Ask", call("ask", { question: "2 questions" }));
  const prefixItems = [
    { type: "string", title: "Colour?", enum: ["red", "blue"] },
    { type: "string", title: "Size?", examples: ["small", "large"] },
  ];
  // Only an external agent asks in this shape.
  await page.route("**/interactions?*", async (route) => {
    const json = await (await route.fetch()).json();
    const response_schema = { properties: { answers: { type: "array", prefixItems } }, required: ["answers"] };
    await route.fulfill({ json: { items: json.items.map((item) => ({ ...item, response_schema })) } });
  });
  await open(`/sessions/${await server.run("Ask")}`);
  await expect(page.getByText("Options: small, large.")).toBeVisible();
  await field(page, "blue").check();
  await field(page, "Size?").fill("huge");
  const answer = page.waitForRequest("**/resolution");
  await button(page, "Submit").click();
  expect((await answer).postDataJSON().content).toEqual({ answers: ["blue", "huge"] });
  await page.unrouteAll({ behavior: "ignoreErrors" });
});

test("Details goes back to the default for a cleared model, and refuses a cleared title", async ({
  page,
  server,
  open,
}) => {
  const settings = { cwd: server.project, title: "Mine", model: "main/other", effort: "high" };
  const { id } = await server.api("POST", "/sessions", settings);
  await open(`/sessions/${id}/details`);
  await expect(field(page, "Reasoning effort").locator("option[value='']")).toHaveCount(0);
  await field(page, "Model").fill("");
  await field(page, "Title").fill("");
  await button(page, "Save").click();
  await expect(page.getByRole("alert")).toContainText("A session needs a title");
  await field(page, "Title").fill("Renamed");
  await page.reload();
  await expect(field(page, "Title")).toHaveValue("Renamed");
  await inspect(page, "details-unsaved");
  await button(page, "Save").click();
  await expect(page.getByText("now uses the default model, main/scripted")).toBeVisible();
  await expect(field(page, "Model")).toHaveValue("main/scripted");
  expect(await server.api("GET", `/sessions/${id}`)).toMatchObject({ title: "Renamed", model: "main/scripted" });
});

test("an error stays until it is closed", async ({ page, server, model, open }) => {
  model.on("Think", NEVER);
  await page.clock.install();
  await open(`/sessions/${await server.run("Think")}`);
  const detail = "a.txt conflicts with main. To have the agent resolve it, run: drover merge";
  await page.route("**/interrupt", (route) => route.fulfill({ status: 409, json: { detail } }));
  await button(page, "Interrupt").click();
  await expect(page.getByRole("alert")).toHaveText(detail);
  await page.clock.runFor(20_000);
  await inspect(page, "error");
  await button(page, "Close this message").click();
  await expect(page.getByRole("alert")).toHaveCount(0);
});

test("odd file names are whole in an approval and in Changes", async ({ page, server, model, open }) => {
  const names = ['"quoted"', "a/b.txt", "café  two.bin"];
  const write = (path) => call("write", { path, content: path.endsWith(".bin") ? "\0" : "x\n" });
  model.on("Write", ...names.map(write));
  const id = await server.run("Write", { mode: "ask" });
  await open(`/sessions/${id}`);
  for (const name of names) {
    await expect(page.getByRole("article").locator(".diff summary .grow")).toHaveText(name);
    const [pending] = (await server.api("GET", "/interactions?status=pending")).items;
    await server.api("POST", `/interactions/${pending.id}/resolution`, { decision: "allow" });
  }
  await server.idle(id);
  await open(`/sessions/${id}/changes`);
  await expect.poll(() => page.locator(".diff summary .grow").allInnerTexts()).toEqual(names);
  await expect(page.getByText("A binary file.")).toBeVisible();
});
