"""A scripted model for any agent, which notes when each request comes and each reply leaves."""

import json
import re
import threading
import time
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

TASK = re.compile(rb"TASK-(steps|deltas|held|calls)-(\d+)-\w+")
SHELL = re.compile(rb'"name": ?"(\w*(?:shell|bash))"')


class Timed(ThreadingHTTPServer):
    """`TASK-KIND-N-NAME` gets N `steps` of one command, N `deltas`, as many `held` in the middle, or N steps of `calls`."""

    request_queue_size = 2048

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        # For each task: when each request came, its bytes, and when its reply left.
        self.seen: dict[str, list[tuple[float, int, float]]] = defaultdict(list)
        self.holding, self.release = threading.Semaphore(0), threading.Event()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def settings(self) -> str:
        provider = f"{{ api = 'chat', base_url = '{self.url}/v1', context_window = 999999999 }}"
        # A turn of thousands of steps would stop to ask.
        limits = "turn_limits.unpriced_tokens = 0"
        return f"model = 'bench/m'\ntitles = false\n{limits}\nproviders.bench = {provider}\n"

    def steps(self, task: str) -> list[float]:
        """Milliseconds from the end of each reply until the next request has come."""
        return [(later[0] - earlier[2]) * 1000 for earlier, later in zip(self.seen[task], self.seen[task][1:])]

    def handle_error(self, request: Any, client_address: Any) -> None:
        """A server that is killed hangs up."""


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Timed

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["content-length"]))
        came, task = time.monotonic(), TASK.search(body)
        shell = SHELL.search(body, max(body.find(b'"tools"'), 0))
        name, kind, count = (task[0].decode(), task[1], int(task[2])) if task and shell else ("", b"deltas", 1)
        step, calls = len(self.server.seen[name]), []
        if kind == b"steps" and shell and step < count:
            calls = [(shell[1].decode(), {"command": f"head -n {step + 1} note | cat"})]
        if kind == b"calls" and step < count:
            calls = [("glob", {"pattern": f"{step}.{number}"}) for number in range(16)]
        deltas: list[object] = [{"content": f"w{number} "} for number in range(count if kind in b"deltas held" else 1)]
        for index, (tool, arguments) in enumerate(calls):
            function = {"name": tool, "arguments": json.dumps(arguments)}
            deltas.append({"tool_calls": [{"index": index, "id": f"c{step}_{index}", "function": function}]})
        choices = [{"index": 0, "delta": delta} for delta in deltas]
        choices.append({"index": 0, "delta": {}, "finish_reason": "tool_calls" if calls else "stop"})
        chunks = [json.dumps({"id": "r", "model": "m", "created": 1, "choices": [choice]}) for choice in choices]
        frames = [f"data: {chunk}\n\n".encode() for chunk in [*chunks, "[DONE]"]]
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.send_header("content-length", str(sum(map(len, frames))))
        self.end_headers()
        self.wfile.write(b"".join(frames[: len(frames) // 2]))
        if kind == b"held":
            self.server.holding.release()
            self.server.release.wait()
        self.server.seen[name].append((came, len(body), time.monotonic()))
        self.wfile.write(b"".join(frames[len(frames) // 2 :]))

    def log_message(self, format: str, *args: object) -> None:
        pass
