"""A model on loopback that streams some words and then says no more until it is released."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class StallingModel:
    """Its first answer stalls after `words`. Later ones are "Done." and end at once."""

    def __init__(self, words):
        self.requests = []
        self.stalled = threading.Event()
        self._released = threading.Event()
        model = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers["Content-Length"]))
                model.requests.append(json.loads(body))
                stalls = len(model.requests) == 1
                self.send_response(200)
                self.send_header("Content-Type", "text/event-stream")
                self.end_headers()
                for word in words if stalls else ["Done."]:
                    self.send({"delta": {"role": "assistant", "content": word}})
                if stalls:
                    model.stalled.set()
                    model._released.wait()
                self.send({"delta": {}, "finish_reason": "stop"})

            def send(self, choice):
                chunk = {"choices": [{"index": 0, **choice}]}
                self.wfile.write(f"data: {json.dumps(chunk)}\n\n".encode())

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self._server.handle_error = lambda *_: None  # a cancel breaks the pipe
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._released.set()
        self._server.shutdown()
        self._server.server_close()
