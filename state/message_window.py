"""The window of messages that a state keeps, and the chain of those that have left it.

Each message that leaves gets a key, which is a digest of itself and of all before it. The oldest
message in the window is marked with the key of the last that left. So a state names its own past,
whether it was forked, edited or rolled back, and equal histories have equal keys.
"""

import hashlib
import json
from collections.abc import Iterable, Sequence
from itertools import takewhile
from typing import Any, NamedTuple, cast

from langchain_core.messages import (
    AIMessage,
    AnyMessage,
    HumanMessage,
    SystemMessage,
    ToolMessage,
    convert_to_messages,
)
from langgraph.graph.message import REMOVE_ALL_MESSAGES, add_messages

MESSAGE_WINDOW = 40
"""How many of a conversation's latest messages the state keeps."""
BEGINNING = ""
"""The key that a conversation's first message follows."""

_MOST_OPENING_MESSAGES = 8
_LONGEST_SPELT_OUT = 1_000_000  # JSON takes six bytes for a character beyond ASCII, and is slow
_MARK = "follows"  # in `response_metadata`, and so in users' checkpoints


class Link(NamedTuple):
    """A message with its place in a conversation."""

    key: str
    follows: str
    """The key of the message before it."""
    message: AnyMessage


class Window(list[AnyMessage]):
    """A state's messages, with those that have left since the state was read.

    The checkpointer stores `departed` in the same commit as the state that lacks them.
    """

    departed: Sequence[Link] = ()


class WindowParts(NamedTuple):
    """A state's messages, divided at the point where earlier ones have left."""

    kept: list[AnyMessage]
    """What stays beyond its time: opening system messages, and the request of a long turn."""
    follows: str
    """The key of the message before `latest`."""
    latest: list[AnyMessage]

    @property
    def opening(self) -> list[AnyMessage]:
        """The system messages with which a client began the conversation."""
        return [message for message in self.kept if isinstance(message, SystemMessage)]


def recent_messages(saved: list[AnyMessage], new: Any) -> list[AnyMessage]:
    """Merge messages as `add_messages` does, and keep only the latest.

    The list is bounded because every turn reads the whole of it, and every step encodes it.
    """
    parts = parts_of(_merged(saved, new))
    start = max(len(parts.latest) - MESSAGE_WINDOW, 0)
    while start < len(parts.latest) and isinstance(parts.latest[start], ToolMessage):
        start += 1  # providers refuse a result whose call is gone
    leaving = linked(parts.latest[:start], parts.follows)
    staying = parts.latest[start:]
    if leaving and staying:
        staying[0] = _marked(staying[0], leaving[-1].key)

    window = Window(parts.opening)
    if not any(isinstance(message, HumanMessage) for message in staying):
        # A long run of tool calls must not push out the request that they serve.
        older = [*parts.kept, *(link.message for link in leaving)]
        window += [message for message in older if isinstance(message, HumanMessage)][-1:]
    window += staying
    departed = [*departed_from(saved), *departed_from(new), *leaving]
    window.departed = list({link.key: link for link in departed}.values())
    return window


def departed_from(value: object) -> Sequence[Link]:
    """Return the messages that have left a state's value since it was read, oldest first."""
    return value.departed if isinstance(value, Window) else ()


def parts_of(messages: Sequence[AnyMessage]) -> WindowParts:
    """Divide a state's messages at the last mark, or else after the opening system messages."""
    for index in reversed(range(len(messages))):
        if follows := _mark_of(messages[index]):
            return WindowParts(list(messages[:index]), follows, list(messages[index:]))
    first_few = messages[:_MOST_OPENING_MESSAGES]
    opening = list(takewhile(lambda message: isinstance(message, SystemMessage), first_few))
    return WindowParts(opening, BEGINNING, list(messages[len(opening) :]))


def linked(messages: Iterable[AnyMessage], follows: str) -> list[Link]:
    """Return the messages with their keys. The first follows the key `follows`."""
    links = []
    for message in messages:
        key = _key_of(message, follows)
        links.append(Link(key, follows, _marked(message, BEGINNING)))
        follows = key
    return links


def _merged(saved: list[AnyMessage], new: Any) -> list[AnyMessage]:
    """Return `add_messages(saved, new)`, allowing for an update that holds the marked message.

    That message keeps its mark. What the update has before it has already left, and would
    otherwise come back at the end.
    """
    parts = parts_of(saved)
    update = cast("list[AnyMessage]", convert_to_messages(new if isinstance(new, list) else [new]))
    ids = [message.id for message in update]
    if parts.follows and parts.latest[0].id in ids and REMOVE_ALL_MESSAGES not in ids:
        index = ids.index(parts.latest[0].id)
        update[index] = _marked(update[index], parts.follows)
        saved_ids = {message.id for message in saved}
        if all(message.id in ids for message in parts.latest):  # it is the whole conversation
            update[:index] = [message for message in update[:index] if message.id in saved_ids]
    return cast("list[AnyMessage]", add_messages(cast("Any", saved), cast("Any", update)))


def _key_of(message: AnyMessage, follows: str) -> str:
    """Return the digest of a message and the key before it.

    Ids are left out, because a client that sends its history again gives it new ones. A message
    with calls keeps its id, by which the ledger knows them.
    """
    content: Any = message.content
    if isinstance(content, str) and len(content) > _LONGEST_SPELT_OUT:
        content = {"sha256": hashlib.sha256(content.encode(errors="surrogatepass")).hexdigest()}
    identity: list[Any] = [follows, message.type, content]
    if isinstance(message, AIMessage):
        identity.append(message.response_metadata.get("incomplete"))
        if message.tool_calls:
            identity += [message.id, message.tool_calls]
    elif isinstance(message, ToolMessage):
        identity.append(message.tool_call_id)
    text = json.dumps(identity, default=str, skipkeys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def _mark_of(message: AnyMessage) -> str:
    """Return the key that the message is marked with. A client may have put anything there."""
    mark = message.response_metadata.get(_MARK)
    return mark if isinstance(mark, str) and mark.isascii() and mark.isalnum() else BEGINNING


def _marked(message: AnyMessage, follows: str) -> AnyMessage:
    """Return the message marked with this key, or with none for BEGINNING."""
    if _mark_of(message) == follows:
        return message
    metadata = {key: value for key, value in message.response_metadata.items() if key != _MARK}
    if follows:
        metadata[_MARK] = follows
    return message.model_copy(update={"response_metadata": metadata})
