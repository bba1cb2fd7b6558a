"""What a chat's latest message does: it answers a question that was shown, or starts a task."""

from dataclasses import dataclass, field
from uuid import NAMESPACE_URL, UUID, uuid4, uuid5

from langgraph.channels import BinaryOperatorAggregate
from langgraph.graph.message import REMOVE_ALL_MESSAGES, add_messages

from interlock.server.core import Core
from interlock.server.protocols.openai.history import History, Place
from interlock.server.protocols.openai.wire import ChatRequest
from interlock.server.runs.confirming import decision_in
from interlock.server.runs.open_graph import open_graph
from interlock.server.runs.votes import decide
from interlock.server.tasks.describe import Task
from interlock.server.tasks.follow import wait_until_settled
from interlock.server.tasks.lookup import latest_run
from interlock.server.tasks.notices import (
    notice_of,
    pending_approvals_of,
    question_of,
    why_cancelled,
)
from interlock.server.tasks.start import TaskRequest, start_task
from interlock.state.base.caller import Caller
from interlock.state.base.json_data import as_text
from interlock.state.base.yes_or_no import SHOWN_KEY
from interlock.state.graph import messages_in, recent_messages, request_in
from interlock.state.records import sentences
from interlock.state.records.approvals import Approval
from interlock.state.records.runs import Run
from interlock.state.specs.policy import Decision
from interlock.state.stores.approvals import approvals
from interlock.state.stores.runs import runs
from interlock.state.stores.runs.chat_marks import Awaited
from interlock.state.stores.runs.messages import RETOLD

Messages = list[dict[str, str]]

_MOST_LINKS = 20
_NOT_TAKEN = "This agent can take no other message until its request is decided."


@dataclass
class LatestMessage:
    """One request of a chat, from its history to the reply that was sent."""

    core: Core
    caller: Caller
    data: ChatRequest
    key: str | None
    """The request's `Idempotency-Key`."""
    base_url: str
    news: list[str] = field(default_factory=list)
    """What the reply begins with, such as the outcomes that have come since the last one."""
    has_started: bool = False
    """Whether the run is this request's own, so that hanging up may cancel it."""
    _awaited: Awaited = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._history = History.of(self.caller, self.data.model, self.data.messages)
        self._said = [
            {"role": each.role.replace("developer", "system"), "content": each.text}
            for each in self.data.messages
        ]
        self._message = self.data.messages[-1].text

    async def begin(self) -> Run:
        """Return the run whose task answers the request."""
        place = await self._history.recognise(self.core.db, may_be_resent=self.key is None)
        shown = await self._shown()
        if shown and not (place and place.thread_id == shown[-1].thread_id):
            place = Place(shown[-1].thread_id, {shown[-1].task_id: [each.id for each in shown]})
        awaited = place.awaited if place else {}
        self._awaited = dict(awaited)
        run = await self._answer(shown) or await self._say(place)
        # The news counts as told only with the reply, which may never come.
        await self._history.mark_request(self.core.db, run, awaited)
        return run

    async def end(self, run: Run, task: Task, reply: str) -> None:
        """Note the reply as it is sent, which the chat's next request will hold."""
        own = task.metadata.get("joined", task.task_id)
        awaited = {each: told for each, told in self._awaited.items() if each != own}
        if task.approvals:
            awaited[own] = task.approvals
        await self._history.mark_reply(self.core.db, run, awaited, reply)

    async def _shown(self) -> list[Approval]:
        """The approvals, of this user's tasks with this agent, that the last reply told of."""
        shown = []
        for approval_id in self._history.approvals_just_shown[-_MOST_LINKS:]:
            approval = await approvals.find(self.core.db, approval_id)
            run = approval and await runs.latest_of_task(self.core.db, approval.task_id)
            if approval and run and self._could_be_ours(run):
                shown.append(approval)
        return shown

    def _could_be_ours(self, run: Run) -> bool:
        request = run.request
        is_a_chat = request.mode == "converse" and not (request.turn or request.step_of)
        parties = (run.caller.org, run.caller.id, run.target.name)
        return is_a_chat and parties == self._history.parties

    async def _answer(self, shown: list[Approval]) -> Run | None:
        """Go on with the task whose question the message answers. None if it answers none."""
        asked = [each for each in shown if each.task_id == shown[-1].task_id]
        if asked and question_of(asked[0]) is not None:
            return await self._answer_question(asked[0])
        confirmations = [each for each in asked if each.kind == "confirm"]
        decision = decision_in(self._message, confirmations) if confirmations else None
        if decision is None:
            return None
        first = confirmations[0]
        if first.status == "pending":
            return await self._start(first.thread_id, self._message, [], confirmations)
        if first.status != "approved" and decision.type == "approve":
            return await self._ask_again(confirmations)
        # The reply is being regenerated, and the answer has had its effect.
        return await latest_run(self.core, self.caller, first.task_id)

    async def _answer_question(self, question: Approval) -> Run | None:
        if question.status == "pending":
            answer = Decision(type="respond", message=self._message)
            await decide(self.core, self.caller, question.id, answer)
        elif (question.status, question.message) != ("responded", self._message):
            return None
        return await latest_run(self.core, self.caller, question.task_id)

    async def _ask_again(self, closed: list[Approval]) -> Run:
        """Take a yes to a question that another branch of the chat has closed.

        A front end's request for a title is such a branch, and so is a no that was then edited.
        The message that led to the question is sent again, and the yes counts if the same
        question comes.
        """
        thread_id = closed[0].thread_id
        given = (await runs.of_task(self.core.db, closed[0].task_id))[0].request.input
        # A new id for each question, so that regenerating this yes finds what it did before.
        task_id = uuid5(closed[0].id, "asked again")
        history = messages_in(given)[:-1]
        if not any(each.get("role") == "remove" for each in history):
            history = await self._in_place_of_state(thread_id, history)
        self._awaited.pop(closed[0].task_id, None)
        run = await self._start(thread_id, request_in(given), history, [], task_id)
        pending = await pending_approvals_of(self.core, await wait_until_settled(self.core, run))
        if list(map(_gist, pending)) != list(map(_gist, closed)):
            return await latest_run(self.core, self.caller, run.task_id)
        return await self._start(thread_id, self._message, [], pending)

    async def _say(self, place: Place | None) -> Run:
        history = self._said[:-1]
        if place is None:
            return await self._start(None, self._message, history, [])
        if blocking := await self._in_the_way(place.thread_id):
            self.news.append(_NOT_TAKEN)
            return blocking
        await self._gather_news(place)
        news = [{"role": "assistant", "content": each} for each in self.news]
        history = await self._in_place_of_state(place.thread_id, history, news)
        return await self._start(place.thread_id, self._message, history, [])

    async def _in_the_way(self, thread_id: UUID) -> Run | None:
        """The run of a graph in code that waits for people. Such a task cannot step aside."""
        for approval in await approvals.pending(self.core.db, thread_id):
            run = await runs.latest_of_task(self.core.db, approval.task_id)
            if run and run.target.is_graph_in_code and approval.outlives_messages:
                return run
        return None

    async def _gather_news(self, place: Place) -> None:
        """Say what has become of the tasks that the chat last heard of as waiting."""
        unheard: Awaited = {place.unheard: []} if place.unheard else {}
        awaited = unheard | place.awaited
        found = [await runs.latest_of_task(self.core.db, task_id) for task_id in awaited]
        self._awaited = {}
        for run in sorted(filter(None, found), key=lambda each: each.created_at):
            told = awaited[run.task_id]
            # A task that is at work has the conversation, so the message would wait for it anyway.
            task = await wait_until_settled(self.core, run, self.caller)
            if task.approvals:
                self._awaited[run.task_id] = task.approvals
            if not task.approvals or not set(task.approvals) <= set(told):
                if text := await self._news_of(task, told):
                    self.news.append(text)

    async def _news_of(self, task: Task, told: list[UUID]) -> str | None:
        if task.approvals:
            return await notice_of(self.core, task, self.base_url)
        asked = await approvals.find(self.core.db, told[0]) if told else None
        if asked is None or (task.status == "cancelled" and not asked.outlives_messages):
            return None
        if asked.detached:  # its task has ended, so all there is to tell is what a person said
            outcome = sentences.what_became_of_call(asked)
        else:
            outcome = task.answer or task.error or await why_cancelled(self.core, task)
        return f"About your earlier request {sentences.name_of(asked.public_action)}: {outcome}"

    async def _in_place_of_state(
        self, thread_id: UUID, history: Messages, news: Messages | None = None
    ) -> Messages:
        """The input that leaves the conversation's state with the client's history and the news."""
        said = [*history, *(news or [])]
        target = await self.core.compiler.target(self.caller.org, self.data.model)
        if target.is_graph_in_code:
            opened = open_graph(self.core, self.caller, target, "threads.read", thread_id)
            async with opened as (graph, _):
                channel = graph.channels.get("messages")
            if not isinstance(channel, BinaryOperatorAggregate):
                return said
            if channel.operator not in (add_messages, recent_messages):
                return news or []  # its reducer keeps a history that we cannot replace
        retold = [each | {"id": f"{RETOLD}{uuid4()}"} for each in said]
        return [{"role": "remove", "content": "", "id": REMOVE_ALL_MESSAGES}, *retold]

    async def _start(
        self,
        thread_id: UUID | None,
        message: str,
        history: Messages,
        answers: list[Approval],
        task_id: UUID | None = None,
    ) -> Run:
        if task_id is None and self.key:
            same = as_text([*self._history.parties, self.key, self._said])
            task_id = uuid5(NAMESPACE_URL, f"interlock:completion/{same}")
        metadata = dict(self.data.metadata or {})
        if thread_id:
            metadata[SHOWN_KEY] = [str(each.id) for each in answers]
        asked = TaskRequest(
            message=message, conversation_id=thread_id, task_id=task_id, metadata=metadata
        )
        self.has_started = True
        caller = self.caller
        return await start_task(self.core, caller, caller.org, self.data.model, asked, history)


def _gist(approval: Approval) -> object:
    """What a user agrees to by saying yes."""
    return (
        approval.kind,
        approval.action["name"],
        approval.action["args"],
        sentences.summary(approval),
    )
