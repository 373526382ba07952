// An answer belongs to the item that was on the screen and chosen.

import {
  button,
  call,
  centreOf,
  expect,
  expectAccessible,
  field,
  PHONE,
  snapshot,
  stopClock,
  test,
  watchChanges,
} from "./support/fixtures.js";

const NEVER = new Promise(() => undefined);
const command = (name) => call("shell", { command: `touch ${name}` });
const question = (text) => call("ask", { question: text });
const card = (page) => page.getByRole("article");
const pending = async (server) => (await server.api("GET", "/interactions?status=pending")).items;
const answerElsewhere = (server, { id }, answer) => server.api("POST", `/interactions/${id}/resolution`, answer);
const resolutionOf = ({ id }) => `/interactions/${id}/resolution`;

/** Starts a session for each step, one after the other, and gives all that waits. */
async function queueUp(server, model, ...steps) {
  for (const step of steps) {
    const count = (await pending(server)).length;
    const task = `Task ${model.scripts.size}.`;
    model.on(task, step);
    await server.run(task, { mode: "ask" });
    await expect.poll(() => pending(server)).toHaveLength(count + [step].flat().length);
  }
  return pending(server);
}

test("a reason that is being typed outlasts an answer given elsewhere, and answers nothing", async ({
  page,
  server,
  model,
  open,
}) => {
  const [first] = await queueUp(server, model, command("one"), command("two"), command("three"));
  await open("/inbox");
  await expect(button(page, "Allow")).toBeEnabled();
  const changes = watchChanges(page);
  await page.keyboard.press("d");
  await page.keyboard.type("that ");
  await answerElsewhere(server, first, { decision: "deny" });
  await expect(card(page)).toContainText("Already answered: it was denied.");
  await page.keyboard.type("is a bad job, a banana\n");
  await expect(field(page, "Reason")).toHaveValue("that is a bad job, a banana");
  await expectAccessible(page);
  await snapshot(page, "inbox-already-answered");

  await page.keyboard.press("Escape");
  await page.keyboard.type("aaa");
  await expect(card(page)).toContainText("touch one");
  await page.keyboard.press("j");
  await expect(card(page)).toContainText("touch two");
  expect(changes).toEqual([]);
});

test("presses in quick succession allow one item, and say which", async ({ page, server, model, open }) => {
  const [first, second] = await queueUp(server, model, command("one"), command("two"), command("three"));
  await page.clock.install();
  await open("/inbox");
  await expect(button(page, "Allow")).toBeEnabled();
  await stopClock(page);
  const changes = watchChanges(page);
  await page.keyboard.press("a");
  await expect(card(page)).toContainText("touch two");
  for (const gap of [120, 300, 300, 300, 300]) {
    await page.clock.runFor(gap);
    await page.keyboard.press("a");
  }
  await expect(page.getByText(/^Allowed: Run a command in .* · touch one$/)).toBeVisible();
  await snapshot(page, "inbox-after-an-answer");

  await page.clock.runFor(1000);
  await expect(button(page, "Allow")).toBeEnabled();
  expect(changes.map(({ path }) => path)).toEqual([resolutionOf(first)]);
  await page.keyboard.press("a");
  await expect(card(page)).toContainText("touch three");
  expect(changes.map(({ path }) => path)).toEqual([first, second].map(resolutionOf));
});

test("a held key answers one item, and fills no field", async ({ page, server, model, open }) => {
  const [first, second] = await queueUp(server, model, command("one"), command("two"), question("Why?"));
  await open("/inbox");
  await expect(button(page, "Allow")).toBeEnabled();
  const changes = watchChanges(page);
  await page.keyboard.down("a");
  await expect(card(page)).toContainText("touch two");
  await expect(button(page, "Allow")).toBeEnabled();
  await page.keyboard.down("a");
  await page.keyboard.up("a");

  await page.keyboard.down("d");
  await page.keyboard.down("d");
  await page.keyboard.up("d");
  await expect(field(page, "Reason")).toHaveValue("");
  await page.keyboard.down("Enter");
  await field(page, "Answer").fill("Not yet");
  await expect(button(page, "Submit")).toBeEnabled();
  await page.keyboard.down("Enter");
  await page.keyboard.up("Enter");
  await expect(field(page, "Answer")).toHaveValue("Not yet");
  expect(changes.map(({ path }) => path)).toEqual([first, second].map(resolutionOf));
});

test("j scrolls, gives a question the focus, and no answer goes back to a skipped item", async ({
  page,
  server,
  model,
  open,
}) => {
  await queueUp(server, model, command("one"), command("two"), command("three"), command("four"), question("Why?"));
  await page.setViewportSize({ width: 1000, height: 330 });
  await open("/inbox");
  await expect(card(page)).toContainText("touch one");
  await page.keyboard.press("j");
  await expect(card(page)).toContainText("touch two");
  await expect(button(page, "Allow")).toBeEnabled();
  await page.keyboard.press("a");
  await expect(card(page)).toContainText("touch three");

  await page.keyboard.type("jj", { delay: 50 });
  await expect(field(page, "Answer")).toBeFocused();
  await expect(page.locator(".queue [aria-current=true]")).toBeInViewport({ ratio: 0.95 });
  await page.keyboard.type("ok, a cat");
  await expect(button(page, "Submit")).toBeEnabled();
  await page.keyboard.press("Enter");
  await expect(card(page)).toContainText("You have answered this.");
  await expect.poll(() => model.heard).toContain("ok, a cat");
  expect((await pending(server)).map(({ body }) => body)).toEqual(["touch one", "touch three", "touch four"]);
});

test("at 700 px, and under a dialog, no key answers a card that is not shown", async ({
  page,
  server,
  model,
  open,
}) => {
  await queueUp(server, model, command("one"), command("two"));
  await page.clock.install();
  await page.setViewportSize({ width: 700, height: 800 });
  await open("/inbox");
  await expect(page.getByRole("list", { name: "Waiting" })).toBeVisible();
  const changes = watchChanges(page);
  await page.clock.runFor(2000);
  await page.keyboard.type("ad\n");
  await snapshot(page, "inbox-700");

  await page.keyboard.press("j");
  await expect(card(page)).toContainText("touch one");
  await expect(button(page, "Allow")).toBeEnabled();
  await page.keyboard.press("?");
  await page.locator("dialog :focus").blur();
  await page.keyboard.press("a");
  await page.keyboard.press("Escape");
  await expect(page.getByRole("dialog")).toBeHidden();
  expect(changes).toEqual([]);
});

test.describe("on a phone", () => {
  test.use({ viewport: PHONE, isMobile: true, hasTouch: true });

  test("a half-filled form stays when a second item comes", async ({ page, server, model, open }) => {
    await queueUp(server, model, question("Why?"));
    await open("/inbox");
    await field(page, "Answer").fill("Half of");
    await queueUp(server, model, command("two"));
    await expect(page.getByText("2 waiting")).toBeVisible();
    await expect(field(page, "Answer")).toBeVisible();
    await expect(field(page, "Answer")).toHaveValue("Half of");
    await snapshot(page, "inbox-phone-form");
    await page.getByRole("link", { name: "Back to the inbox" }).tap();
    await expect(page.getByRole("list", { name: "Waiting" })).toBeVisible();
  });

  for (const place of ["the inbox", "a session's page"]) {
    test(`taps in quick succession allow one item in ${place}`, async ({ page, server, model, open }) => {
      const reads = ["/etc/passwd", "/etc/group"].map((path) => call("read", { path }));
      const [first, second] = await queueUp(server, model, reads);
      await page.clock.install();
      await open(place === "the inbox" ? `/inbox/${first.id}` : `/sessions/${first.session_id}`);
      const allow = button(page, "Allow").first();
      await expect(allow).toBeEnabled();
      await allow.scrollIntoViewIfNeeded();
      await stopClock(page);
      const changes = watchChanges(page);
      const spot = await centreOf(allow);
      await page.touchscreen.tap(...spot);
      await expect(card(page)).toHaveText([new RegExp(second.body)]);
      for (const gap of [120, 300, 300, 300]) {
        await page.clock.runFor(gap);
        await page.touchscreen.tap(...spot);
      }
      await page.clock.resume();
      await expect(allow).toBeEnabled();
      expect(changes.map(({ path }) => path)).toEqual([resolutionOf(first)]);
    });
  }
});

test("on a session's page, an answer that is being typed outlasts one given elsewhere", async ({
  page,
  server,
  model,
  open,
}) => {
  const [asked] = await queueUp(server, model, question("Why?"));
  model.on("Task 0.", question("Why?"), command("next"));
  await open(`/sessions/${asked.session_id}`);
  await field(page, "Answer").fill("be");
  const changes = watchChanges(page);
  await answerElsewhere(server, asked, { decision: "submit", content: { answer: "No reason" } });
  await expect(card(page)).toHaveText([/Already answered/, /touch next/]);
  await page.keyboard.type("cause a cat\n");
  await expect(field(page, "Answer")).toHaveValue("because a cat");
  await snapshot(page, "session-already-answered");
  await button(page, "Close").click();
  await expect(card(page)).toHaveCount(1);
  expect(changes).toEqual([]);
});

test("a double click acts once, and not on the button that takes the first one's place", async ({
  page,
  server,
  model,
  open,
}) => {
  model.on("Think", ["Thinking", NEVER]);
  const id = await server.run("Think");
  await page.clock.install();
  await open(`/sessions/${id}`);
  const changes = watchChanges(page);
  async function doubleClick(target, hasActed) {
    await expect(target).toBeEnabled();
    const point = await centreOf(target);
    await stopClock(page);
    await page.mouse.click(...point);
    await hasActed();
    await page.clock.runFor(200);
    await page.mouse.click(...point);
    await page.clock.runFor(1000);
    await page.clock.resume();
  }

  await field(page, "Message").fill("Later");
  await doubleClick(button(page, "Queue"), () => expect(field(page, "Message")).toHaveValue(""));
  await expect(button(page, "Take back")).toHaveCount(1);
  await snapshot(page, "session-queue");
  await server.api("POST", "/schedules", { every_seconds: 3600, prompt: "Review", session: { cwd: server.project } });
  await open("/schedules");
  await doubleClick(button(page, "Pause"), () => expect(button(page, "Resume")).toBeVisible());
  await expect(button(page, "Resume")).toBeVisible();
  expect(changes.map(({ body }) => body)).toMatchObject([{ text: "Later", queue: true }, { paused: true }]);
});
