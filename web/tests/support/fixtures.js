import { test as base, expect } from "@playwright/test";
import axe from "axe-core";
import { Guarded } from "./guarded.js";
import { Model } from "./model.js";
import { Receiver } from "./receiver.js";
import { Server } from "./server.js";

export { expect };
export { call } from "./model.js";
export const PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg==";
export const PHONE = { width: 390, height: 844 };

function standIn(Kind) {
  // eslint-disable-next-line no-empty-pattern -- Playwright reads a fixture's needs from this pattern
  return async ({}, use) => {
    const standIn = new Kind();
    await standIn.start();
    await use(standIn);
    standIn.stop();
  };
}

export const test = base.extend({
  hasProvider: [true, { option: true }],

  model: standIn(Model),
  guarded: standIn(Guarded),
  receiver: standIn(Receiver),

  server: async ({ model, hasProvider }, use) => {
    const server = new Server();
    const settings = `model = "main/scripted"\n[providers.main]\napi = "chat"\nbase_url = "${model.url}"\n`;
    if (hasProvider) server.write("home/.drover/config.toml", settings);
    await server.start();
    await use(server);
    await server.remove();
    expect(model.refusals).toEqual([]);
  },

  /** Any test fails on an uncaught error, or on something that the content security policy had to block. */
  page: async ({ page }, use) => {
    const faults = [];
    page.on("pageerror", (error) => faults.push(error.message));
    page.on("console", (message) => message.text().includes("Content Security Policy") && faults.push(message.text()));
    await use(page);
    expect(faults).toEqual([]);
  },

  /** Goes to a screen, signing in by a link the first time. */
  open: async ({ page, server }, use) => {
    await use(async (path, role = "owner") => {
      if (page.url() === "about:blank") {
        await page.goto((await server.api("POST", "/pairing-codes", { role })).link);
        await expect(page.getByRole("navigation", { name: "Main" })).toBeVisible();
      }
      await page.goto(`${server.url}/#${path}`);
    });
  },
});

export const button = (scope, name) => scope.getByRole("button", { name, exact: true });
export const row = (scope, text) => scope.getByRole("listitem").filter({ hasText: text });
export const field = (scope, label) => scope.getByLabel(label, { exact: true });

/** A list that grows by the path and body of each change that the page sends from now on. */
export function watchChanges(page) {
  const changes = [];
  page.on("request", (request) => {
    const path = new URL(request.url()).pathname.replace("/api/v1", "");
    if (request.method() !== "GET") changes.push({ path, body: request.postDataJSON() });
  });
  return changes;
}

/** Stops the page's timers, so that only `page.clock.runFor` lets time pass. It needs `page.clock.install`. */
export async function stopClock(page) {
  await page.clock.pauseAt((await page.evaluate(() => Date.now())) + 5000);
}

export async function centreOf(locator) {
  const { x, y, width, height } = await locator.boundingBox();
  return [x + width / 2, y + height / 2];
}

/** With SCREENSHOTS naming a folder, saves the screen there. */
export async function snapshot(page, name) {
  if (process.env.SCREENSHOTS) await page.screenshot({ path: `${process.env.SCREENSHOTS}/${name}.png` });
}

export async function expectAccessible(page) {
  await expect(page.getByRole("status", { name: "Loading" })).toHaveCount(0);
  if (!(await page.evaluate("'axe' in window"))) await page.evaluate(axe.source);
  const { violations } = await page.evaluate(
    "axe.run({ resultTypes: ['violations'] }).then(({ violations }) => ({ violations }))",
  );
  expect
    .soft(
      violations.flatMap(({ id, nodes }) => nodes.map(({ html }) => `${id}: ${html}`)),
      page.url(),
    )
    .toEqual([]);
}

/** Checks and saves the screen at both sizes. */
export async function inspect(page, name) {
  const desktop = page.viewportSize();
  for (const [size, viewport] of Object.entries({ phone: PHONE, desktop })) {
    await page.setViewportSize(viewport);
    await expectAccessible(page);
    await snapshot(page, `${name}-${size}`);
  }
}
