"""Drover beside goose and opencode, on one scripted model. Needs both on PATH, with rg."""

import json
import os
import shutil
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.request import ProxyHandler, Request, build_opener

from harness import BINARY, Server, drover, unused_port, usage, wait_for
from timed import Timed
from turns import turn

STEPS, SESSIONS, DELTAS = 200, 50, 200
# A process id, and what runs one task in a new session.
Agent = tuple[int, Callable[[str], object]]


def fetch(url: str, body: object = None) -> bytes:
    request = Request(url, None if body is None else json.dumps(body).encode(), {"content-type": "application/json"})
    return bytes(build_opener(ProxyHandler({})).open(request, timeout=1 if body is None else 600).read())


@contextmanager
def healthy(name: str, words: list[str], route: str, home: Path, variables: dict[str, str]) -> Iterator[Server]:
    """Starts a server, and says how long that took and what it holds when idle."""

    def answers() -> bool:
        try:
            return bool(fetch(url + route))
        except OSError:
            return False

    port, began = unused_port(), time.monotonic()
    url, env = f"http://127.0.0.1:{port}", {"HOME": str(home), "PATH": os.environ["PATH"], **variables}
    command, quiet = [word.replace("PORT", str(port)) for word in words], subprocess.DEVNULL
    with subprocess.Popen(command, env=env, cwd=home / "work", stdout=quiet, stderr=quiet) as process:
        try:
            wait_for(answers, name)
            ready = (time.monotonic() - began) * 1000
            time.sleep(1)
            print(f"{name}: healthy after {ready:.0f} ms, {usage(process.pid)[1]:.0f} MiB when idle")
            yield Server(process.pid, url, "")
        finally:
            process.terminate()


def start_drover(name: str, home: Path) -> None:
    with healthy(name, [str(BINARY), "serve", "--listen", "127.0.0.1:PORT"], "/healthz", home, {}):
        pass


@contextmanager
def own(model: Timed, home: Path) -> Iterator[Agent]:
    with drover(home, model.settings()):
        pass
    start_drover("drover", home)
    with drover(home, model.settings()) as server:
        yield server.pid, lambda task: turn(server, home / "work", "auto", task)


@contextmanager
def goose(model: Timed, home: Path) -> Iterator[Agent]:
    settings = {"PROVIDER": "openai", "MODEL": "m", "MODE": "auto", "DISABLE_KEYRING": "1", "TELEMETRY_OFF": "1"}
    settings |= {"DISABLE_SESSION_NAMING": "true", "CONTEXT_LIMIT": "9999999", "SERVER__SECRET_KEY": "bench"}
    variables = {f"GOOSE_{name}": value for name, value in settings.items()}
    variables |= {"OPENAI_HOST": model.url, "OPENAI_API_KEY": "none", "HOME": str(home), "PATH": os.environ["PATH"]}
    for name in ["goose, at first", "goose"]:
        with healthy(
            name, ["goose", "serve", "--port", "PORT", "--with-builtin", "developer"], "/health", home, variables
        ):
            pass
    # Its server speaks ACP over a WebSocket. This is the same agent on stdio.
    command, pipe = ["goose", "acp", "--with-builtin", "developer"], subprocess.PIPE
    with subprocess.Popen(
        command, env=variables, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, bufsize=0
    ) as agent:
        replies: dict[str, Any] = {}

        def listen() -> None:
            with open(agent.stdout.fileno() if agent.stdout else 0, "rb", closefd=False) as lines:
                for message in (json.loads(line) for line in lines if b'"method"' not in line[:40]):
                    replies[message["id"]] = message

        def ask(key: str, method: str, params: object) -> Any:
            line = json.dumps({"jsonrpc": "2.0", "id": key, "method": method, "params": params})
            os.write(agent.stdin.fileno() if agent.stdin else 1, f"{line}\n".encode())
            while key not in replies and agent.poll() is None:
                time.sleep(0.02)
            return replies[key]["result"]

        def run(task: str) -> object:
            session = ask(f"new {task}", "session/new", {"cwd": str(home / "work"), "mcpServers": []})["sessionId"]
            return ask(task, "session/prompt", {"sessionId": session, "prompt": [{"type": "text", "text": task}]})

        with ThreadPoolExecutor(1) as reader:
            reader.submit(listen)
            try:
                ask("first", "initialize", {"protocolVersion": 1, "clientCapabilities": {}})
                yield agent.pid, run
            finally:
                agent.terminate()


@contextmanager
def opencode(model: Timed, home: Path) -> Iterator[Agent]:
    options = {"baseURL": f"{model.url}/v1", "apiKey": "none"}
    provider = {"npm": "@ai-sdk/openai-compatible", "options": options, "models": {"m": {}}}
    settings = {"model": "bench/m", "provider": {"bench": provider}, "permission": {"*": "allow"}, "snapshot": False}
    variables = {"OPENCODE_CONFIG_CONTENT": json.dumps(settings), "OPENCODE_DISABLE_MODELS_FETCH": "1"}
    with healthy(
        "opencode", ["opencode", "serve", "--pure", "--port", "PORT"], "/global/health", home, variables
    ) as server:

        def run(task: str) -> object:
            session = json.loads(fetch(f"{server.url}/session", {"title": "bench"}))["id"]
            return fetch(f"{server.url}/session/{session}/message", {"parts": [{"type": "text", "text": task}]})

        yield server.pid, run


def measure(name: str, model: Timed, agent: Agent) -> None:
    pid, run = agent
    run(f"TASK-deltas-1-{name}")
    tasks, before = [f"TASK-deltas-{DELTAS}-{name}{number}" for number in range(SESSIONS)], usage(pid)[0]
    with ThreadPoolExecutor(SESSIONS) as pool:
        list(pool.map(run, tasks))
    cpu, memory = usage(pid)
    run(task := f"TASK-steps-{STEPS}-{name}")
    if len(model.seen[task]) != STEPS + 1 or not all(model.seen[one] for one in tasks):
        raise SystemExit(f"{name} has not done its tasks")
    print(f"{name}: {SESSIONS} sessions of {DELTAS} deltas take {cpu - before:.2f} CPU s and {memory:.0f} MiB")
    step, size = statistics.median(model.steps(task)), model.seen[task][0][1]
    print(f"{name}: a step takes {step:.1f} ms; the first request has {size / 1000:.1f} KB")


def workspace(home: Path) -> Path:
    (home / "work").mkdir(parents=True)
    (home / "work/note").write_text("a note\n")
    subprocess.run(["git", "init", "-q"], cwd=home / "work", env={"PATH": os.defpath}, check=True)
    return home


def main(root: Path) -> None:
    model = Timed()
    for name, start in [("drover", own), ("goose", goose), ("opencode", opencode)]:
        with start(model, workspace(root / name)) as agent:
            measure(name, model, agent)
        shutil.rmtree(root / name, ignore_errors=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        main(Path(scratch))
