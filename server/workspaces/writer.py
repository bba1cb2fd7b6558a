"""One write to a workspace, under its lock: messages are logged, sorted and turned into runs.

A turn's reply, its delivery's status and the next turn's run all commit with the end of its run.
That is why no message is lost or processed twice.
"""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, TypeVar
from uuid import UUID, uuid4

from interlock.server.core import Core
from interlock.server.workspaces import confirming
from interlock.server.workspaces.turn import start_turn, target_of
from interlock.state.base.caller import Caller
from interlock.state.base.errors import ConflictError, InvalidError, NotFoundError
from interlock.state.db.pool import Transaction
from interlock.state.records import sentences
from interlock.state.records.approvals import Approval
from interlock.state.records.workspace_messages import (
    ALL_AGENTS,
    POLICY_MAILBOX,
    Delivery,
    Draft,
    Ending,
    Message,
    mentions,
)
from interlock.state.specs.policy import Decision
from interlock.state.specs.workspaces import Conversation, Entry, Workspace
from interlock.state.stores.workspaces import (
    conversations,
    deliveries,
    message_log,
    shared_context,
    workspaces,
)

T = TypeVar("T")


@dataclass(frozen=True)
class Sender:
    """Who sends a message."""

    caller: Caller
    """The user as whom its recipients process it."""
    agent: str | None = None
    task_id: UUID | None = None


class WorkspaceWriter:
    def __init__(self, core: Core, tx: Transaction, workspace: Workspace) -> None:
        self.core = core
        self.tx = tx
        self.workspace = workspace
        self._revision = workspace.revision
        self._due: set[str] = set()
        self._changed: set[int] = set()
        self._messages: dict[UUID, Message] = {}
        self._conversations: dict[UUID, Conversation] = {}

    async def conversation(self, conversation_id: UUID) -> Conversation:
        if conversation_id not in self._conversations:
            found = await conversations.get(self.tx, self.workspace.id, conversation_id)
            self._conversations[conversation_id] = found
        return self._conversations[conversation_id]

    async def message(self, message_id: UUID) -> Message:
        if message_id not in self._messages:
            found = await message_log.get(self.tx, self.workspace.id, message_id)
            self._messages[message_id] = found
        return self._messages[message_id]

    async def send(self, voice: Sender, draft: Draft) -> Message:
        if sent := await message_log.find(self.tx, self.workspace.id, draft.id):
            if sent.sender != (voice.agent or voice.caller.id):
                raise ConflictError(f"The id {draft.id} is another sender's; use a new one.")
            return sent
        parent = await self.message(draft.reply_to) if draft.reply_to else None
        where = draft.conversation_id or (parent.conversation_id if parent else self.workspace.id)
        if parent and parent.conversation_id != where:
            raise InvalidError("reply_to", "is a message of another conversation")
        agents = self._addressees(voice, draft, await self.conversation(where))
        asked = []
        if voice.agent is None and draft.topic is None:
            asked = await confirming.asked_of(self.tx, voice.caller, where)
        if answered := confirming.answered_by(draft, asked):
            return await self._confirm(voice, draft, answered)
        only = agents[0] if len(agents) == 1 and not draft.topic else None
        update = {"conversation_id": where, "recipient": draft.recipient or only or None}
        # Whatever a person says begins an exchange, with turns and a budget of its own.
        exchange = parent.exchange_id if parent and voice.agent else None
        message = await self.log(voice, draft.model_copy(update=update), exchange)
        for question in asked:
            await self._withdraw(voice.caller, question)
        await self.deliver(message, voice.caller, agents, counted=exchange is not None)
        return message

    async def _confirm(
        self, voice: Sender, draft: Draft, answered: Sequence[tuple[confirming.Asked, Decision]]
    ) -> Message:
        """Log a yes or no, which no agent is given, and settle the question that it answers."""
        question, decision = answered[-1]
        notice = await self.message(question.notice_id)
        is_clear = len(answered) == 1 and await confirming.is_clear(
            self.tx, draft, question, notice
        )
        place = {"conversation_id": notice.conversation_id}
        if is_clear:
            place["reply_to"] = notice.id
        message = await self.log(voice, draft.model_copy(update=place), notice.exchange_id)
        if is_clear:
            await confirming.settle(self.core, self.tx, voice.caller, question, decision)
            self.touch(question.delivery)
        else:
            await self._ask_which(message, [each for each, _ in answered])
        return message

    async def _withdraw(self, caller: Caller, asked: confirming.Asked) -> None:
        if await confirming.withdraw(self.tx, caller, asked):
            delivery = asked.delivery
            said = " ".join(map(sentences.what_was_not_done, asked.approvals))
            voice = Sender(caller, delivery.agent, delivery.task_id)
            await self.conclude(delivery, voice, "rejected", said, may_mention=False)

    async def _ask_which(self, answer: Message, asked: Sequence[confirming.Asked]) -> None:
        last = asked[-1].delivery
        how = f'Name the agent that you mean, as in "@{last.agent} yes".'
        if len({each.delivery.agent for each in asked}) < len(asked):
            how = "Send it as a reply to the question that you mean."
        text = f"It is not clear what that answers, so I have done nothing. {how}"
        await self._notify(last, answer, uuid4(), text, None)

    async def tell_of(self, delivery: Delivery, approvals: Sequence[Approval]) -> None:
        """Tell the room, once, that each approval waits, or what a person has said of its call."""
        for approval in approvals:
            notice_id = confirming.notice_id(approval)
            if await message_log.find(self.tx, self.workspace.id, notice_id):
                continue
            if approval.is_open:
                text = sentences.what_waits([approval])
                if approval.kind == "input":  # a message here would start another turn
                    text += " (Answer it in your inbox of approvals.)"
            else:
                text = sentences.what_became_of_call(approval)
            data = {"approval": str(approval.id), "status": approval.status}
            asked = await self.message(delivery.message_id)
            await self._notify(delivery, asked, notice_id, text, data)

    async def _notify(
        self, delivery: Delivery, about: Message, message_id: UUID, text: str, data: Any
    ) -> None:
        """Say something to a turn's user that is not its reply, and that no agent is given."""
        notice = Draft.model_construct(
            id=message_id,
            content=text,
            data=data,
            conversation_id=about.conversation_id,
            recipient=delivery.caller.id,
            kind="event",
            reply_to=about.id,
        )
        voice = Sender(delivery.caller, delivery.agent, delivery.task_id)
        await self.log(voice, notice, about.exchange_id)

    def _addressees(self, voice: Sender, draft: Draft, conversation: Conversation) -> list[str]:
        spec = self.workspace.spec
        others = [seat for seat in spec.agents if seat.slug != voice.agent]
        slugs = [seat.slug for seat in others]
        if draft.recipient in (ALL_AGENTS, *slugs):
            return slugs if draft.recipient == ALL_AGENTS else [draft.recipient]
        if draft.recipient:
            if self.workspace.visible_to(Caller(draft.recipient, self.workspace.org)):
                return []
            known = ", ".join([*slugs, ALL_AGENTS])
            raise InvalidError("recipient", f"{draft.recipient!r} is no member, nor one of {known}")
        if draft.topic:
            return [seat.slug for seat in others if seat.is_subscribed_to(draft.topic)]
        if conversation.agent:
            return [] if voice.agent else [conversation.agent]
        named = self._mentioned(draft.content, voice.agent)
        people = {name.lower() for name in self.workspace.readers}
        if named or voice.agent or people.intersection(mentions(draft.content)):
            return named
        return [POLICY_MAILBOX] if len(slugs) > 1 else slugs

    def _mentioned(self, content: str, speaker: str | None) -> list[str]:
        names, spec = mentions(content), self.workspace.spec
        everyone = "all" in names and spec.find_agent("all") is None
        slugs = (seat.slug for seat in spec.agents if seat.slug != speaker)
        return [slug for slug in slugs if everyone or slug in names]

    async def log(self, voice: Sender, draft: Draft, exchange_id: UUID | None) -> Message:
        self._revision += 1
        message = Message(
            **{name: value for name, value in draft if name != "sender"},
            cursor=self._revision,
            sender=voice.agent or voice.caller.id,
            sender_type="agent" if voice.agent else "user",
            status="pending",
            deliveries=[],
            exchange_id=exchange_id or draft.id,
            task_id=voice.task_id,
            created_at=datetime.now(UTC),
        )
        await message_log.insert(self.tx, self.workspace.id, message)
        self._messages[message.id] = message
        return message

    async def deliver(
        self, message: Message, caller: Caller, agents: Sequence[str], *, counted: bool
    ) -> None:
        """Put a message in mailboxes. Only the turns that agents give each other are `counted`."""
        if not agents:
            return
        spec, room = self.workspace.spec, len(agents)
        if counted:
            taken = await conversations.count_turns(self.tx, message, len(agents))
            room = spec.max_turns - taken
        replayed = (await self.conversation(message.conversation_id)).replay_of
        added = await deliveries.add(self.tx, self.workspace.id, message, caller, agents)
        for index, delivery in enumerate(added):
            seat = spec.find_agent(delivery.agent)
            if index >= room:
                error = f"The exchange has used its {spec.max_turns} turns."
                await deliveries.set_status(self.tx, delivery, "failed", error)
            elif replayed and seat and seat.user:
                error = "A replay reaches no outside agent, whose actions could not be held."
                await deliveries.set_status(self.tx, delivery, "failed", error)
            self.touch(delivery)

    def touch(self, delivery: Delivery) -> None:
        """Note that a delivery has changed, and that its agent may be free."""
        self._changed.add(delivery.seq)
        self._due.add(delivery.agent)
        if delivery.agent == POLICY_MAILBOX:
            self.touch_all()

    def touch_all(self) -> None:
        self._due |= {POLICY_MAILBOX, *(seat.slug for seat in self.workspace.spec.agents)}

    async def change(self, workspace: Workspace) -> None:
        """What an outside agent has taken goes back in line if it loses its seat."""
        for seat in self.workspace.spec.agents:
            now = workspace.spec.find_agent(seat.slug)
            if seat.user and not (now and now.user == seat.user):
                await deliveries.requeue_leased(self.tx, workspace.id, seat.slug)
        self.touch_all()  # also the mailboxes of the agents that leave
        self.workspace = workspace
        self.touch_all()

    async def conclude(
        self,
        delivery: Delivery,
        voice: Sender,
        ending: Ending,
        said: str,
        data: Any = None,
        *,
        may_mention: bool = True,
    ) -> None:
        """End a delivery with the agent's reply, or with the reason why there is none.

        A sentence of our own may quote an action's arguments, where a name mentions nobody.
        """
        failed = ending in {"failed", "cancelled"}
        await deliveries.set_status(self.tx, delivery, ending, said if failed else None)
        self.touch(delivery)
        asked = await self.message(delivery.message_id)
        awaited = asked.sender_type == "agent" and asked.kind in {"task", "question"}
        silent = (failed and not awaited) or not (failed or said.strip())
        if delivery.agent == POLICY_MAILBOX or (silent and asked.kind != "task"):
            return
        if ending != "completed":
            data = {"status": ending}
        reply = Draft.model_construct(
            id=uuid4(),
            content=said if said.strip() else "Done.",
            data=data,
            conversation_id=asked.conversation_id,
            # What an agent makes of an answer is for everyone, not for the one that gave it.
            recipient=None if asked.kind in {"response", "result"} else asked.sender,
            kind="result" if asked.kind == "task" else "response",
            priority=asked.priority,
            reply_to=asked.id,
        )
        direct = (await self.conversation(asked.conversation_id)).agent
        mentions_count = may_mention and not (failed or direct)
        agents = self._mentioned(said, delivery.agent) if mentions_count else []
        if awaited and asked.sender not in agents:
            agents.insert(0, asked.sender)
        message = await self.log(voice, reply, asked.exchange_id)
        await self.deliver(message, voice.caller, agents, counted=True)

    async def write(
        self, key: str, value: Any, version: int, by: str, write_id: UUID | None = None
    ) -> Entry:
        self._revision += 1
        where = self.tx, self.workspace.id
        return await shared_context.write(
            *where, key, value, version=version, by=by, seq=self._revision, write_id=write_id
        )

    async def close(self) -> None:
        """Give each free agent its next message, and tell the workspace's readers."""
        spec = self.workspace.spec
        while self._due:
            inside = self._due - {seat.slug for seat in spec.agents if seat.user}
            self._due = set()
            for delivery in await deliveries.next_in_line(self.tx, self.workspace.id, inside):
                await self._start(delivery)
        earlier = [seq for seq in self._changed if seq <= self.workspace.revision]
        await workspaces.advance_revision(self.tx, self.workspace.id, self._revision, earlier)

    async def _start(self, delivery: Delivery) -> None:
        try:
            target = await target_of(self.core, self.tx, self.workspace, delivery.agent)
        except NotFoundError as error:
            voice = Sender(delivery.caller, delivery.agent)
            return await self.conclude(delivery, voice, "failed", str(error))
        if not target.disabled:
            conversation = await self.conversation(delivery.conversation_id)
            message = await self.message(delivery.message_id)
            await start_turn(
                self.core, self.tx, self.workspace, conversation, delivery, message, target
            )
            self._changed.add(delivery.seq)
        return None


async def as_member(
    core: Core, caller: Caller, workspace_id: UUID, work: Callable[[WorkspaceWriter], Awaitable[T]]
) -> T:
    async def write(tx: Transaction) -> T:
        office = WorkspaceWriter(
            core, tx, await workspaces.get(tx, caller, workspace_id, lock=True)
        )
        office.workspace.require_member(caller)
        result = await work(office)
        await office.close()
        return result

    return await core.db.transact(write)


async def send(core: Core, caller: Caller, workspace_id: UUID, draft: Draft) -> Message:
    async def work(office: WorkspaceWriter) -> Message:
        if draft.sender:
            office.workspace.require_agent(caller, draft.sender)
        await deliveries.check_room(office.tx, workspace_id)
        return await office.send(Sender(caller, draft.sender), draft)

    return await message_log.get(
        core.db, workspace_id, (await as_member(core, caller, workspace_id, work)).id
    )
