import { button, call, expect, expectAccessible, field, test } from "./support/fixtures.js";

test("the keyboard allows one approval and denies another with a reason", async ({ page, server, model, open }) => {
  model.on("First", call("write", { path: "first.txt", content: "one\n" }));
  model.on("Second", call("write", { path: "second.txt", content: "two\n" }));
  await open("/inbox");
  await server.run("First", { mode: "ask" });
  await expect(page).toHaveTitle("(1) Drover");
  await server.run("Second", { mode: "ask" });
  await expect(page).toHaveTitle("(2) Drover");

  await page.keyboard.press("j");
  await expect(page.getByRole("article")).toContainText("second.txt");
  await page.keyboard.press("d");
  await field(page, "Reason").fill("Not that file");
  await expect(button(page, "Deny")).toBeEnabled();
  await page.keyboard.press("Enter");
  await expect.poll(() => model.heard).toContain("Not that file");

  await expect(page.getByRole("article")).toContainText("You have denied this.");
  await page.keyboard.press("k");
  await expect(page.getByRole("article")).toContainText("first.txt");
  await expect(button(page, "Allow")).toBeEnabled();
  await page.keyboard.press("a");
  await expect(page.getByText("Nothing is waiting for you")).toBeVisible();
  await expect(() => expect(server.read("shop/first.txt")).toBe("one\n")).toPass();
  expect(() => server.read("shop/second.txt")).toThrow("ENOENT");
});

test("an approval with a scope adds a rule", async ({ page, server, model, open }) => {
  model.on("Build", call("shell", { command: "mkdir build" }));
  await server.run("Build", { mode: "ask" });
  await open("/inbox");
  await button(page, "Always").click();
  await expect(page.getByText("Nothing is waiting for you")).toBeVisible();
  await open("/settings/rules");
  await expect(page.getByRole("listitem")).toContainText("mkdir");
});

test("a form is drawn from its schema, and answered in its types", async ({ page, server, model, open }) => {
  const fields = [
    { name: "region", options: ["eu", "us"] },
    { name: "replicas", type: "integer" },
    { name: "canary", type: "boolean" },
    { name: "token", secret: true },
  ];
  model.on("Deploy", call("ask", { question: "How should it be deployed?", fields }), "Deployed.");
  await open(`/sessions/${await server.run("Deploy")}`);
  await field(page, "us").check();
  await field(page, "Replicas").fill("3");
  await field(page, "No").check();
  await field(page, "Token").fill("hunter2hunter2");
  await expect(field(page, "Token")).toHaveAttribute("type", "password");
  await expectAccessible(page);
  await button(page, "Submit").click();

  await expect(page.getByText("Deployed.", { exact: true })).toBeVisible();
  const { items } = await server.api("GET", "/interactions?status=resolved");
  expect(items[0].resolution.content).toMatchObject({ region: "us", replicas: 3, canary: false });
  expect(model.heard).not.toContain("hunter2");
});

test("an item that arrives as the person leaves the inbox does not take them back", async ({
  page,
  server,
  model,
  open,
}) => {
  await open("/inbox");
  await expect(page.getByText("Nothing is waiting for you")).toBeVisible();
  // The address changes with no event yet, as it does for a moment after each click on a link.
  await page.evaluate("history.pushState(null, '', '#/settings/devices')");
  model.on("Add a note", call("write", { path: "note.txt", content: "hello\n" }));
  await server.run("Add a note", { mode: "ask" });
  await expect(page.getByRole("list", { name: "Waiting" })).toBeVisible();
  await page.evaluate("dispatchEvent(new HashChangeEvent('hashchange'))");
  await expect(button(page, "Pair a device")).toBeVisible();
});
