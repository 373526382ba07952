"""Each cost at ten times the usual size: a long session, a full store, and many streams."""

import json
import resource
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness import drover, post_all, usage
from peers import start_drover, workspace
from timed import Timed
from turns import open_route, turn

STEPS, SESSIONS, STREAMS = 10_000, 100_000, 1000
WAKING_STEPS = 188


def long_session(model: Timed, home: Path) -> None:
    with drover(home, model.settings()) as server:
        turn(server, home / "work", "auto", task := f"TASK-steps-{STEPS}-long")
        steps, memory = model.steps(task), usage(server.pid)[1]
    first, usual, last = (statistics.median(steps[end - 100 : end]) for end in (100, STEPS // 10, STEPS))
    size = model.seen[task][-1][1] / 1e6
    print(f"a step: {first:.1f} ms at first, {usual / first:.2f}x by {STEPS // 10}, {last / first:.2f}x by {STEPS}")
    print(f"by then a request has {size:.1f} MB, and Drover {memory:.0f} MiB")


def waking(model: Timed, home: Path) -> None:
    """How long an idle session takes to accept a message."""
    with drover(home, model.settings()) as server:
        waits = []
        for steps in (1, WAKING_STEPS):
            turn(server, home / "work", "auto", f"TASK-calls-{steps}-waking")
            route = "/sessions/" + json.load(open_route(server, "/sessions"))["items"][0]["id"]
            taken = []
            for _ in range(15):
                time.sleep(0.5)
                began = time.monotonic()
                open_route(server, f"{route}/messages", {"text": "Go on."}).read()
                taken.append((time.monotonic() - began) * 1000)
            waits.append(statistics.median(taken))
    print(f"a message is accepted in {waits[0]:.1f} ms after 16 calls, and {waits[1]:.1f} ms after {16 * WAKING_STEPS}")


def full_store(model: Timed, home: Path) -> None:
    with drover(home, model.settings()) as server:
        made = 0
        while made < SESSIONS:
            made += post_all(server, home, "/sessions", {"cwd": str(home / "work"), "title": "one of many"})
        for route in ["/sessions", "/sessions?q=many", "/status"]:
            began = time.monotonic()
            open_route(server, route).read()
            print(f"with {made} sessions, GET {route} takes {(time.monotonic() - began) * 1000:.0f} ms")
    start_drover(f"with {made} sessions", home)


def many_streams(model: Timed, home: Path) -> None:
    with drover(home, model.settings()) as server, ThreadPoolExecutor(STREAMS) as pool:
        turns = []
        for number in range(STREAMS):
            turns.append(pool.submit(turn, server, home / "work", "full", f"TASK-held-200-s{number}"))
            if not model.holding.acquire(timeout=60):
                raise SystemExit("a stream has not begun")
        memory = usage(server.pid)[1]
        model.release.set()
        for one in turns:
            one.result()
        print(f"{STREAMS} sessions in mid-stream, each with a reader: {memory:.0f} MiB")


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    for measure in (waking, many_streams, full_store, long_session):
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
            measure(Timed(), workspace(Path(scratch)))
