"""Streaming words that no model of ours is saying."""

from collections.abc import Collection
from uuid import uuid4

from langchain_core.messages import AIMessageChunk
from langgraph.config import get_config
from langgraph.constants import TAG_NOSTREAM
from langgraph.graph.message import push_message

from interlock.nodes.clients.outbound import forms_of, redact


class Relay:
    """Keeps back the end of the text for as long as it could be the start of a secret."""

    def __init__(self, secrets: Collection[str]) -> None:
        self._secrets = secrets
        self._silent = TAG_NOSTREAM in get_config().get("tags", ())
        self._held = ""
        self.message_id = str(uuid4())

    def say(self, text: str, *, afresh: bool = False) -> None:
        if afresh:
            self._held, self.message_id = "", str(uuid4())
        text = redact(self._held + text, self._secrets)
        forms = forms_of(self._secrets)
        starts = range(max(0, len(text) - max(map(len, forms), default=0)), len(text))
        risky = (at for at in starts if any(form.startswith(text[at:]) for form in forms))
        cut = next(risky, len(text))
        self._held = text[cut:]
        self._push(text[:cut])

    def finish(self) -> None:
        self._push(self._held)
        self._held = ""

    def _push(self, text: str) -> None:
        if text and not self._silent:
            push_message(AIMessageChunk(content=text, id=self.message_id), state_key=None)
