"""What the sandbox adds to a command, and what a checkpoint costs beside `git status`. Needs bwrap on PATH."""

import os
import shutil
import statistics
import subprocess
import tempfile
import threading
import time
from http.server import ThreadingHTTPServer
from pathlib import Path

from harness import Server, drover, wait_for
from turns import Model, turn

COMMANDS = 100
FILES = 50_000
ROUNDS = 7


def git(folder: Path, *words: str) -> float:
    began = time.perf_counter()
    identity = ["-c", "user.name=bench", "-c", "user.email=bench@localhost", "-c", "gc.auto=0"]
    subprocess.run(["git", *identity, *words], cwd=folder, env={"PATH": os.defpath}, check=True, capture_output=True)
    return (time.perf_counter() - began) * 1000


def repository(folder: Path) -> Path:
    folder.mkdir()
    git(folder, "init", "-q")
    return folder


def sandbox(server: Server, folder: Path, mechanism: str) -> None:
    def each(mode: str) -> float:
        moments = turn(server, folder, mode, f"commands {COMMANDS}")
        return (moments["turn.finished"] - moments["tool.started"]) / COMMANDS

    inside, bare = map(statistics.median, zip(*[(each("auto"), each("full")) for _ in range(ROUNDS)]))
    print(f"{mechanism}: {inside:.1f} ms a command, {bare:.1f} ms with no sandbox, {inside - bare:.1f} ms more")


def checkpoint(server: Server, folder: Path) -> None:
    empty = change(server, folder)
    for number in range(FILES):
        file = folder / f"crate{number // 1000}/module{number // 20}/{number}.rs"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"pub const NUMBER: u32 = {number};\n" * 30)
    (folder / ".gitignore").write_text("node_modules\n")
    for number in range(2 * FILES):
        file = folder / f"node_modules/package{number // 50}/{number}.js"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"export const number = {number};\n")
    # Git reads again whatever was written in the same second as its index.
    written = time.time()
    wait_for(lambda: time.time() > written + 2, "the files to age")
    git(folder, "add", "-A")
    git(folder, "commit", "-qm", "files")
    # As git itself would by now, or as a clone has them.
    git(folder, "gc", "-q")

    def take() -> tuple[float, float]:
        moments = turn(server, folder, "auto", "changes 1")
        return moments["turn.checkpointed"] - moments["turn.started"], moments["step.started"] - moments["turn.started"]

    first = turn(server, folder, "auto", "changes 1")
    ours, asked, status = map(statistics.median, zip(*[(*take(), git(folder, "status")) for _ in range(ROUNDS)]))
    print(f"checkpoint: {ours:.0f} ms, git status {status:.0f} ms, {ours / status:.1f}x")
    print(f"the first turn that writes: {first['turn.finished'] - first['turn.started']:.0f} ms")
    print(f"the model is asked after {asked:.0f} ms")
    print(f"a command that writes: {change(server, folder):.1f} ms here, {empty:.1f} ms in an empty repository")


def change(server: Server, folder: Path) -> float:
    turns = [turn(server, folder, "auto", f"changes {COMMANDS}") for _ in range(ROUNDS)]
    return statistics.median((moments["turn.finished"] - moments["tool.started"]) / COMMANDS for moments in turns)


def main(root: Path) -> None:
    model, work = ThreadingHTTPServer(("127.0.0.1", 0), Model), repository(root / "work")
    threading.Thread(target=model.serve_forever, daemon=True).start()
    for mechanism in ("namespaces", "bubblewrap", "landlock"):
        home = root / mechanism
        (home / ".ssh").mkdir(parents=True)
        settings = f"""
            model = 'bench/m'
            sandbox = {{ mechanism = '{mechanism}', bubblewrap = '{shutil.which("bwrap")}' }}
            providers.bench = {{ api = 'chat', base_url = 'http://127.0.0.1:{model.server_port}', context_window = 999999 }}
        """
        with drover(home, settings) as server:
            sandbox(server, work, mechanism)
            if mechanism == "namespaces":
                checkpoint(server, repository(root / "large"))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
