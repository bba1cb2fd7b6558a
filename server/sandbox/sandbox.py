"""Running a task on draft specs, with its outward calls answered and never made."""

import asyncio
import logging
from collections.abc import Sequence
from typing import Any, cast
from uuid import uuid4

from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.runnables import RunnableConfig

from interlock.graphs.compiler import Compiler
from interlock.graphs.user_code.code_graph import Compiled
from interlock.nodes.not_run import why_not_run
from interlock.nodes.run_context import RUN_CONTEXT_KEY, RunContext
from interlock.nodes.sandbox_task import SandboxTask
from interlock.server.core import Core
from interlock.server.sandbox.drafts import Drafts
from interlock.server.sandbox.known_replies import KnownReplies, ReplyCursor
from interlock.server.sandbox.metering import TaskUsage
from interlock.server.sandbox.sealed import SEALED, Addresses, NoJournal, sealed_clients
from interlock.server.sandbox.spending import Spending
from interlock.state.base.caller import Caller
from interlock.state.base.errors import InterlockError, UnavailableError
from interlock.state.db.forgetful import ForgetfulDatabase
from interlock.state.graph import messages_in
from interlock.state.message_window import recent_messages
from interlock.state.policies.verdicts import Policy
from interlock.state.records.marks import AnswerMarks
from interlock.state.records.origins import TaskOrigin
from interlock.state.records.runs import Run, RunRequest, Target
from interlock.state.rehearsals.sandbox import Answers, Conversation, Outcome
from interlock.state.stores.agents import agents
from interlock.state.stores.agents.reach import Reach

log = logging.getLogger(__name__)

_Team = tuple[Target, Compiled]


class Sandbox:
    """Runs tasks as they would go if the drafts were saved. It keeps what it has compiled."""

    def __init__(self, core: Core, drafts: Drafts, spending: Spending) -> None:
        spending.payer.require_builder("try unsaved agents")
        self._clients = core.clients
        self._graphs_in_code = set(core.compiler.code)
        self._db = ForgetfulDatabase.of(core.db)
        self._drafts = drafts
        self._spending = spending
        self._compiler = Compiler(self._db, {}, core.compiler.tools)
        self._addresses = Addresses(core.clients, drafts, spending.payer)
        self._policies: Sequence[Policy] | None = None
        self._teams_of_users: dict[tuple[str, Caller, bool], _Team] = {}
        self._teams: dict[tuple[tuple[str, str], ...], _Team] = {}
        self._loading = asyncio.Lock()

    async def run(
        self,
        agent: str,
        conversation: Conversation,
        message: str | dict[str, Any] | RunRequest,
        answers: Answers,
        replies: KnownReplies | None = None,
    ) -> Outcome:
        """Give the agent a message, an input or a request, and add the task to the conversation.

        Models are asked only what `replies` lacks, and what they say is added to it.
        Raises NotFoundError if the user has no such agent, and BudgetError if `spending` is used
        up. A fault of the agent's own is an outcome.
        """
        async with self._loading:
            team = await self._team(agent, conversation)
            if self._policies is None:
                self._policies = await self._drafts.policies_of(self._db, self._spending.payer.org)
        if team is None:
            return Outcome(status="graph_in_code", reason=why_not_run(agent))
        target, graph = team
        usage = TaskUsage(self._spending, target.budgets, ReplyCursor(replies) if replies else None)
        task = SandboxTask(
            conversation=conversation,
            answers=answers,
            policies=self._policies,
            url_of=self._addresses.url_if_any,
            meter_for=usage.meter,
        )
        request = _as_request(message)
        given = request.input
        conversation.messages = recent_messages(conversation.messages, messages_in(given))
        so_far = {"sticky_agents": conversation.holders}
        graph_input: dict[str, Any] = {**so_far, **given, "messages": conversation.messages}
        try:
            state = await graph.ainvoke(graph_input, self._config(target, task, request))
        except UnavailableError:
            raise
        except Exception as error:
            outcome = _failure(error, agent)
        else:
            conversation.messages = state["messages"]
            conversation.holders = state.get("sticky_agents", [])
            outcome = _ending(task)
        if usage.refusal:
            raise usage.refusal
        return _with_what_it_did(outcome, task, usage)

    async def _team(self, slug: str, conversation: Conversation) -> _Team | None:
        """Return the agent with those below it that the user may use. None for a graph in code."""
        user = conversation.user
        key = (slug, user, conversation.is_direct)
        if key not in self._teams_of_users:
            reach = Reach.direct(user) if conversation.is_direct else Reach.delegated(user)
            everyone = await self._drafts.team_of(self._db, self._spending.payer, slug, reach)
            if not everyone:
                if slug in self._graphs_in_code:
                    return None
                raise agents.unknown(slug)
            leader, *below = ((agent.org, agent.slug) for agent in everyone)
            names = (leader, *sorted(below))
            if names not in self._teams:
                self._teams[names] = await self._compiler.dry_team(everyone)
            self._teams_of_users[key] = self._teams[names]
        return self._teams_of_users[key]

    def _config(self, target: Target, task: SandboxTask, request: RunRequest) -> RunnableConfig:
        """Return a config with no checkpointer or store, whose context can change nothing."""
        conversation = task.conversation
        run = _unstored_run(target, conversation, request)
        memories_until = None if self._drafts.stand_alone else conversation.at
        context = RunContext(
            run=run,
            db=self._db,
            journal=cast("Any", NoJournal()),
            clients=sealed_clients(self._clients, self._db, self._addresses, memories_until),
            emit=task.hear,
            post=SEALED,
            waiting=conversation.waiting,
            sandbox=task,
        )
        return {"configurable": {"thread_id": str(run.thread_id), RUN_CONTEXT_KEY: context}}


def _as_request(message: str | dict[str, Any] | RunRequest) -> RunRequest:
    if isinstance(message, RunRequest):
        return message
    given = {"messages": [HumanMessage(message)]} if isinstance(message, str) else message
    return RunRequest(input=given, origin=TaskOrigin(mode="converse"))


def _unstored_run(target: Target, conversation: Conversation, request: RunRequest) -> Run:
    run_id = uuid4()
    return Run(
        id=run_id,
        thread_id=conversation.thread_id,
        task_id=run_id,
        caller=conversation.user,
        submitted_by=conversation.user.id,
        target=target,
        request=request,
        status="running",
        job_id=None,
        attempt=1,
        takeovers=0,
        command_applied=False,
        cancel_action=None,
        cancel_reason=None,
        paused=False,
        output=None,
        error=None,
        created_at=conversation.at,
        updated_at=conversation.at,
    )


def _failure(error: Exception, agent: str) -> Outcome:
    if isinstance(error, InterlockError):
        return Outcome(status="failed", reason=error.in_full)
    log.error("%s failed in a sandbox", agent, exc_info=error)
    return Outcome(status="failed", reason=f"It ended in an error: {type(error).__name__}.")


def _ending(task: SandboxTask) -> Outcome:
    """Return how a task has ended whose graph raised no error."""
    if task.stopped:
        return Outcome(status=task.stopped[0], reason=task.stopped[1])
    last = task.conversation.messages[-1]
    answer = last if isinstance(last, AIMessage) else AIMessage("")
    marks = AnswerMarks.of(answer)
    return Outcome(
        status="rejected" if marks.rejected else "completed",
        answer=answer.text,
        incomplete=marks.incomplete,
    )


def _with_what_it_did(outcome: Outcome, task: SandboxTask, usage: TaskUsage) -> Outcome:
    """Return the outcome with the task's members, calls, requests and cost."""
    for route in task.routes:
        is_leaders_own = route["agent"] in {None, route["from"]}
        if not is_leaders_own:
            outcome.members.append(route["agent"])
        if route["method"] != "called":
            keeper = route["from"] if route["from"] in outcome.members else None
            outcome.member = keeper if is_leaders_own else route["agent"]
    outcome.calls = task.calls
    outcome.requests = task.requests
    outcome.tokens = usage.tokens
    outcome.usd = usage.usd
    return outcome
