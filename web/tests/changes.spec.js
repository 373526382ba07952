import { execSync } from "node:child_process";
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import {
  button,
  call,
  expect,
  expectAccessible,
  field,
  PHONE,
  row,
  snapshot,
  test,
  watchChanges,
} from "./support/fixtures.js";

const PRICES = Array.from({ length: 30 }, (_, index) => `export const price${index + 1} = ${index + 1};\n`).join("");
const ODD_NAME = 'notes <b>"é".txt';
const EDIT = `sed -i 's/= 2;/= 200;/; s/= 28;/= 2800;/' prices.ts; echo '<img src=x>' > '${ODD_NAME}'; printf '\\0' > logo.bin`;

function commitShop(server) {
  server.write("home/.gitconfig", "[user]\nname = Test\nemail = test@example.com\n");
  server.write("shop/prices.ts", PRICES);
  server.write("shop/check.sh", "echo all prices hold\n");
  execSync("git init -qb main && git add -A && git commit -qm Begin", { cwd: server.project, env: server.env });
}

/** Runs a task in a worktree, with a check, until its change is ready. */
async function readyChange(server, text) {
  const { id, worktree } = await server.api("POST", "/sessions", { cwd: server.project, title: text, worktree: true });
  await server.api("POST", `/sessions/${id}/messages`, { text, verify: "sh check.sh" });
  await expect.poll(async () => (await server.api("GET", `/changes/${id}`)).needs_person).toBe(true);
  return { id, folder: worktree.path };
}

async function expectFits(page, name) {
  await expectAccessible(page);
  await snapshot(page, name);
  const boxes = page.locator("html, main, .scroll, dialog");
  expect(await boxes.evaluateAll((all) => all.filter((box) => box.scrollWidth > box.clientWidth).length)).toBe(0);
}

test("a change arrives in the inbox, is reviewed and reverted in part, and is merged", async ({
  page,
  server,
  model,
  open,
}) => {
  commitShop(server);
  model.on("Raise two prices", call("shell", { command: EDIT }), "I raised **two** prices.");
  await open("/inbox");
  await expect(page.getByText("Nothing is waiting for you")).toBeVisible();
  const { folder } = await readyChange(server, "Raise two prices");
  const card = page.getByRole("article", { name: "Raise two prices" });
  await expect(card).toContainText("I raised two prices.");
  await expect(card).toContainText("3 files +3 −2");
  await expect(page).toHaveTitle("(1) Drover");
  await expectFits(page, "change-inbox");

  await card.getByRole("link", { name: "Review" }).click();
  const proof = page.getByRole("complementary", { name: "Proof" });
  await proof.getByText("sh check.sh").click();
  await expect(proof).toContainText(/Passed with exit code 0 on tree \w+\.all prices hold/);
  await expect(proof).toContainText("main/scripted");
  await expect(page.locator(".diff", { hasText: "logo.bin" })).toContainText("A binary file.");
  await expect(page.locator(".diff", { hasText: ODD_NAME })).toContainText("<img src=x>");
  await button(page, "Side by side").click();
  await expect(page.locator(".pair", { hasText: "price2 = 2;" })).toContainText("price2 = 200;");
  await expectFits(page, "change-review");
  await page.emulateMedia({ colorScheme: "dark" });
  await expectFits(page, "change-review-dark");

  // An edit that the page has not shown must not be lost to a revert.
  await button(page, `Revert file ${ODD_NAME}`).click();
  writeFileSync(join(folder, ODD_NAME), "by hand\n");
  await button(page, "Revert").click();
  await expect(page.getByText("nothing was reverted")).toBeVisible();
  await expect(page.locator(".diff", { hasText: ODD_NAME })).toContainText("by hand");
  await button(page, `Revert file ${ODD_NAME}`).click();
  await button(page, "Revert").click();
  await expect(page.getByText("2 files changed")).toBeVisible();
  await expect(page.getByText("nothing was reverted")).toBeHidden();
  expect(existsSync(join(folder, ODD_NAME))).toBe(false);
  await page.getByRole("button", { name: "Revert hunk" }).last().click();
  await button(page, "Revert").click();
  await expect(page.getByText("2800")).toBeHidden();

  await expect(proof.locator(".status")).toHaveText("stale");
  await button(page, "Merge…").click();
  await button(page, "Merge").click();
  await expect(page.getByRole("dialog")).toContainText("Nothing was merged");
  await expectFits(page, "change-merge");

  // The tick does not cover work that the page had not shown, even once that has arrived behind the dialog.
  await page.getByLabel("Merge anyway").check();
  writeFileSync(join(folder, "unseen.txt"), "");
  for (const attempt of ["the page is behind", "the page has caught up"]) {
    const reply = page.waitForResponse((response) => response.request().method() === "POST");
    await button(page, "Merge").click();
    expect((await reply).status(), attempt).toBe(409);
    await expect(page.getByRole("dialog")).toContainText("files have changed since they were shown");
    await expect(page.getByText("3 files changed")).toBeAttached();
  }
  await button(page, "Close").click();
  await button(page, "Revert file unseen.txt").click();
  await button(page, "Revert").click();
  await expect(page.getByText("2 files changed")).toBeVisible();
  await button(page, "Check again").click();
  await expect(proof.locator(".status")).toHaveText("passed");
  await button(page, "Merge…").click();
  await button(page, "Merge").click();
  await expect(page.locator(".bar .status")).toHaveText("merged");
  expect(server.read("shop/prices.ts")).toBe(PRICES.replace("= 2;", "= 200;"));
  await expect(page).toHaveTitle("Drover");

  await page.getByRole("link", { name: "Transcript" }).click();
  await expect(page.getByText("Check, with no agent").first()).toBeVisible();
  await expect(page.getByText("Merged into main")).toBeVisible();
  await snapshot(page, "change-transcript");
  await open("/sessions");
  await expect(row(page, "Raise two prices")).toContainText("merged");
  await open("/changes/merged");
  await expect(row(page, "Raise two prices")).toContainText("2 files · checks passed");
  await snapshot(page, "change-list");
});

test.describe("on a phone", () => {
  test.use({ viewport: PHONE, hasTouch: true, colorScheme: "dark" });

  test("comments outlast a reload and go as one message, and a viewer only reads", async ({
    page,
    server,
    model,
    open,
  }) => {
    commitShop(server);
    model.on("Raise two prices", call("shell", { command: `${EDIT}; echo 'exit 0' > check.sh` }), "Raised.");
    model.on("Please address", call("shell", { command: "sed -i 's/= 200;/= 20;/' prices.ts" }), "Lowered.");
    const { id, folder } = await readyChange(server, "Raise two prices");
    await open("/inbox");
    await expect(page.locator(".notice.warn")).toContainText("check.sh");
    await expectFits(page, "change-phone-inbox");

    await page.getByRole("link", { name: "Review" }).tap();
    const prices = page.locator(".diff", { hasText: "prices.ts" });
    await button(prices, "Comment on line 2").tap();
    await page.keyboard.type("Too dear");
    await button(prices, "Comment on removed line 28").tap();
    await page.keyboard.type("Keep this one");
    await page.reload();
    await expect(field(page, "Your comment on prices.ts, line 2")).toHaveValue("Too dear");
    await field(page, "Your comment on prices.ts, line 2").scrollIntoViewIfNeeded();
    await expectFits(page, "change-phone-review");

    const sent = watchChanges(page);
    await button(page, "Send 2 comments…").tap();
    await snapshot(page, "change-phone-send");
    await button(page, "Send").tap();
    await expect(prices).toContainText("price2 = 20;");
    await expect(page.locator(".comment")).toHaveCount(0);
    expect(sent.map(({ path }) => path)).toEqual([`/sessions/${id}/messages`]);
    expect(sent[0].body.text).toContain('"prices.ts", line 2:\n> export const price2 = 200;\n\nToo dear');
    expect(sent[0].body.text).toContain("removed line 28:\n> export const price28 = 28;\n\nKeep this one");
    expect(readFileSync(join(folder, "prices.ts"), "utf8")).toContain("= 20;");

    await page.goto((await server.api("POST", "/pairing-codes", { role: "viewer" })).link);
    await expect(page.getByRole("article")).toContainText("Lowered.");
    await expect(page.getByRole("article").getByRole("button")).toHaveCount(0);
    await page.getByRole("link", { name: "Review" }).tap();
    await expect(prices).toContainText("price2 = 20;");
    await expect(page.getByRole("button", { name: /Comment|Revert|Merge|Discard|Ask/ })).toHaveCount(0);
  });
});

test("a pull request that cannot be opened says why in the inbox, and can be discarded", async ({
  page,
  server,
  model,
  open,
}) => {
  commitShop(server);
  execSync("git branch release", { cwd: server.project, env: server.env });
  model.on("Add a price", call("write", { path: "more.ts", content: "1\n" }));
  await open("/sessions/new");
  await field(page, "Task").fill("Add a price");
  await field(page, "Folder").fill(server.project);
  await page.getByLabel("Work in a git worktree").check();
  await field(page, "Base branch").fill("release");
  await button(page, "Start").click();
  await expect(page.locator(".bar .status")).toHaveText("ready");

  await open("/inbox");
  const card = page.getByRole("article");
  await expect(card).toContainText(/drover\/add-a-price\S* into release/);
  await button(card, "Open a pull request…").click();
  await button(page, "Open a pull request").click();
  await expect(page.getByRole("alert")).toContainText("needs a remote");

  // The forge has no token, so nothing is sent to its address.
  const url = new URL(model.url).origin;
  execSync(`git remote add origin ${url}/owner/shop.git`, { cwd: server.project, env: server.env });
  await server.api("PATCH", "/settings", { forges: { own: { kind: "gitea", url, token_env: "NO_TOKEN" } } });
  await button(page, "Open a pull request").click();
  await expect(card).toContainText("NO_TOKEN");
  await expect(button(card, "Continue…")).toBeVisible();
  await snapshot(page, "change-refused");

  await button(card, "Discard the worktree").click();
  await button(page, "Discard").click();
  await expect(card.locator(".status")).toHaveText("discarded");

  // Only a forge ends a change with work left on a branch, so here the server's reply is edited to say that.
  const kept = { needs_person: true, attention: { kind: "not_merged", text: "It is on the branch kept" } };
  await page.route("**/api/v1/changes/*", async (route) => {
    await route.fulfill({
      json: { ...(await (await route.fetch({ headers: await route.request().allHeaders() })).json()), ...kept },
    });
  });
  await page.reload();
  await expect(card).toContainText(kept.attention.text);
  await expect(card.getByRole("button")).toHaveText(["Dismiss"]);
  await page.unrouteAll({ behavior: "wait" });
  await card.getByRole("link", { name: "Close" }).click();
  await expect(page.getByText("Nothing is waiting for you")).toBeVisible();

  await open("/schedules");
  await button(page, "New schedule").click();
  await field(page, "Task").fill("Mend one test");
  await page.getByLabel("Open a pull request").check();
  await field(page, "Base branch").fill("release");
  await field(page, "Folder").fill(server.project);
  await button(page, "Create").click();
  await expect(row(page, "Mend one test")).toBeVisible();
  const [{ definition }] = (await server.api("GET", "/schedules")).items;
  expect(definition.session).toMatchObject({ pull_request: true, base: "release" });
});

test("the inbox says that a watched forge refuses the token", async ({ page, server, receiver, open }) => {
  commitShop(server);
  execSync(`git remote add origin ${receiver.url}/owner/shop.git`, { cwd: server.project, env: server.env });
  receiver.status = 401;
  await open("/inbox");
  await expect(page.getByText("Nothing is waiting for you")).toBeVisible();

  await server.api("POST", "/secrets", { name: "forge", value: "an-expired-token" });
  const settings = server.read("home/.drover/config.toml");
  const forge = `[forges.work]\nkind = "gitea"\nurl = "${receiver.url}"\ntoken_secret = "forge"\n`;
  const watch = `[[forges.work.watch]]\nrepository = "owner/shop"\nlabel = "drover"\ncwd = "${server.project}"\n`;
  server.write("home/.drover/config.toml", settings + forge + watch);
  const problems = page.getByRole("region", { name: "Problems with forges" });
  await expect(problems).toContainText(/cannot start work on the issues of owner\/shop: .*token/);
  await expect(page.getByText("Nothing else is waiting for you")).toBeVisible();
  await expectFits(page, "change-forge-problem");

  server.write("home/.drover/config.toml", settings);
  await expect(problems).toBeHidden();
});
