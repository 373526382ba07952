import { Buffer } from "node:buffer";
import { execSync } from "node:child_process";
import { button, call, expect, expectAccessible, field, PIXEL, test } from "./support/fixtures.js";

const NEVER = new Promise(() => undefined);

test.describe("with no provider", () => {
  test.use({ hasProvider: false });

  test("set-up leads to a first turn, with an approval", async ({ page, server, model, open }) => {
    model.on("Greet", call("write", { path: "hello.txt", content: "hello\n" }), "It is **written**.");
    await open("/inbox");
    await field(page, "Provider").selectOption("custom");
    await expect(field(page, "Name")).toHaveValue("custom");
    await field(page, "Address").fill(model.url);
    await field(page, "API key").fill("sk-not-a-real-key");
    await expectAccessible(page);
    await button(page, "Connect").click();
    await expect(field(page, "Model")).toHaveValue("custom/scripted");
    await button(page, "Finish").click();

    await field(page, "Task").fill("Greet");
    await field(page, "Folder").fill(server.project);
    await field(page, "Mode").selectOption("ask");
    await button(page, "Start").click();
    await expect(page.locator(".line.added")).toContainText("hello");
    await button(page, "Allow").click();
    await expect(page.locator("strong")).toHaveText("written");
    expect(server.read("shop/hello.txt")).toBe("hello\n");
    expect(server.read("home/.drover/config.toml")).not.toContain("sk-not");
  });
});

test("rewind takes back files and conversation, can be undone, and a fork keeps them", async ({
  page,
  server,
  model,
  open,
}) => {
  server.write("shop/query.sql", "-- old\nselect 1;\n");
  model.on("Rewrite", call("shell", { command: "echo 'select 2;' > query.sql" }), "Rewritten.");
  const id = await server.run("Rewrite");
  await open(`/sessions/${id}/changes`);
  await expect(page.locator(".line.removed code")).toHaveText(["-- old", "select 1;"]);
  await button(page, "Rewind…").click();
  await expect(page.getByRole("dialog")).toContainText("query.sql");
  await button(page, "Rewind").click();
  await expect(page.getByText("No files have changed")).toBeVisible();
  await expect(() => expect(server.read("shop/query.sql")).toBe("-- old\nselect 1;\n")).toPass();
  await open(`/sessions/${id}`);
  await expect(page.getByText("No messages yet")).toBeVisible();

  await open(`/sessions/${id}/changes`);
  await button(page, "Undo the rewind…").click();
  await button(page, "Undo the rewind").click();
  await expect(page.locator(".line.added code")).toHaveText("select 2;");
  await button(page, "Fork…").click();
  await button(page, "Fork").click();
  await expect(page.getByText("Forked from another session")).toBeVisible();
  await expect(page.getByText("Rewritten.")).toBeVisible();
});

test("after 100 turns, Changes still shows the first, and a rewind goes back as far as it can", async ({
  page,
  server,
  model,
  open,
}) => {
  model.on("Begin", call("write", { path: "first.txt", content: "first\n" }));
  const id = await server.run("Begin");
  const status = async () => (await server.api("GET", `/sessions/${id}`)).status;
  for (let turn = 2; turn <= 101; turn++) {
    await expect.poll(status, { intervals: [5] }).toBe("idle");
    await server.api("POST", `/sessions/${id}/messages`, { text: "More" });
  }
  await server.idle(id);

  await open(`/sessions/${id}/changes`);
  await expect(page.locator(".line.added code")).toHaveText("first");
  await expect(field(page, "Changes since").locator("option")).toHaveCount(101);
  await button(page, "Rewind…").click();
  await expect(page.getByRole("dialog")).toContainText("Rewind to before turn 2");
  await button(page, "Rewind").click();
  await expect(field(page, "Changes since").locator("option")).toHaveCount(1);
  expect(server.read("shop/first.txt")).toBe("first\n");
});

test("a turn goes on across a server restart, and nothing shows twice", async ({ page, server, model, open }) => {
  const command = "echo begun-$((1+1)); until [ -e go ]; do sleep 0.05; done; echo ended";
  model.on("Migrate", ["Starting.", call("shell", { command })], "All migrated.");
  await open(`/sessions/${await server.run("Migrate")}`);
  await expect(page.getByText("begun-2")).toBeVisible();

  await server.kill();
  await expect(page.getByText("Offline")).toBeVisible();
  await server.start();
  await expect(page.getByText("Offline")).toBeHidden();
  server.write("shop/go", "");

  await expect(page.getByText("Turn 1 completed")).toBeVisible();
  await expect(page.locator(".prose")).toHaveText(["Starting.", "All migrated."]);
  await page.locator(".call summary").click();
  await expect(page.locator(".call pre").last()).toHaveText("begun-2\nended");
});

test("text streams, a message steers, and the turn can be interrupted", async ({ page, server, model, open }) => {
  model.on("Think", ["Thinking about café", NEVER]);
  await open(`/sessions/${await server.run("Think")}`);
  await expect(page.locator(".prose")).toHaveText("Thinking about café");
  await field(page, "Message").fill("Be quick");
  await page.keyboard.press("Enter");
  await button(page, "Take back").click();
  await expect(page.locator(".unread")).toBeHidden();
  await button(page, "Interrupt").click();
  await expect(page.getByText("Turn 1 interrupted")).toBeVisible();
});

test("the composer completes a skill and attaches an image", async ({ page, server, model, open }) => {
  server.write(
    "home/.drover/skills/release/SKILL.md",
    "---\nname: release\ndescription: Cuts a release\n---\nTag it first.\n",
  );
  const { id } = await server.api("POST", "/sessions", { cwd: server.project });
  await open(`/sessions/${id}`);
  await page
    .locator("[type=file]")
    .setInputFiles({ name: "pixel.png", mimeType: "image/png", buffer: Buffer.from(PIXEL, "base64") });
  await field(page, "Message").fill("Use $rel");
  await expect(page.getByRole("option")).toContainText("Cuts a release");
  await page.keyboard.press("Tab");
  await expect(field(page, "Message")).toHaveValue("Use $release ");
  await button(page, "Send").click();
  await expect(page.getByAltText("Attached image")).toHaveJSProperty("naturalWidth", 1);
  await expect.poll(() => model.heard).toContain("Tag it first.");
});

test("HTML, images and script links from a model stay text", async ({ page, server, model, open }) => {
  model.on(
    "Show",
    `<b>bold</b> ![chart](${server.url}/icon.svg) [click](javascript:void(0)) [it](src/a.rs)\n\n\`\`\`js\nconst a = "<i>";\n\`\`\``,
  );
  await open(`/sessions/${await server.run("Show")}`);
  const prose = page.locator(".prose");
  await expect(prose.locator(".hljs-keyword")).toHaveText("const");
  await expect(prose).toContainText("<b>bold</b>");
  await expect(prose).toContainText("click it (src/a.rs)");
  await expect(prose.locator("b, i, img")).toHaveCount(0);
  await expect(prose.getByRole("link")).toHaveText(["Image: chart"]);
});

test("the list nests a child and searches, and a session is handed to another model", async ({
  page,
  server,
  model,
  open,
}) => {
  model.on("Survey", call("spawn", { task: "Count the files" }), "Surveyed the zebras.");
  model.on("Count the files", "None.");
  await open("/sessions");
  await server.run("Survey");
  await expect(page.locator(".children")).toContainText("Count the files");
  await expect(page.locator(".session-row .status")).toHaveText(["done", "done"]);
  await field(page, "Search sessions").fill("zebras");
  await expect(page.locator(".session-row")).toHaveCount(1);

  await page.locator(".session-row").click();
  await page.getByRole("navigation", { name: "Sections" }).getByRole("link", { name: "Changes" }).click();
  await button(page, "Hand off…").click();
  await field(page, "Model").fill("main/other");
  await button(page, "Hand off").click();
  await expect(page.getByText("Forked from another session")).toBeVisible();
  await field(page, "Message").fill("Go on");
  await button(page, "Send").click();
  await expect.poll(() => model.requests.at(-1).model).toBe("other");
});

test("one worktree is merged, and another discarded", async ({ page, server, model, open }) => {
  server.write("home/.gitconfig", "[user]\nname = Test\nemail = test@example.com\n");
  execSync("git init -q && git commit -qm Begin --allow-empty", { cwd: server.project, env: server.env });
  model.on("Keep", call("write", { path: "kept.txt", content: "kept\n" }));
  model.on("Drop", call("write", { path: "dropped.txt", content: "dropped\n" }));

  await open(`/sessions/${await server.run("Keep", { worktree: true })}/changes`);
  await expect(page.locator(".line.added code")).toHaveText("kept");
  await button(page, "Merge…").click();
  await expect(page.getByRole("dialog")).toContainText("gets 1 commit, with changes to 1 file");
  await button(page, "Merge").click();
  await expect(page.locator(".bar .status")).toHaveText("merged");
  expect(server.read("shop/kept.txt")).toBe("kept\n");

  await open(`/sessions/${await server.run("Drop", { worktree: true })}/changes`);
  await expect(page.locator(".line.added code")).toHaveText("dropped");
  await button(page, "Discard the worktree").click();
  await button(page, "Discard").click();
  await expect(button(page, "Merge…")).toBeHidden();
  await expect(page.getByText("worktree has been discarded")).toBeVisible();
  expect(() => server.read("shop/dropped.txt")).toThrow("ENOENT");
});

test("a merge's surprise needs a tick, and no new session is offered a worktree", async ({
  page,
  server,
  model,
  open,
}) => {
  server.write("home/.gitconfig", "[user]\nname = Test\nemail = test@example.com\n");
  execSync("git init -q && git commit -qm Begin --allow-empty", { cwd: server.project, env: server.env });
  model.on("Install", call("shell", { command: "mkdir node_modules; touch node_modules/left-pad.js" }));
  const id = await server.run("Install", { worktree: true });
  await open(`/sessions/${id}/changes`);
  await expect(button(page, "Merge…")).toBeVisible();
  await server.api("POST", `/sessions/${id}/fork`, {});
  await open("/inbox");
  await page.keyboard.press("c");
  await expect(field(page, "Folder")).toHaveValue(server.project);

  await open(`/sessions/${id}/changes`);
  await button(page, "Merge…").click();
  await button(page, "Merge").click();
  await expect(page.getByRole("dialog")).toContainText("Nothing was merged");
  await page.getByLabel("Merge anyway").check();
  await button(page, "Merge").click();
  await expect(page.locator(".bar .status")).toHaveText("merged");
  expect(server.read("shop/node_modules/left-pad.js")).toBe("");
});

test("what a rewind and its undoing leave alone stays on the screen", async ({ page, server, model, open }) => {
  server.write("shop/.gitignore", ".env\n");
  execSync("git init -q", { cwd: server.project, env: server.env });
  model.on("Write", call("shell", { command: "echo agent | tee a.txt b.txt .env" }), "Written.");
  await open(`/sessions/${await server.run("Write")}/changes`);
  await expect(page.getByText("git ignores it")).toBeVisible();
  await button(page, "Rewind…").click();
  await button(page, "Rewind").click();
  await expect(page.getByText("Copies of the files that the rewind overwrote")).toBeVisible();

  server.write("shop/a.txt", "mine\n");
  await button(page, "Undo the rewind…").click();
  await expect(page.getByLabel("Also undo changes")).toBeVisible();
  await page.getByLabel("Rewind as much as possible").check();
  await button(page, "Undo the rewind").click();
  await expect(page.getByRole("dialog")).toBeHidden();
  await page.reload();
  await expect(page.getByText("a.txt has later changes")).toBeVisible();
  expect([server.read("shop/a.txt"), server.read("shop/b.txt")]).toEqual(["mine\n", "agent\n"]);
});

test("the keyboard alone starts a session", async ({ page, server, model, open }) => {
  model.on("Greet", "Hello.");
  await server.api("POST", "/sessions", { cwd: server.project });
  await open("/inbox");
  await page.keyboard.press("c");
  await expect(field(page, "Folder")).toHaveValue(server.project);
  await page.keyboard.type("Greet");
  await page.keyboard.press("Control+Enter");
  await expect(page.locator(".prose")).toHaveText("Hello.");
});

test("what a hook tells the model is shown, as text", async ({ page, server, model, open }) => {
  const hook = { type: "command", command: "echo '<b>On main</b>'" };
  server.write("home/.drover/hooks.json", JSON.stringify({ hooks: { SessionStart: [{ hooks: [hook] }] } }));
  model.on("Greet", "Hello.");
  await open(`/sessions/${await server.run("Greet")}`);
  await page.getByText("Output of a SessionStart hook").click();
  await expect(page.getByText("<b>On main</b>")).toBeVisible();
});
