import { createHmac } from "node:crypto";
import { execFileSync } from "node:child_process";
import { button, expect, field, inspect, row, test, watchChanges } from "./support/fixtures.js";

const DEPLOY = `description: Deploys the shop
inputs:
  target: {options: [staging, production], default: staging}
  note: {default: routine}
  copies: {type: integer, default: 2}
steps:
  - {id: agree, approval: "Deploy {{ inputs.copies }} to {{ inputs.target }} [{{ inputs.note }}]?"}
  - {id: push, needs: [agree], run: echo pushed}
`;

async function trustWithWorkflow(server) {
  execFileSync("git", ["init", "-q"], { cwd: server.project, env: server.env });
  server.write("shop/.drover/workflows/deploy.yaml", DEPLOY);
  const { trust } = await server.api("GET", `/project?cwd=${server.project}`);
  await server.api("PUT", "/policy", { ...(await server.api("GET", "/policy")), trusted: [trust] });
}

test("a schedule is made, shown, edited, paused and deleted", async ({ page, server, open }) => {
  await open("/schedules");
  await button(page, "New schedule").click();
  await field(page, "Task").fill("Check the logs\nand <b>report</b>");
  await field(page, "When").selectOption("cron");
  await field(page, "Cron").fill("30 2 * * 1");
  await field(page, "Time zone").fill("Asia/Tokio");
  await field(page, "Folder").fill(server.project);
  await button(page, "Create").click();
  await expect(page.getByRole("alert")).toContainText("Asia/Tokio");
  await page.keyboard.press("Escape");
  await button(page, "New schedule").click();
  await expect(field(page, "Cron")).toHaveValue("30 2 * * 1");
  await field(page, "Time zone").fill("Asia/Tokyo");
  await inspect(page, "schedule-new");
  await button(page, "Create").click();
  await expect(row(page, "Check the logs")).toContainText("30 2 * * 1 (Asia/Tokyo)");
  await inspect(page, "schedules");

  await page.getByRole("link", { name: "Check the logs" }).click();
  const main = page.getByRole("main");
  for (const text of ["and <b>report</b>", server.project, "Auto: works in the sandbox", "2:30", "2 hours"])
    await expect(main).toContainText(text);
  await inspect(page, "schedule");

  const [{ id }] = (await server.api("GET", "/schedules")).items;
  const changes = watchChanges(page);
  await button(page, "Edit").click();
  await field(page, "Task").fill("Check the alerts");
  await field(page, "When").selectOption("at");
  await field(page, "Time").fill("2099-01-31T18:00");
  await field(page, "Mode").selectOption("ask");
  await page.getByText("More settings").click();
  await field(page, "Check").fill("true");
  await field(page, "If a run is still going").selectOption("queue");
  await field(page, "Tools").fill("read, grep");
  await field(page, "Other folders").scrollIntoViewIfNeeded();
  await inspect(page, "schedule-more");
  await server.api("PATCH", `/schedules/${id}`, { missed: "all", session: { model: "main/other", effort: "low" } });
  await button(page, "Save").click();
  await expect(page.getByRole("heading", { name: "Check the alerts" })).toBeVisible();
  const edit = { prompt: "Check the alerts", verify: "true", cron: null, at: "2099-01-31T18:00", overlap: "queue" };
  expect(changes.map(({ body }) => body)).toEqual([
    { ...edit, session: { mode: "ask", allowed_tools: ["read", "grep"] } },
  ]);
  for (const text of ["Once, at 2099-01-31 18:00 (Asia/Tokyo)", "main/other", "Run for each", "Ask: ", "read, grep"])
    await expect(main).toContainText(text);

  const session = await server.api("POST", "/sessions", { cwd: server.project, title: "Standing" });
  await button(page, "Edit").click();
  await field(page, "Run it in").selectOption(session.id);
  await button(page, "Save").click();
  await expect(page.getByRole("link", { name: session.id })).toBeVisible();
  expect(changes.at(-1).body).toEqual({ session_id: session.id, session: null });

  await button(page, "Pause").click();
  await expect(main).toContainText("None while it is paused");
  await button(page, "Delete this schedule").click();
  await button(page, "Delete").click();
  await expect(page.getByText("No schedules yet")).toBeVisible();
  await open(`/schedules/${id}`);
  await expect(page.getByText("There is no such schedule")).toBeVisible();
});

test("Run now says whether the run has started, was skipped or waits", async ({ page, server, model, open }) => {
  let release;
  const held = new Promise((resolve) => (release = resolve));
  model.on("Slow work", [held, "Finished."]);
  const schedule = { every_seconds: 3600, prompt: "Slow work", session: { cwd: server.project } };
  const { id } = await server.api("POST", "/schedules", schedule);
  await open(`/schedules/${id}`);
  await button(page, "Run now").click();
  await expect(page.getByText("Run 1 has started.")).toBeVisible();
  await button(page, "Run now").click();
  await expect(page.getByText("Run 2 was skipped, because")).toBeVisible();
  await server.api("PATCH", `/schedules/${id}`, { overlap: "queue" });
  await button(page, "Run now").click();
  await expect(page.getByText("Run 3 is waiting to start.")).toBeVisible();
  release();
  await expect(page.getByRole("listitem").locator(".status")).toHaveText(["completed", "skipped", "completed"]);
});

test("a webhook's schedule shows the address and secret that start it", async ({ page, server, open }) => {
  await open("/schedules");
  await button(page, "New schedule").click();
  await field(page, "Task").fill("Triage");
  await field(page, "When").selectOption("webhook");
  await field(page, "Folder").fill(server.project);
  await button(page, "Create").click();
  await expect(page.locator("dialog pre")).toHaveCount(2);
  const [address, secret] = await page.locator("dialog pre").allTextContents();
  const headers = { "X-Hub-Signature-256": `sha256=${createHmac("sha256", secret).update("{}").digest("hex")}` };
  await fetch(address, { method: "POST", headers, body: "{}" });
  await button(page, "Close").click();
  await expect(row(page, "Triage")).toContainText("On a webhook · 1 run");
});

test("a trusted repository's workflow is listed, and runs with the inputs on screen", async ({
  page,
  server,
  open,
}) => {
  await trustWithWorkflow(server);
  server.write("home/.drover/workflows/deploy.yaml", "description: My own\nsteps: [{id: agree, approval: Mine?}]\n");
  await open("/workflows");
  await expect(row(page, "Deploys the shop")).toBeVisible();
  await inspect(page, "workflows");
  await button(row(page, "Deploys the shop"), "Run…").click();
  await expect(field(page, "Folder")).toHaveValue(server.project);
  await expect(page.getByRole("radio", { name: "staging" })).toBeChecked();
  await inspect(page, "workflow-run");
  await page.getByRole("radio", { name: "production" }).check();
  await field(page, "Note").fill("");
  await field(page, "Copies").fill("");
  await button(page, "Run").click();
  await expect(page.locator("input:invalid")).toHaveCount(1);
  await field(page, "Copies").fill("3");
  await button(page, "Run").click();
  await expect(page.getByRole("article")).toContainText("Deploy 3 to production []?");
  await expect(page.locator(".step .status")).toHaveText(["running", "pending"]);
  await button(page, "Allow").click();
  await expect(page.locator(".step .status")).toHaveText(["completed", "completed"]);

  // In that folder, the repository's workflow has taken the name.
  await open("/workflows");
  await button(row(page, "My own"), "Run…").click();
  await field(page, "Folder").fill(server.project);
  await button(page, "Run").click();
  await expect(page.getByRole("article")).toContainText("Mine?");

  server.write("shop/.drover/workflows/deploy.yaml", `${DEPLOY}# changed\n`);
  await open("/workflows");
  await expect(page.getByText("changed since you trusted it")).toBeVisible();
});

test("a repository's workflow is scheduled, and its inputs are edited", async ({ page, server, open }) => {
  await trustWithWorkflow(server);
  const inputs = async () => (await server.api("GET", "/schedules")).items[0].definition.inputs;
  await open("/schedules");
  await button(page, "New schedule").click();
  await field(page, "What to run").selectOption({ label: "Workflow: deploy (shop)" });
  await page.getByRole("radio", { name: "production" }).check();
  await button(page, "Create").click();
  await expect(row(page, "deploy")).toContainText("Every hour");
  expect(await inputs()).toEqual({ target: "production" });

  await button(page, "Edit").click();
  await expect(page.getByRole("radio", { name: "production" })).toBeChecked();
  await field(page, "Note").fill("");
  await button(page, "Save").click();
  await expect(page.getByRole("dialog")).toBeHidden();
  expect(await inputs()).toEqual({ target: "production", note: "" });
});
