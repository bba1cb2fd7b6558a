"""Sending a conversation's messages again, in a fresh one where every outward action is held."""

from uuid import UUID, uuid4

from interlock.server.core import Core
from interlock.server.workspaces.turn import HISTORY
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
    """The agents answer as they are today, for the caller, who never borrows another's rights."""

    async def again(office: WorkspaceWriter) -> Conversation:
        tx, source = office.tx, await office.conversation(conversation_id)
        await deliveries.check_room(tx, workspace_id)
        first = await _position(office, source, "first", span.first) or 0
        last = await _position(office, source, "last", span.last) or office.workspace.revision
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
            limit=HISTORY,
            order="desc",
        )
        backdrop = uuid4()  # an exchange that no message begins, so no replay sends these
        await conversations.add_exchange(tx, fresh.id, backdrop)
        for message in reversed(before):
            speaker = Caller(message.sender, caller.org)
            await office.log(_voice(speaker, message), _copy(message, fresh), backdrop)
        for message in openers:
            await office.send(_voice(caller, message), _copy(message, fresh))
        await audit.record(
            tx, caller.org, caller.id, "workspace.replayed", workspace_id, conversation=source.id
        )
        return fresh

    return await as_member(core, caller, workspace_id, again)


async def _position(
    office: WorkspaceWriter, source: Conversation, field: str, message_id: UUID | None
) -> int | None:
    if message_id is None:
        return None
    message = await office.message(message_id)
    if message.conversation_id != source.id:
        raise InvalidError(field, "is a message of another conversation")
    opener = await message_log.find(office.tx, office.workspace.id, message.exchange_id)
    return (opener or message).cursor


def _voice(caller: Caller, message: Message) -> Sender:
    return Sender(caller, message.sender if message.sender_type == "agent" else None)


def _copy(message: Message, into: Conversation) -> Draft:
    kept = message.model_dump(include={"content", "recipient", "kind", "topic", "priority", "data"})
    return Draft.model_construct(id=uuid4(), conversation_id=into.id, **kept)
