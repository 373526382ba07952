"""How long other writes wait while a session of 2,000 calls, each with 20 KB of output, is deleted."""

import json
import random
import string
import tempfile
import threading
import time
from http.server import ThreadingHTTPServer
from pathlib import Path
from urllib.request import ProxyHandler, Request, build_opener

from harness import Server, drover
from turns import Model, open_route, turn

STEPS = 2_000
FILE_WORDS = 2_500


def fill(folder: Path) -> None:
    dice = random.Random(1)
    words = ["".join(dice.choices(string.ascii_lowercase, k=7)) for _ in range(50_000)]
    for step in range(STEPS):
        lines = (" ".join(dice.choices(words, k=10)) for _ in range(FILE_WORDS // 10))
        (folder / str(step)).write_text("\n".join(lines))


def delete(server: Server, session: str) -> None:
    headers = {"authorization": f"Bearer {server.token}"}
    build_opener(ProxyHandler({})).open(
        Request(f"{server.url}/api/v1/sessions/{session}", None, headers, method="DELETE")
    )


def main(root: Path) -> None:
    model, work = ThreadingHTTPServer(("127.0.0.1", 0), Model), root / "work"
    threading.Thread(target=model.serve_forever, daemon=True).start()
    work.mkdir()
    fill(work)
    settings = f"""
        model = 'bench/m'
        turn_limits.unpriced_tokens = 0
        providers.bench = {{ api = 'chat', base_url = 'http://127.0.0.1:{model.server_port}', context_window = 999999999 }}
    """
    with drover(root, settings) as server:
        turn(server, work, "auto", f"reads {STEPS}")
        session = json.load(open_route(server, "/sessions"))["items"][0]["id"]
        store = root / ".drover/drover.db"
        size, began, waits = store.stat().st_size, time.perf_counter(), []
        deleting = threading.Thread(target=delete, args=(server, session))
        deleting.start()
        while deleting.is_alive():
            sent = time.perf_counter()
            open_route(server, "/sessions", {"cwd": str(work)}).read()
            waits.append((time.perf_counter() - sent) * 1000)
        print(
            f"the deletion took {time.perf_counter() - began:.1f} s; the longest of {len(waits)} writes {max(waits):.0f} ms"
        )
        print(f"the store went from {size >> 20} to {store.stat().st_size >> 20} MiB")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
