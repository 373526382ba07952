// Providers, prices and budgets.

import { button, expect, field, inspect, row, snapshot, test, watchChanges } from "./support/fixtures.js";

test("a budget in dollars names the models that it cannot count, until they have a price", async ({
  page,
  server,
  open,
}) => {
  await server.api("PATCH", "/settings", { budgets: { month: { usd: 100 } } });
  await open("/settings/spending");
  const changes = watchChanges(page);
  await field(page, "Daily budget, in dollars").fill("20");
  await field(page, "Monthly budget, in dollars").fill("");
  await field(page, "Session budget, in tokens").fill("900000");
  await server.api("PATCH", "/settings", { budgets: { month: { tokens: 5_000_000 } } });
  await button(page, "Save").click();
  await expect(page.getByText("Saved, but it does not count main/scripted")).toBeVisible();
  const budgets = { day: { usd: 20 }, month: { usd: null }, session: { tokens: 900_000 } };
  expect(changes.map(({ body }) => body)).toEqual([{ budgets }]);
  await expect(field(page, "Monthly budget, in tokens")).toHaveValue("5000000");
  await inspect(page, "spending");

  await server.idle(await server.run("Hello"));
  await open("/usage");
  await expect(row(page, "Today")).toContainText("1 call with no price not counted");
  await inspect(page, "usage");
  await button(page, "Set the price of main/scripted").click();
  await field(page, "Input").fill("1000");
  await field(page, "Output").fill("0");
  await inspect(page, "price");
  await button(page, "Save").click();
  await expect(button(page, "Set the price of main/scripted")).toBeHidden();
  await server.idle(await server.run("Again"));
  await expect(row(page, "Today")).toContainText("$1.20 of $20.00");

  await open("/settings/spending");
  const price = row(page, "main/scripted");
  await button(price, "Edit").click();
  await field(page, "Output").fill("2.5");
  await button(page.getByRole("dialog"), "Save").click();
  await expect(price).toContainText("$1000 input, $2.5 output");
  expect(changes.at(-1).body).toEqual({ models: { "main/scripted": { output_price: 2.5 } } });
  await button(page, "Remove the price of main/scripted").click();
  await button(page, "Remove").click();
  await expect(price).toContainText("no price");
  await expect(button(page, "Set the price of main/scripted")).toBeVisible();

  await button(page, "Add price").click();
  await field(page, "Model").fill("main/large");
  await field(page, "Input").fill("4");
  await field(page, "Output").fill("8");
  await button(page.getByRole("dialog"), "Save").click();
  await expect(row(page, "main/large")).toContainText("set by you");
  await row(page, "main/large").scrollIntoViewIfNeeded();
  await snapshot(page, "prices");

  server.write(
    "home/.drover/workflows/thrifty.yaml",
    "budget: {usd: 1}\nsteps: [{id: a, prompt: Hi, model: main/own}]",
  );
  await open("/workflows");
  await button(row(page, "thrifty"), "Run…").click();
  await button(page, "Set the price of main/own").click();
  await field(page, "Input").fill("0");
  await field(page, "Output").fill("0");
  await button(page, "Save").click();
  await expect(button(page, "Set the price of main/own")).toBeHidden();
  await expect(page.getByRole("dialog")).toContainText("Run thrifty");
});

test("a provider's test follows its key at once, both ways", async ({ page, server, model, open }) => {
  model.key = "the-good-key";
  await open("/settings");
  const main = row(page, /^main/);
  await button(main, "Test").click();
  await expect(main).toContainText("Incorrect API key");
  for (const [key, outcome] of [
    ["the-good-key", "works · 1 model"],
    ["a-bad-key", "Incorrect API key"],
    ["the-good-key", "works · 1 model"],
  ]) {
    await button(main, "Edit").click();
    await field(page, "New API key").fill(key);
    if (key === "a-bad-key") await inspect(page, "provider-edit");
    await button(page.getByRole("dialog"), "Save").click();
    await expect(main).toContainText(outcome);
  }
  await inspect(page, "providers");
  expect((await server.api("GET", "/secrets")).items).toMatchObject([{ name: "main-key", used_by: ["main"] }]);
  model.key = "revoked-at-the-provider";
  await button(main, "Test").click();
  await expect(main).toContainText("Incorrect API key");
  await server.api("PUT", "/secrets/main-key", { value: model.key });
  await expect(main).toContainText("works");

  // Another name of the same machine counts as another server.
  const moved = model.url.replace("127.0.0.1", "localhost");
  await button(main, "Edit").click();
  await field(page, "Address").fill(moved);
  await button(page.getByRole("dialog"), "Save").click();
  await expect(page.getByRole("dialog").getByRole("alert")).toContainText("the current key of main would be sent");
  await field(page, "Send the existing key to this server").check();
  await inspect(page, "provider-move");
  await button(page.getByRole("dialog"), "Save").click();
  await expect(main).toContainText(moved);
});

test("a provider with the default model, a price and an alias is removed", async ({ page, server, model, open }) => {
  await server.api("PATCH", "/settings", {
    providers: { spare: { api: "chat", base_url: model.url } },
    aliases: { smart: ["main/scripted", "spare/scripted"], cheap: "main/small" },
    models: { "main/scripted": { input_price: 1, output_price: 2 } },
  });
  await open("/settings");
  await button(page, "Remove main").click();
  const dialog = page.getByRole("dialog");
  for (const text of ["no longer the default", "alias cheap is removed", "smart loses main/scripted", "Your prices"])
    await expect(dialog).toContainText(text);
  await inspect(page, "provider-remove");
  await field(page, "New default model").fill("main/other");
  await button(dialog, "Remove").click();
  await expect(dialog.getByRole("alert")).toContainText("choose a model of another provider");
  await field(page, "New default model").fill("smart");
  await button(dialog, "Remove").click();
  await expect(row(page, /^main/)).toHaveCount(0);
  await expect(field(page, "Model")).toHaveValue("smart");
  const { aliases, models } = await server.api("GET", "/settings");
  expect([aliases, models]).toEqual([{ smart: ["spare/scripted"] }, undefined]);
});

test("Defaults undoes nothing that was changed elsewhere", async ({ page, server, open }) => {
  await open("/settings");
  const changes = watchChanges(page);
  await field(page, "Mode").selectOption("ask");
  await server.api("PATCH", "/settings", { model: "main/other" });
  await button(page, "Save").click();
  await expect(field(page, "Model")).toHaveValue("main/other");
  expect(changes.map(({ body }) => body)).toEqual([{ mode: "ask" }]);
});

test("the budgets' screen names an error that keeps them from applying", async ({ page, server, open }) => {
  const path = "home/.drover/config.toml";
  server.write(path, `${server.read(path)}[budgets.day]\ntokens = "5000"\n`);
  await open("/settings/spending");
  await expect(page.getByText(/may not apply until you fix this: config.toml:\d/)).toBeVisible();
});
