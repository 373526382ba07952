// The pure parts of reviewing. They need no browser and no server.
import { execSync } from "node:child_process";
import { mkdirSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect, test } from "@playwright/test";
import { findLine, parseComments, placeOf, toMessage } from "../src/changes/comments.ts";
import { countOpen, pairUp, reviewFiles } from "../src/changes/files.ts";
import { checksInBrief, placeInQueue } from "../src/changes/state.ts";
import { webAddress } from "../src/format.ts";
import { Transcript } from "../src/sessions/transcript.ts";
import { parsePatch } from "../src/ui/patch.ts";

const ODD_NAMES = ["a b/c.txt", "café.txt", 'say "hi"\\.txt', "tab\there", "line\nbreak", "ends with a space "];
const patchOf = (...lines) => parsePatch(["--- a/f", "+++ b/f", ...lines].join("\n"));

for (const quotePath of [true, false]) {
  test(`git's odd names, renames and binary files are read, with quotePath ${quotePath}`, () => {
    const cwd = test.info().outputPath();
    const env = { PATH: process.env.PATH, HOME: cwd };
    const run = (command) => execSync(command, { cwd, env, encoding: "utf8" });
    const write = (name, content) => {
      mkdirSync(dirname(join(cwd, name)), { recursive: true });
      writeFileSync(join(cwd, name), content);
    };
    write("old name", "moved\n");
    write("link", "a file\n");
    const base = run("git init -q && git add -A && git write-tree").trim();
    for (const name of ODD_NAMES) {
      write(name, "++ b/not a header\n");
      write(`${name}.bin`, "\0");
    }
    write("empty", "");
    run("mv 'old name' 'néw b\tname' && ln -sf empty link && git add -A");
    const patch = run(`git -c core.quotePath=${quotePath} diff --cached -M ${base}`);

    const files = reviewFiles({ patch, changes: [{ path: "huge", kind: "added" }] });
    const shown = Object.fromEntries(files.map(({ path, lines }) => [path, lines.at(-1).text]));
    expect(shown).toEqual({
      ...Object.fromEntries(ODD_NAMES.map((name) => [name, "++ b/not a header"])),
      ...Object.fromEntries(ODD_NAMES.map((name) => [`${name}.bin`, "A binary file."])),
      "néw b\tname": expect.stringContaining("rename to"),
      empty: "An empty file.",
      link: "\\ No newline at end of file",
      huge: "The diff leaves this file out.",
    });
    expect(files.find(({ path }) => path === "link")).toMatchObject({ insertions: 1, deletions: 1 });
  });
}

test("side by side, removed lines stand beside those that replace them", () => {
  const [{ lines }] = patchOf("@@ -1,4 +1,5 @@ fn main", "-a", "-b", "+A", " c", "-d", "+D", "+E", "+F");
  expect(lines[0].hunk).toBe("@@ -1,4 +1,5 @@");
  const rows = pairUp(lines.slice(1)).map(({ left, right }) => `${left?.text ?? ""}|${right?.text ?? ""}`);
  expect(rows).toEqual(["a|A", "b|", "c|c", "d|D", "|E", "|F"]);
});

test("only the first files of a large diff start open", () => {
  const files = (...sizes) => sizes.map((size) => ({ lines: Array(size) }));
  expect([files(5, 5), files(5, 5, 1), files(50, 1)].map((some) => countOpen(some, 10))).toEqual([2, 2, 1]);
});

test("a comment follows its line, and never lands on another", () => {
  const first = patchOf("@@ -1 +1,3 @@", "-x", "+x\r", "+}", "+}");
  const [, removed, added, , brace] = first[0].lines;
  for (const line of [removed, added, brace]) expect(findLine(placeOf("f", line), first)).toBe(line);

  const later = patchOf("@@ -0,0 +1,5 @@", "+new", "+x", "+y", "+}", "+}");
  expect(findLine(placeOf("f", added), later).after).toBe(2);
  expect(findLine(placeOf("f", brace), later)).toBeUndefined();
  expect(findLine(placeOf("f", removed), later)).toBeUndefined();
  expect(findLine(placeOf("other", added), later)).toBeUndefined();
});

test("comments make one message, in the order of the files", () => {
  const comments = [
    { path: "b\n.ts", number: 2, isRemoved: true, quote: "gone()", text: "Keep this.\n" },
    { path: "a.ts", number: 10, isRemoved: false, quote: "  x = 1", text: "Why 1?" },
  ];
  expect(toMessage("Add a test.", comments).split("\n\n---\n").slice(1)).toEqual([
    '"a.ts", line 10:\n>   x = 1\n\nWhy 1?',
    '"b\\n.ts", removed line 2:\n> gone()\n\nKeep this.',
    "Add a test.",
  ]);
  expect(toMessage(" More. ", [])).toBe("More.");
  const { quote } = placeOf("f", { kind: "added", after: 1, text: `x${"😀".repeat(500)}` });
  expect(quote).toBe(`x${"😀".repeat(149)}…`);
});

test("damaged storage gives the comments that are whole", () => {
  const whole = { id: "1", path: "f", number: 1, quote: "", text: "Hm" };
  expect(parseComments(JSON.stringify([null, { id: "2" }, whole]))).toEqual([whole]);
  for (const stored of [null, "{", "{}", "null"]) expect(parseComments(stored)).toEqual([]);
});

test("a change's state is put in words", () => {
  expect(checksInBrief({ checks: [{ passed: true }, { passed: true, stale: true }] })).toBe("checks stale");

  const queued = (session_id, stage, second, queue = "main") => ({
    session_id,
    merge: { queue, stage, since: `2026-01-01T00:00:0${second}Z`, rounds: 1 },
  });
  const own = queued("own", "waiting", 5);
  const others = [queued("a", "mending", 1), queued("b", "waiting", 2, "other"), queued("c", "waiting", 6), {}];
  expect(placeInQueue(own, [own, ...others])).toBe("Next in the queue");
  expect(placeInQueue(own, [own, queued("d", "landing", 7), queued("e", "waiting", 4)])).toBe("Number 3 in the queue");
});

test("only a web page's address is a link", () => {
  expect(webAddress("HTTPS://forge.example/1")).toBe("HTTPS://forge.example/1");
  for (const url of ["javascript:alert(1)//https://", "data:text/html,x", "//forge.example", null])
    expect(webAddress(url)).toBeUndefined();
});

test("a transcript tells what Drover did with the change", () => {
  const transcript = new Transcript();
  const events = [
    ["turn.started", { turn: 1 }],
    ["call.made", { call: { id: "c", name: "shell", arguments: "{}" }, duty: { type: "setup" } }],
    ["change.action_finished", { outcome: { type: "done" } }],
    ["change.action_finished", { outcome: { type: "opened", number: 7, url: "https://forge.example/7" } }],
    ["turn.started", { turn: 2, only_runs: "verify" }],
    ["change.sent_back", { message_id: "m", reason: "lint failed" }],
    ["message.added", { id: "m", role: "user", text: "The log" }],
    ["change.paused", { kind: "base_fails", text: "main fails too" }],
    ["merge.stopped", { reason: "it conflicts", by_person: false }],
  ];
  events.forEach(([type, data], seq) => transcript.apply({ type, data, seq }));
  expect(transcript.entries).toMatchObject([
    { kind: "call", purpose: "setup" },
    { text: "Opened pull request #7", url: "https://forge.example/7" },
    { tone: "warn", text: "Sent back to the agent: lint failed" },
    { kind: "folded", text: "The log" },
    { tone: "warn", text: "main fails too" },
    { tone: "warn", text: "Not merged: it conflicts" },
  ]);
  expect(transcript.standingTurns()).toEqual([1]);
});
