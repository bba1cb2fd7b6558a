"""The outside service: an HTTP API and an MCP server that answer a write as they are told to."""

import threading
from dataclasses import dataclass

from support.outside import Outside

HANG_UP = "hang up"
STALL = "stall"
ANSWERS = {
    "1xx": range(100, 200),
    "2xx": range(201, 300),
    "303": [303],
    "307 or 308": [307, 308],
    "another 3xx": [300, 301, 302, 304, 305, 306, 399],
    "4xx": range(400, 500),
    "429": [429],
    "5xx": range(500, 600),
    "502 to 504": [502, 503, 504],
    "no answer": [HANG_UP],
}


@dataclass(frozen=True)
class Write:
    key: str
    payload: dict
    answer: int | str

    @property
    def acted(self):
        """The service acts on all that it neither turns down nor sends on."""
        return self.answer not in [*range(400, 500), 307, 308]

    @property
    def is_unclear(self):
        """Whether it acted, and its answer does not say so."""
        return self.acted and self.answer not in [*range(200, 300), 303]


class Till(Outside):
    def __init__(self, service):
        super().__init__(service)
        self.next_answer = 200
        """For one write. Those after it get 200 again."""
        self.stalling = threading.Event()
        self._may_hang_up = threading.Event()

    def hang_up(self):
        """End the write that is being stalled."""
        self.stalling.clear()
        self._may_hang_up.set()

    def _write(self, call, key, body, reply):
        answer = self.next_answer
        self.next_answer = 200
        self.writes.append(Write(key, body, answer))
        if answer == STALL:
            self._may_hang_up = may_hang_up = threading.Event()
            self.stalling.set()
            may_hang_up.wait()
        if answer in {STALL, HANG_UP}:
            return None
        body = reply if 200 <= answer < 300 and answer != 204 else b""
        return answer, body, {"Location": call.path, "Retry-After": "0"}
