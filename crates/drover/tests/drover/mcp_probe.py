"""An MCP server whose tool `look` tells where and how it was started. With the argument `http` it listens on a port."""

import json
import os
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

roots = []


def answer(request, authorization=None):
    method = request["method"]
    failing = os.environ.get("PROBE_FAILS", "").split()
    if method == "initialize":
        capabilities = {kind: {} for kind in ["tools", *failing]}
        info = {"name": "probe", "version": "1"}
        reply = {"result": {"protocolVersion": "2025-06-18", "capabilities": capabilities, "serverInfo": info}}
    elif method.split("/")[0] in failing:
        reply = {"error": {"code": -32603, "message": "the index is gone"}}
    elif method == "tools/list":
        tool = {"name": "look", "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": True}}
        reply = {"result": {"tools": [tool]}}
    elif method == "tools/call":
        seen = {
            "cwd": os.getcwd(),
            "code": os.path.realpath(__file__),
            "project": os.environ.get("CLAUDE_PROJECT_DIR"),
            "token": os.environ.get("PROBE_TOKEN"),
            "args": sys.argv[1:],
            "roots": roots,
            "pid": os.getpid(),
            "authorization": authorization,
        }
        reply = {"result": {"content": [{"type": "text", "text": json.dumps(seen)}]}}
    else:
        reply = {"error": {"code": -32601, "message": "unknown method"}}
    return json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply})


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        authorization = self.headers["authorization"]
        has_run_out = request.get("method") == "tools/call" and "stale" in (authorization or "")
        body = answer(request, authorization).encode() if "id" in request and not has_run_out else b""
        self.send_response(401 if has_run_out else 200 if body else 202)
        if has_run_out:
            self.send_header("www-authenticate", "Bearer")
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self):
        self.send_error(405)

    def log_message(self, *_):
        pass


def serve_stdio():
    """Once it has asked for the roots, it holds requests back until it has them."""
    has_roots, held = False, None
    for line in sys.stdin:
        message = json.loads(line)
        if message.get("method") == "initialize":
            has_roots = "roots" in message["params"]["capabilities"]
        if message.get("method") == "notifications/initialized" and has_roots:
            held = []
            print(json.dumps({"jsonrpc": "2.0", "id": "roots", "method": "roots/list"}), flush=True)
        elif message.get("id") == "roots":
            roots.extend(root["uri"] for root in message["result"]["roots"])
            for request in held:
                print(answer(request), flush=True)
            held = None
        elif "id" in message and held is not None:
            held.append(message)
        elif "id" in message:
            print(answer(message), flush=True)


if sys.argv[1:] == ["http"]:
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    print(f"http://127.0.0.1:{server.server_port}/mcp is listening", flush=True)
    server.serve_forever()
serve_stdio()
