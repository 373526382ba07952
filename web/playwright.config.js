import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";
import { defineConfig } from "@playwright/test";

const executablePath = ["chromium", "chromium-browser", "google-chrome"]
  .flatMap((name) => process.env.PATH.split(delimiter).map((folder) => join(folder, name)))
  .find(existsSync);
if (!executablePath) throw new Error("no Chromium was found on PATH; install the chromium package");

export default defineConfig({
  workers: 2,
  reporter: "list",
  timeout: 120_000,
  expect: { timeout: 15_000 },
  use: {
    launchOptions: { executablePath, args: ["--disable-gpu", "--disable-quic"] },
    viewport: { width: 1280, height: 800 },
    actionTimeout: 15_000,
  },
});
