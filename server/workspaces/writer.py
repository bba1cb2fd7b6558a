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
from interlock.server.workspaces.addressing import addressees, mentioned_agents
from interlock.server.workspaces.turn import start_turn, target_of
from interlock.state.base.caller import Caller
from interlock.state.base.errors import ConflictError, InvalidError, NotFoundError
from interlock.state.db.pool import Transaction
from interlock.state.records import sentences
from interlock.state.records.approvals import Approval
from interlock.state.records.workspace_messages import (
    POLICY_MAILBOX,
    Delivery,
    Draft,
    Ending,
    Message,
)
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
    """One write to a workspace whose row this transaction has locked. End it with `finish`."""

    def __init__(self, core: Core, tx: Transaction, workspace: Workspace) -> None:
        self.core = core
        self.tx = tx
        self.workspace = workspace
        self._revision = workspace.revision
        """The last position of the log that is taken."""
        self._mailboxes_to_check: set[str] = set()
        self._changed_positions: set[int] = set()
        """Those of the messages whose deliveries have changed."""
        self._messages: dict[UUID, Message] = {}
        self._conversations: dict[UUID, Conversation] = {}
        self._has_added_turns = False

    async def conversation(self, conversation_id: UUID) -> Conversation:
        """Return a conversation of this workspace, which is read only once in a write."""
        if conversation_id not in self._conversations:
            found = await conversations.get(self.tx, self.workspace.id, conversation_id)
            self._conversations[conversation_id] = found
        return self._conversations[conversation_id]

    async def message(self, message_id: UUID) -> Message:
        """Return a message of this workspace, which is read only once in a write."""
        if message_id not in self._messages:
            found = await message_log.get(self.tx, self.workspace.id, message_id)
            self._messages[message_id] = found
        return self._messages[message_id]

    async def send(self, sender: Sender, draft: Draft) -> Message:
        """Log a message and deliver it. A draft whose id is in the log returns that message.

        A person's yes or no settles the question that waits for it, and any other message of
        theirs withdraws that question.
        """
        if sent := await message_log.find(self.tx, self.workspace.id, draft.id):
            if sent.sender != (sender.agent or sender.caller.id):
                raise ConflictError(f"The id {draft.id} is another sender's; use a new one.")
            return sent
        parent = await self.message(draft.reply_to) if draft.reply_to else None
        # The first conversation has the id of its workspace.
        default_id = parent.conversation_id if parent else self.workspace.id
        conversation_id = draft.conversation_id or default_id
        if parent and parent.conversation_id != conversation_id:
            raise InvalidError("reply_to", "is a message of another conversation")
        conversation = await self.conversation(conversation_id)
        agents = addressees(self.workspace, conversation, draft, from_agent=sender.agent)
        questions = []
        if sender.agent is None and draft.topic is None:
            questions = await confirming.open_questions(self.tx, sender.caller, conversation_id)
        if answers := confirming.possible_answers(draft, questions):
            return await self._take_answer(sender, draft, answers)
        recipient = draft.recipient
        if not (recipient or draft.topic) and len(agents) == 1 and agents[0] != POLICY_MAILBOX:
            recipient = agents[0]
        update = {"conversation_id": conversation_id, "recipient": recipient}
        # Whatever a person says begins an exchange, with turns and a budget of its own.
        exchange_id = parent.exchange_id if parent and sender.agent else None
        message = await self.append_message(sender, draft.model_copy(update=update), exchange_id)
        for question in questions:
            await self._withdraw_question(sender.caller, question)
        await self.deliver(message, sender.caller, agents, counted=exchange_id is not None)
        return message

    async def _take_answer(
        self, sender: Sender, draft: Draft, answers: Sequence[confirming.Answer]
    ) -> Message:
        """Log a yes or no, which no agent is given, and settle the question that it answers.

        If it is not clear which question that is, the sender is asked and nothing is settled.
        """
        latest = answers[-1]
        question = latest.question
        notice = await self.message(question.notice_id)
        is_clear = len(answers) == 1 and await confirming.is_clear(self.tx, draft, question, notice)
        update = {"conversation_id": notice.conversation_id}
        if is_clear:
            update["reply_to"] = notice.id
        message = await self.append_message(
            sender, draft.model_copy(update=update), notice.exchange_id
        )
        if is_clear:
            await confirming.settle(self.core, self.tx, sender.caller, question, latest.decision)
            self.mark_changed(question.delivery)
        else:
            await self._ask_which(message, [answer.question for answer in answers])
        return message

    async def _withdraw_question(self, caller: Caller, question: confirming.OpenQuestion) -> None:
        """Withdraw a question, and end its turn as rejected if that waits for nothing else."""
        if await confirming.withdraw(self.tx, caller, question):
            delivery = question.delivery
            text = " ".join(map(sentences.what_was_not_done, question.approvals))
            sender = Sender(caller, delivery.agent, delivery.task_id)
            await self.end_delivery(delivery, sender, "rejected", text, may_mention=False)

    async def _ask_which(
        self, answer: Message, questions: Sequence[confirming.OpenQuestion]
    ) -> None:
        """Tell a member that their yes or no was not clear, and how to make it so."""
        last = questions[-1].delivery
        advice = f'Name the agent that you mean, as in "@{last.agent} yes".'
        if len({question.delivery.agent for question in questions}) < len(questions):
            advice = "Send it as a reply to the question that you mean."
        text = f"It is not clear what that answers, so I have done nothing. {advice}"
        await self._post_notice(last, answer, uuid4(), text, None)

    async def announce_approvals(self, delivery: Delivery, approvals: Sequence[Approval]) -> None:
        """Post, once, that each approval waits, or what a person has reported of its call."""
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
            request = await self.message(delivery.message_id)
            await self._post_notice(delivery, request, notice_id, text, data)

    async def _post_notice(
        self, delivery: Delivery, about: Message, message_id: UUID, text: str, data: Any
    ) -> None:
        """Log a message to a turn's user that is not its reply, and that no agent is given."""
        notice = Draft.model_construct(
            id=message_id,
            content=text,
            data=data,
            conversation_id=about.conversation_id,
            recipient=delivery.caller.id,
            kind="event",
            reply_to=about.id,
        )
        sender = Sender(delivery.caller, delivery.agent, delivery.task_id)
        await self.append_message(sender, notice, about.exchange_id)

    async def append_message(
        self, sender: Sender, draft: Draft, exchange_id: UUID | None
    ) -> Message:
        """Add a message to the log, and deliver it to nobody. With no exchange, it begins one."""
        self._revision += 1
        message = Message(
            **{name: value for name, value in draft if name != "sender"},
            cursor=self._revision,
            sender=sender.agent or sender.caller.id,
            sender_type="agent" if sender.agent else "user",
            status="pending",
            deliveries=[],
            exchange_id=exchange_id or draft.id,
            task_id=sender.task_id,
            created_at=datetime.now(UTC),
        )
        await message_log.insert(self.tx, self.workspace.id, message)
        self._messages[message.id] = message
        return message

    async def deliver(
        self, message: Message, caller: Caller, agents: Sequence[str], *, counted: bool
    ) -> None:
        """Put a message in these agents' mailboxes, to be processed as `caller`.

        The turns that agents give each other are `counted` against the exchange's `max_turns`.
        """
        if not agents:
            return
        spec = self.workspace.spec
        turns_left = len(agents)
        if counted:
            taken = await conversations.count_turns(self.tx, message, len(agents))
            turns_left = spec.max_turns - taken
        replayed = (await self.conversation(message.conversation_id)).replay_of
        added = await deliveries.add(self.tx, self.workspace.id, message, caller, agents)
        for index, delivery in enumerate(added):
            agent = spec.find_agent(delivery.agent)
            if index >= turns_left:
                error = f"The exchange has used its {spec.max_turns} turns."
                await deliveries.set_status(self.tx, delivery, "failed", error)
            elif replayed and agent and agent.user:
                error = "A replay reaches no outside agent, whose actions could not be held."
                await deliveries.set_status(self.tx, delivery, "failed", error)
            self._has_added_turns |= not (agent and agent.user)
            self.mark_changed(delivery)

    async def check_queue(self, caller: Caller) -> None:
        """Raise TooManyError if this write adds turns while the caller's queue of runs is full.

        Only members' messages are refused. What follows from one is bounded by `max_turns`.
        """
        if self._has_added_turns:
            await self.core.queue_limit.check(self.tx, caller)

    def mark_changed(self, delivery: Delivery) -> None:
        """Note that a delivery has changed, and that its agent may be free."""
        self._changed_positions.add(delivery.seq)
        self._mailboxes_to_check.add(delivery.agent)
        if delivery.agent == POLICY_MAILBOX:
            self.check_all_mailboxes()

    def check_all_mailboxes(self) -> None:
        """Have `finish` look at every mailbox."""
        slugs = (agent.slug for agent in self.workspace.spec.agents)
        self._mailboxes_to_check |= {POLICY_MAILBOX, *slugs}

    async def apply_new_spec(self, workspace: Workspace) -> None:
        """Go on with the workspace as it has been changed.

        What an outside agent has taken goes back in line if it leaves or gets another user.
        """
        for agent in self.workspace.spec.agents:
            successor = workspace.spec.find_agent(agent.slug)
            if agent.user and not (successor and successor.user == agent.user):
                await deliveries.requeue_leased(self.tx, workspace.id, agent.slug)
        self.check_all_mailboxes()  # also the mailboxes of the agents that leave
        self.workspace = workspace
        self.check_all_mailboxes()

    async def end_delivery(
        self,
        delivery: Delivery,
        sender: Sender,
        ending: Ending,
        text: str,
        data: Any = None,
        *,
        may_mention: bool = True,
    ) -> None:
        """End a delivery with the agent's reply, or with the reason why there is none.

        `may_mention` is False for the server's own sentences. They may quote an action's
        arguments, where a name mentions nobody.
        """
        failed = ending in {"failed", "cancelled"}
        await deliveries.set_status(self.tx, delivery, ending, text if failed else None)
        self.mark_changed(delivery)
        request = await self.message(delivery.message_id)
        an_agent_waits = request.sender_type == "agent" and request.kind in {"task", "question"}
        # People read a failure in the delivery's status, so only an agent is sent one.
        is_worth_sending = an_agent_waits if failed else bool(text.strip())
        needs_reply = is_worth_sending or request.kind == "task"  # a task always gets its result
        if delivery.agent == POLICY_MAILBOX or not needs_reply:
            return
        if ending != "completed":
            data = {"status": ending}
        reply = Draft.model_construct(
            id=uuid4(),
            content=text if text.strip() else "Done.",
            data=data,
            conversation_id=request.conversation_id,
            # What an agent makes of an answer is for everyone, not for the one that gave it.
            recipient=None if request.kind in {"response", "result"} else request.sender,
            kind="result" if request.kind == "task" else "response",
            priority=request.priority,
            reply_to=request.id,
        )
        is_direct_chat = (await self.conversation(request.conversation_id)).agent is not None
        agents = []
        if may_mention and not (failed or is_direct_chat):
            agents = mentioned_agents(self.workspace, text, from_agent=delivery.agent)
        if an_agent_waits and request.sender not in agents:
            agents.insert(0, request.sender)
        message = await self.append_message(sender, reply, request.exchange_id)
        await self.deliver(message, sender.caller, agents, counted=True)

    async def write_context(
        self, key: str, value: Any, version: int, by: str, write_id: UUID | None = None
    ) -> Entry:
        """Write the next version of a key of the shared context. A value of None deletes it."""
        self._revision += 1
        return await shared_context.write(
            self.tx,
            self.workspace.id,
            key,
            value,
            version=version,
            by=by,
            seq=self._revision,
            write_id=write_id,
        )

    async def finish(self) -> None:
        """Give each free agent its next message, and tell the workspace's readers."""
        # These take their own messages.
        outside_agents = {agent.slug for agent in self.workspace.spec.agents if agent.user}
        while self._mailboxes_to_check:  # a turn that cannot start frees its agent again
            mailboxes = self._mailboxes_to_check - outside_agents
            self._mailboxes_to_check = set()
            for delivery in await deliveries.next_in_line(self.tx, self.workspace.id, mailboxes):
                await self._start_turn(delivery)
        # A message that this write has logged needs no second place in the log.
        earlier = [seq for seq in self._changed_positions if seq <= self.workspace.revision]
        await workspaces.advance_revision(self.tx, self.workspace.id, self._revision, earlier)

    async def _start_turn(self, delivery: Delivery) -> None:
        """Start the turn for a delivery. It fails if its agent is unknown, or waits if disabled."""
        try:
            target = await target_of(self.core, self.tx, self.workspace, delivery)
        except NotFoundError as error:
            sender = Sender(delivery.caller, delivery.agent)
            await self.end_delivery(delivery, sender, "failed", str(error))
            return
        if not target.disabled:
            conversation = await self.conversation(delivery.conversation_id)
            message = await self.message(delivery.message_id)
            await start_turn(
                self.core, self.tx, self.workspace, conversation, delivery, message, target
            )
            self.core.queue_limit.note_queued(delivery.caller)
            self._changed_positions.add(delivery.seq)


async def as_member(
    core: Core, caller: Caller, workspace_id: UUID, work: Callable[[WorkspaceWriter], Awaitable[T]]
) -> T:
    """Do some work in one locked write to a workspace, if the caller is one of its members."""

    async def write(tx: Transaction) -> T:
        workspace = await workspaces.get(tx, caller, workspace_id, lock=True)
        workspace.require_member(caller)
        writer = WorkspaceWriter(core, tx, workspace)
        result = await work(writer)
        await writer.finish()
        return result

    return await core.db.transact(write)


async def send(core: Core, caller: Caller, workspace_id: UUID, draft: Draft) -> Message:
    """Send a member's message, and return it with its deliveries as they then stand."""

    async def work(writer: WorkspaceWriter) -> Message:
        if draft.sender:
            writer.workspace.require_agent(caller, draft.sender)
        await deliveries.check_room(writer.tx, workspace_id)
        message = await writer.send(Sender(caller, draft.sender), draft)
        await writer.check_queue(caller)
        return message

    sent = await as_member(core, caller, workspace_id, work)
    return await message_log.get(core.db, workspace_id, sent.id)
