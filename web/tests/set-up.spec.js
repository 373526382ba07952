import { chmodSync } from "node:fs";
import { join } from "node:path";
import { button, expect, field, inspect, row, test } from "./support/fixtures.js";

test.use({ hasProvider: false });

const stored = (page) => page.evaluate("JSON.stringify([{ ...localStorage }, { ...sessionStorage }])");

test("a reload keeps the set-up where it was, and no key stays in the browser", async ({
  page,
  server,
  model,
  open,
}) => {
  await open("/sessions/new");
  await expect(page.getByText("No model is connected yet.")).toBeVisible();
  await inspect(page, "new-session-no-model");
  await page.getByRole("link", { name: "Connect a model" }).click();
  await field(page, "Provider").selectOption("custom");
  await field(page, "Address").fill(`${model.url}?key=sk-in-the-address`);
  await field(page, "API key").fill("sk-in-the-field");
  expect(await stored(page)).not.toContain("sk-in");

  await field(page, "Name").fill("mine");
  await field(page, "Address").fill(model.url);
  await page.reload();
  await expect(field(page, "Provider")).toHaveValue("custom");
  await expect(field(page, "Name")).toHaveValue("mine");
  await expect(field(page, "Address")).toHaveValue(model.url);
  await field(page, "API key").fill("sk-in-the-field");
  await button(page, "Connect").click();
  await expect(field(page, "Model")).toHaveValue("mine/scripted");

  await page.reload();
  await expect(field(page, "Model")).toHaveValue("mine/scripted");
  expect(await stored(page)).not.toContain("sk-in");
  await expect(button(page, "Connect")).toBeHidden();
  await inspect(page, "set-up-model");
  // Back still takes back what this set-up has added.
  await button(page, "Back").click();
  await expect(button(page, "Connect")).toBeVisible();
  await expect.poll(async () => (await server.api("GET", "/secrets")).items).toEqual([]);
  expect((await server.api("GET", "/providers")).items).toEqual([]);
});

test("an agent that is signed in is offered, and is the default until a model is chosen", async ({
  page,
  server,
  model,
  open,
}) => {
  // It stands in for both programs, and is signed in if a file says so.
  const program = join(server.project, "agent");
  server.write("shop/agent", '#!/bin/sh\n[ "$1" = --version ] && echo 9.0.0 || [ -e "$0.$1" ]\n');
  chmodSync(program, 0o755);
  server.write("shop/agent.login", "");
  const agents = { codex: { kind: "codex", command: program }, claude: { kind: "claude", command: program } };
  await server.api("PATCH", "/settings", { agents });

  await open("/inbox");
  await expect(row(page, "Claude Code")).toContainText("Not signed in");
  await inspect(page, "set-up-agents");
  server.write("shop/agent.auth", "");
  await button(row(page, "Claude Code"), "Check again").click();
  await expect(button(page, "Use claude")).toBeVisible();
  await button(page, "Use codex").click();
  await expect(field(page, "Agent")).toHaveValue("codex");
  await expect(page.getByText("No model is connected")).toBeHidden();
  await open("/inbox");
  await expect(page.getByText("Nothing is waiting for you")).toBeVisible();

  await server.api("PATCH", "/settings", { providers: { main: { api: "chat", base_url: model.url } } });
  await open("/settings/providers");
  await page.getByRole("link", { name: "Choose another agent or a model" }).click();
  await button(page, "Continue with main").click();
  await button(page, "Finish").click();
  await expect(field(page, "Task")).toBeVisible();
  expect(await server.api("GET", "/status")).toMatchObject({ agent: null, model: "main/scripted" });
});
