"""Streaming an external agent's text to our clients, as if a model of ours were saying it."""

from collections.abc import Collection
from uuid import uuid4

from langchain_core.messages import AIMessageChunk
from langgraph.config import get_config
from langgraph.constants import TAG_NOSTREAM
from langgraph.graph.message import push_message

from interlock.nodes.clients.outbound import forms_of, redact


class TextRelay:
    """Streams pieces of text as chunks of one message, with secrets removed.

    It keeps back the end of the text for as long as that could be the start of a secret.
    """

    def __init__(self, secrets: Collection[str]) -> None:
        self._secrets = secrets
        self._is_silent = TAG_NOSTREAM in get_config().get("tags", ())
        self._kept_back = ""
        self.message_id = str(uuid4())

    def add(self, piece: str, *, new_message: bool = False) -> None:
        """Stream as much of the text so far as is safe to show."""
        if new_message:
            self._kept_back = ""
            self.message_id = str(uuid4())
        text = redact(self._kept_back + piece, self._secrets)
        cut = self._start_of_possible_secret(text)
        self._kept_back = text[cut:]
        self._push(text[:cut])

    def finish(self) -> None:
        """Stream what was kept back, which has turned out to be no secret."""
        self._push(self._kept_back)
        self._kept_back = ""

    def _start_of_possible_secret(self, text: str) -> int:
        """Return where the text's end begins to read like a secret, or else the text's length."""
        forms = forms_of(self._secrets)
        longest = max(map(len, forms), default=0)
        for start in range(max(0, len(text) - longest), len(text)):
            if any(form.startswith(text[start:]) for form in forms):
                return start
        return len(text)

    def _push(self, text: str) -> None:
        """Send one chunk to the run's `messages` stream, and leave the state alone."""
        if text and not self._is_silent:
            push_message(AIMessageChunk(content=text, id=self.message_id), state_key=None)
