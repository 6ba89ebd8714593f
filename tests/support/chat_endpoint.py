"""A real HTTP server that speaks OpenAI's chat completions, and answers from a Python function.

with chat_endpoint(lambda request: "Yes") as endpoint:
    settings = ChatModelSettings(model="scripted", endpoint=endpoint.url)
"""

import json
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass(frozen=True)
class Request:
    body: dict
    headers: dict

    @property
    def messages(self):
        return self.body["messages"]

    @property
    def text(self):
        """The last message."""
        return self.messages[-1]["content"]


@dataclass(frozen=True)
class Raw:
    """What a script returns in place of a reply's text, to play a fault."""

    status: int
    body: str = ""
    headers: dict = field(default_factory=dict)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        request = Request(
            json.loads(self.rfile.read(int(self.headers["Content-Length"]))), dict(self.headers)
        )
        self.server.requests.append(request)
        reply = self.server.script(request) if self.path == "/v1/chat/completions" else Raw(404)
        if not isinstance(reply, Raw):
            choice = {"index": 0, "message": {"role": "assistant", "content": reply}, "finish_reason": "stop"}
            reply = Raw(200, json.dumps({"object": "chat.completion", "choices": [choice]}))
        body = reply.body.encode()
        with suppress(ConnectionError):
            self.send_response(reply.status)
            for name, value in {"Content-Length": len(body), **reply.headers}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, *arguments):
        pass


class _Server(ThreadingHTTPServer):
    request_queue_size = 128


@contextmanager
def chat_endpoint(script):
    """`script` takes a Request, in a thread of its own. The server has `url`, `requests` and `script`."""
    with _Server(("127.0.0.1", 0), _Handler) as server:
        server.script, server.requests = script, []
        server.url = f"http://127.0.0.1:{server.server_port}/v1"
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        try:
            yield server
        finally:
            server.shutdown()
            thread.join()
