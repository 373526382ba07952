"""A scripted model, and the timing of one turn on it."""

import json
from datetime import datetime
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from typing import Any
from urllib.request import ProxyHandler, Request, build_opener

from harness import Server

CALLS = {
    "commands": ("shell", {"command": "true"}),
    "changes": ("shell", {"command": "date +%N > changed"}),
    "children": ("spawn", {"task": "commands 0"}),
    "questions": ("ask", {"question": "Go on?"}),
}


class Model(BaseHTTPRequestHandler):
    """Answers `commands N` with that many at once, and `steps N` with a search in each of that many steps.

    `reads N` reads the files that are named by the numbers below it.
    `changes N` runs that many commands that write a file, `children 1` starts a child, and `questions 1` asks one.
    """

    def do_POST(self) -> None:
        messages = json.loads(self.rfile.read(int(self.headers["content-length"])))["messages"]
        (kind, number), steps = messages[1]["content"].split(), len(messages) // 2 - 1
        if kind == "steps":
            count, function = (
                int(steps <= int(number)),
                {"name": "glob", "arguments": f'{{"pattern": "{steps}", "path": "empty"}}'},
            )
        elif kind == "reads":
            count, function = 0 if steps else int(number), {}
        else:
            name, arguments = CALLS[kind]
            count, function = 0 if steps else int(number), {"name": name, "arguments": json.dumps(arguments)}
        functions = [function or {"name": "read", "arguments": f'{{"path": "{index}"}}'} for index in range(count)]
        calls = [{"index": index, "id": f"c{index}", "function": own} for index, own in enumerate(functions)]
        choice = {"delta": {"content": "done", "tool_calls": calls}, "finish_reason": "stop"}
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.end_headers()
        self.wfile.write(f"data: {json.dumps({'choices': [choice]})}\n\ndata: [DONE]\n\n".encode())

    def log_message(self, format: str, *args: object) -> None:
        pass


def open_route(server: Server, path: str, body: object = None, accept: str = "application/json") -> Any:
    headers = {"authorization": f"Bearer {server.token}", "content-type": "application/json", "accept": accept}
    data = None if body is None else json.dumps(body).encode()
    return build_opener(ProxyHandler({})).open(Request(f"{server.url}/api/v1{path}", data, headers))


def turn(server: Server, folder: Path, mode: str, task: str) -> dict[str, float]:
    """Runs one in a new session, and gives the millisecond of the first event of each type."""

    session = json.load(open_route(server, "/sessions", {"cwd": str(folder), "mode": mode, "title": "bench"}))["id"]
    open_route(server, f"/sessions/{session}/messages", {"text": task})
    moments: dict[str, float] = {}
    for line in open_route(server, f"/sessions/{session}/events", accept="text/event-stream"):
        event = json.loads(line[6:]) if line.startswith(b"data: ") else {}
        if "at" in event:
            moments.setdefault(event["type"], datetime.fromisoformat(event["at"]).timestamp() * 1000)
            if event["data"].get("outcome") not in (None, "ok", "completed"):
                raise SystemExit(event)
        if "turn.finished" in moments:
            break
    return moments
