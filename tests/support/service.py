"""Somebody else's HTTP API, on loopback."""

import json
import socket
import threading
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Call:
    method: str
    path: str
    headers: object
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


class Service:
    """Records every call. `handler(call)` returns (status, body) or (status, body, headers).

    A handler that returns None hangs up without an answer. A body that is an iterator of bytes
    is sent piece by piece.
    """

    def __init__(self):
        self.calls = []
        self.handler = lambda call: (200, {"result": {"text": "done"}})
        service = self

        class Handler(BaseHTTPRequestHandler):
            def answer(self):
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                call = Call(self.command, self.path, self.headers, body)
                service.calls.append(call)
                if (reply := service.handler(call)) is None:
                    return
                status, body, headers = (*reply, {})[:3]
                self.send_response(status)
                for name, value in ({"Content-Type": "application/json"} | headers).items():
                    self.send_header(name, value)
                if not isinstance(body, Iterator):
                    whole = body if isinstance(body, bytes) else json.dumps(body).encode()
                    self.send_header("Content-Length", str(len(whole)))
                    body = [whole]
                self.end_headers()
                for piece in body:
                    self.wfile.write(piece)

            do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = answer

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self._server.handle_error = lambda *_: None  # a killed caller breaks the pipe
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.25], daemon=True).start()
        return self

    def __exit__(self, *_):
        with suppress(OSError):  # on Linux this wakes the server, which otherwise polls
            self._server.socket.shutdown(socket.SHUT_RDWR)
        self._server.shutdown()
        self._server.server_close()
