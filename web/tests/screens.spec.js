import { button, call, expect, expectAccessible, PHONE, test } from "./support/fixtures.js";
import { playPushService } from "./support/push.js";

const CART = `export function total(items: Item[], discount = 0) {
  const sum = items.reduce((sum, item) => sum + item.price, 0);
  return sum - sum * discount;
}
`;
const OLD = "  const sum = items.reduce((sum, item) => sum + item.price, 0);\n  return sum - sum * discount;";
const NEW =
  "  // Whole cents, so that no error can add up.\n  const cents = items.reduce((sum, item) => sum + item.cents, 0);\n  return Math.round(cents * (1 - discount)) / 100;";
const WORKFLOW =
  "description: Checks and ships\nsteps:\n- {id: lint, run: echo ok}\n- {id: test, run: echo ok}\n- {id: agree, needs: [lint, test], approval: 'Publish version 2.4?'}\n- {id: publish, needs: [agree], run: echo ok}\n";
const SETTINGS = [
  "providers",
  "spending",
  "secrets",
  "keys",
  "mcp",
  "skills",
  "plugins",
  "rules",
  "forges",
  "notifications",
  "devices",
  "health",
];

/** Gives every screen something to show, and returns their addresses. */
async function populate(server, model, receiver) {
  const waiting = (count) =>
    expect.poll(async () => (await server.api("GET", "/interactions?status=pending")).items.length).toBe(count);
  const edit = call("edit", { path: "src/cart.ts", old: OLD, new: NEW });
  const tasks = ["[x] Find the cause", "[>] Count in cents", "[ ] Add a test"];
  server.write("shop/src/cart.ts", CART);
  server.write("home/.drover/workflows/release.yaml", WORKFLOW);
  model.on(
    "Fix rounding",
    [call("plan", { tasks }), call("read", { path: "src/cart.ts" })],
    ["`total` adds **floating-point** prices, so a cart can be a cent out. I will count in cents.", edit],
  );
  model.on("Upgrade the", call("shell", { command: "npm install --save-exact stripe@18 && npm test" }));
  model.on(
    "Document the",
    call("spawn", { task: "List the endpoints" }),
    call("write", { path: "api.ts", content: CART }),
    "## Done\n\n- One *file* added\n\n| Route | Does |\n|---|---|\n| `/cart` | Totals |\n\n```ts\nconst total = 1;\n```",
  );
  model.on("List the endpoints", "There is one.");

  const notify = { team: { kind: "webhook", url: receiver.url } };
  const chat = { bot: { kind: "telegram", token_secret: "telegram", base_url: receiver.url, cwd: server.project } };
  await server.api("PATCH", "/settings", { notify, chat });
  await server.api("POST", "/keys", { name: "editor", budget: { usd: 20 } });

  const done = await server.run("Document the checkout API");
  await server.idle(done);
  const asking = await server.run("Fix rounding in cart totals", { mode: "ask" });
  await waiting(1);
  await server.run("Upgrade the payments library", { mode: "ask" });
  const run = await server.api("POST", "/workflow-runs", {
    workflow: "release",
    session: { cwd: server.project, mode: "full" },
  });
  const schedule = await server.api("POST", "/schedules", {
    name: "Nightly dependency review",
    cron: "0 3 1 1 *",
    prompt: "Review",
    session: { cwd: server.project },
  });
  await server.api("PATCH", "/settings", { budgets: { day: { tokens: 50_000 } } });
  await waiting(3);

  const sessions = ["", "/new", `/${asking}`, `/${done}`, `/${done}/changes`, `/${done}/details`, `/${run.id}`];
  return [
    "/inbox",
    ...sessions.map((path) => `/sessions${path}`),
    "/changes",
    "/schedules",
    `/schedules/${schedule.id}`,
    "/set-up",
    "/workflows",
    "/usage",
    "/environments",
    ...SETTINGS.map((name) => `/settings/${name}`),
  ];
}

const SIZES = Object.entries({ desktop: { width: 1280, height: 800 }, phone: PHONE });
const SCHEMES = ["light", "dark"];

/** Checks a screen at both sizes, one light and one dark. With SCREENSHOTS naming a folder, it is saved there. */
async function inspect(page, index) {
  const folder = process.env.SCREENSHOTS;
  for (const [sizeIndex, [size, viewport]] of SIZES.entries()) {
    const colorScheme = SCHEMES[(index + sizeIndex) % SCHEMES.length];
    await page.setViewportSize(viewport);
    await page.emulateMedia({ colorScheme });
    await expectAccessible(page);
    if (folder) await page.screenshot({ path: `${folder}/${size}-${String(index).padStart(2, "0")}.png` });
  }
  const overflowing = await page
    .locator("html, main, .scroll, dialog")
    .evaluateAll((all) => all.filter((box) => box.scrollWidth > box.clientWidth).length);
  expect(overflowing, page.url()).toBe(0);
  await expect(page.getByText(/could not be|Nothing here/)).toHaveCount(0);
}

test("every screen fits a phone, and passes axe at both sizes", async ({ page, server, model, receiver, open }) => {
  test.slow();
  const paths = await populate(server, model, receiver);
  await playPushService(page, server, receiver.url);
  for (const [index, path] of paths.entries()) {
    await open(path);
    await inspect(page, index);
    if (path === paths[3]) await expect(page.locator(".plan summary")).toHaveText("Plan1 of 3Count in cents");
  }

  await open("/settings/devices");
  await button(page, "Pair a device").click();
  await button(page, "Show a code").click();
  await expect(page.getByRole("img", { name: "QR code" })).toBeVisible();
  await inspect(page, paths.length);
  await button(page, "Done").click();
  await button(page, "This device").click();
  await button(page, "Switch on").click();
  await expect(button(page, "Switch off")).toBeVisible();
  await inspect(page, paths.length + 1);
  await button(page, "Sign out").click();
  await expect(button(page, "Sign in")).toBeVisible();
  await inspect(page, paths.length + 2);
});

test("each screen says when it cannot be loaded, and recovers", async ({ page, open }) => {
  const places = ["sessions", "changes", "schedules", "workflows", "usage", "environments"];
  await open("/inbox");
  await expect(page.getByText("Nothing is waiting for you")).toBeVisible();
  await page.route("**/api/v1/**", (route) => route.abort());
  for (const path of [...places, "sessions/any", ...SETTINGS.map((name) => `settings/${name}`)]) {
    await open("/nowhere");
    await expect(page.getByText("Nothing here")).toBeVisible();
    await open(`/${path}`);
    await expect(page.getByRole("alert").first(), path).toHaveText("The server cannot be reached.");
  }
  await page.unrouteAll();
  await button(page, "Try again").first().click();
  await expect(page.getByText("The settings have no errors.")).toBeVisible();
});
