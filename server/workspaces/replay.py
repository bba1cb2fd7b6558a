"""Sending a conversation's messages again, in a fresh one where every outward action is held."""

from uuid import UUID, uuid4

from interlock.server.core import Core
from interlock.server.workspaces.turn import HISTORY_MESSAGES
from interlock.server.workspaces.writer import Sender, WorkspaceWriter, as_member
from interlock.state.base.caller import Caller
from interlock.state.base.errors import InvalidError
from interlock.state.base.json_data import Input
from interlock.state.records.workspace_messages import Draft, Message
from interlock.state.specs.workspaces import Conversation
from interlock.state.stores.access import audit
from interlock.state.stores.workspaces import conversations, deliveries, message_log
from interlock.state.stores.workspaces.message_log import MessageFilter

MAX_EXCHANGES = 100


class Span(Input):
    """The exchanges of these two messages and those between. By default, all."""

    first: UUID | None = None
    last: UUID | None = None


async def replay(
    core: Core, caller: Caller, workspace_id: UUID, conversation_id: UUID, span: Span
) -> Conversation:
    """Send the messages that began these exchanges again, and return the new conversation.

    The agents answer as they are today, for the caller, who never borrows another's rights.
    """

    async def send_again(writer: WorkspaceWriter) -> Conversation:
        tx = writer.tx
        source = await writer.conversation(conversation_id)
        await deliveries.check_room(tx, workspace_id)
        first = await _exchange_position(writer, source, "first", span.first) or 0
        last = (
            await _exchange_position(writer, source, "last", span.last) or writer.workspace.revision
        )
        openers = await message_log.openers(
            tx, workspace_id, source.id, first, last, MAX_EXCHANGES + 1
        )
        if not 0 < len(openers) <= MAX_EXCHANGES:
            raise InvalidError("first", f"with `last`, must span 1 to {MAX_EXCHANGES} exchanges")
        title = f"Replay of {source.title}"[:200]
        fresh = await conversations.create(
            tx, caller, workspace_id, uuid4(), title, agent=source.agent, replay_of=source.id
        )
        before = await message_log.search(
            tx,
            workspace_id,
            MessageFilter(conversation_id=source.id),
            after=openers[0].cursor,
            limit=HISTORY_MESSAGES,
            order="desc",
        )
        # The earlier messages go in an exchange that no message begins, so no replay sends them.
        history_exchange = uuid4()
        await conversations.add_exchange(tx, fresh.id, history_exchange)
        for message in reversed(before):
            author = Caller(message.sender, caller.org)
            await writer.append_message(
                _sender_of(author, message), _draft_of(message, fresh), history_exchange
            )
        for message in openers:
            await writer.send(_sender_of(caller, message), _draft_of(message, fresh))
        await writer.check_queue(caller)
        await audit.record(
            tx, caller.org, caller.id, "workspace.replayed", workspace_id, conversation=source.id
        )
        return fresh

    return await as_member(core, caller, workspace_id, send_again)


async def _exchange_position(
    writer: WorkspaceWriter, source: Conversation, field: str, message_id: UUID | None
) -> int | None:
    """Return the position at which a message's exchange began, or None without a message."""
    if message_id is None:
        return None
    message = await writer.message(message_id)
    if message.conversation_id != source.id:
        raise InvalidError(field, "is a message of another conversation")
    opener = await message_log.find(writer.tx, writer.workspace.id, message.exchange_id)
    return (opener or message).cursor


def _sender_of(caller: Caller, message: Message) -> Sender:
    """Return the sender of a message's copy: the caller, speaking as its agent if it had one."""
    return Sender(caller, message.sender if message.sender_type == "agent" else None)


def _draft_of(message: Message, into: Conversation) -> Draft:
    """Return a draft that repeats a message in another conversation."""
    kept = message.model_dump(include={"content", "recipient", "kind", "topic", "priority", "data"})
    return Draft.model_construct(id=uuid4(), conversation_id=into.id, **kept)
