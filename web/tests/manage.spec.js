import { button, expect, field, inspect, row, test } from "./support/fixtures.js";

test("settings test a provider, and keep a secret and a rule", async ({ page, server, model, open }) => {
  await open("/settings");
  await button(page, "Test").click();
  await expect(page.getByText("1 model")).toBeVisible();

  model.stop();
  await button(page, "Add provider").click();
  await field(page, "Name").fill("gone");
  await field(page, "Address").fill(model.url);
  await field(page, "API key").fill("sk-not-a-real-key");
  await button(page, "Connect").click();
  const gone = page.getByRole("listitem").filter({ hasText: /^gone/ });
  await button(gone, "Test").click();
  await expect(gone.locator(".error")).toBeVisible();

  await open("/settings/secrets");
  await expect(page.getByRole("listitem")).toContainText("gone-key");
  await open("/settings/rules");
  await button(page, "Add rule").click();
  await field(page, "Verdict").selectOption("deny");
  await field(page, "Pattern").fill("git push");
  await button(page, "Add").click();
  await expect(page.getByRole("listitem")).toContainText("git push");
  expect((await server.api("GET", "/policy")).rules).toMatchObject([{ verdict: "deny", subject: "command" }]);
});

test("a skill, a plugin and an MCP server are added", async ({ page, server, open }) => {
  server.write("notes/SKILL.md", "---\nname: notes\ndescription: Writes release notes\n---\nBe brief.\n");
  server.write("kit/.claude-plugin/plugin.json", JSON.stringify({ name: "kit", description: "A small kit" }));
  server.write("kit/commands/hello.md", "Say hello.\n");

  await open("/settings/skills");
  await button(page, "Add skills").click();
  await field(page, "Source").fill(`${server.root}/notes`);
  await button(page, "Add").click();
  await expect(page.getByRole("listitem")).toContainText("Writes release notes");
  await button(page, "View").click();
  await expect(page.getByRole("dialog")).toContainText("Be brief.");
  await inspect(page, "skill");
  await button(page, "Close").click();
  await button(page, "Remove notes").click();
  await inspect(page, "skill-removal");
  await button(page, "Remove").click();
  await expect(page.getByText("No skills are installed.")).toBeVisible();

  await open("/settings/plugins");
  await button(page, "Add plugin").click();
  await field(page, "Source").fill(`${server.root}/kit`);
  await button(page, "Review").click();
  await button(page, "Install kit").click();
  await expect(page.getByRole("listitem")).toContainText("A small kit");

  const userConfig = { tone: { type: "string", default: "calm" } };
  const listed = { name: "tidy", description: "Tidies <b>up</b>", source: "./tidy", userConfig };
  const list = (version) =>
    server.write(
      "market/.claude-plugin/marketplace.json",
      JSON.stringify({
        name: "team",
        plugins: [
          { ...listed, version },
          { name: "odd", source: { source: "pip" } },
        ],
      }),
    );
  list("1.0");
  server.write("market/tidy/commands/tidy.md", "Tidy up.\n");
  await button(page, "Browse marketplace").click();
  await field(page, "Marketplace").fill(`${server.root}/market`);
  await button(page, "List plugins").click();
  await expect(page.getByRole("dialog")).toContainText('"pip"');
  await field(page, "Filter").fill("<b>up");
  await expect(page.getByRole("dialog").getByRole("listitem")).toHaveCount(1);
  await button(page, "Review tidy").click();
  await field(page, "Options").fill("tone=brisk");
  await button(page, "Apply options").click();
  await expect(page.getByRole("dialog")).toContainText('which is "brisk"');
  await button(page, "Install tidy").click();
  await expect(page.getByRole("dialog")).toBeHidden();
  list("2.0");
  const tidy = page.getByRole("listitem").filter({ hasText: "from team" });
  await tidy.getByRole("button", { name: "Upgrade" }).click();
  await button(page, "Check for changes").click();
  await button(page, "Upgrade tidy").click();
  await expect(tidy).toContainText("tidy 2.0");

  await open("/settings/mcp");
  await button(page, "Add server").click();
  await field(page, "Name").fill("files");
  await field(page, "Program or address").fill(`${server.root}/missing`);
  await button(page, "Add").click();
  await expect(page.getByRole("listitem")).toContainText("failed");
  await button(page, "Remove files").click();
  await button(page, "Remove").click();
  await expect(page.getByText("No MCP server is set up.")).toBeVisible();
});

test("an MCP server is logged in to and out of, and its login is removed with it", async ({
  page,
  server,
  guarded,
  open,
}) => {
  await server.api("PATCH", "/settings", { mcp: { tracker: { url: `${guarded.url}/mcp` } } });
  await open("/settings/mcp");
  await button(page, "Log in").click();
  await expect(row(page, "tracker")).toContainText("1 tool");
  await expect(page).toHaveURL(`${server.url}/#/settings/mcp`);
  await button(page, "Log out").click();
  await expect(button(page, "Log in")).toBeVisible();
  expect((await server.api("GET", "/secrets")).items).toEqual([]);

  await button(page, "Log in").click();
  await expect(button(page, "Log out")).toBeVisible();
  await server.api("PATCH", "/settings/mcp/tracker", { entry: { enabled: false } });
  expect((await server.api("GET", "/secrets")).items).toHaveLength(1);
  await button(page, "Remove tracker").click();
  await button(page, "Remove").click();
  await expect(page.getByText("No MCP server is set up.")).toBeVisible();
  await expect.poll(async () => (await server.api("GET", "/secrets")).items).toEqual([]);
});

test("a gateway key is shown once, and works until it is revoked", async ({ page, server, open }) => {
  await open("/settings/keys");
  await button(page, "New key").click();
  await field(page, "Name").fill("editor");
  await field(page, "Budget, in dollars").fill("5");
  await button(page, "Create").click();
  const headers = { Authorization: `Bearer ${await page.locator("dialog pre").textContent()}` };
  const status = async () => (await fetch(`${server.url}/v1/models`, { headers })).status;
  expect(await status()).toBe(200);
  await button(page, "Close").click();
  await expect(row(page, "editor")).toContainText("every model · 0 calls · $0.00 of $5.00");
  await button(page, "Revoke editor").click();
  await button(page, "Revoke").click();
  await expect(page.getByText("No keys yet.")).toBeVisible();
  expect(await status()).toBe(401);
});

test("a repository is trusted once its settings have been shown", async ({ page, server, open }) => {
  await open("/settings/rules");
  await button(page, "Trust a repository").click();
  await field(page, "Folder").fill(server.project);
  await button(page, "Review").click();
  await expect(page.getByRole("alert")).toContainText("nothing to trust");
  server.write("shop/.drover/commands/hello.md", "Say hello.\n");
  await button(page, "Review").click();
  await expect(page.getByRole("dialog")).toContainText("Say hello.");
  await button(page, "Trust").click();
  await expect(row(page, server.project)).toBeVisible();
  expect((await server.api("GET", `/project?cwd=${server.project}`)).trusted).toBe(true);
});

test("an environment that does not answer is added, says so, and is removed", async ({ page, receiver, open }) => {
  await open("/environments");
  await button(page, "Add environment").click();
  await field(page, "Name").fill("box");
  await field(page, "Address").fill(receiver.url.replace("http", "wss"));
  await field(page, "Token").fill("not-a-real-token");
  await button(page, "Add").click();
  await button(row(page, /^box/), "Test").click();
  await expect(row(page, /^box/).locator(".error")).toBeVisible();
  await button(page, "Remove box").click();
  await button(page, "Remove").click();
  await expect(row(page, /^box/)).toHaveCount(0);
});
