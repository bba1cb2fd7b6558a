"""Running test cases in a sandbox, where nothing is sent and nothing is stored."""

import asyncio
import time
from collections.abc import AsyncGenerator
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from decimal import Decimal
from itertools import islice
from typing import Self
from uuid import uuid4

from langchain_core.messages import AIMessage, HumanMessage

from interlock.nodes.clients.models.chat import Chat
from interlock.nodes.clients.models.gateway import Models
from interlock.nodes.clients.models.meter import Meter
from interlock.nodes.clients.models.reservations import LongestReply, Reservation
from interlock.server.cases.drafting import drafts_of, model_connections
from interlock.server.cases.judging import objection_to
from interlock.server.cases.request import CasesRequest
from interlock.server.core import Core
from interlock.server.sandbox.sandbox import Sandbox
from interlock.server.sandbox.spending import Spending
from interlock.state.base.caller import Caller
from interlock.state.base.errors import InterlockError, NotFoundError
from interlock.state.cases.checking import faults_in
from interlock.state.cases.results import CaseRun
from interlock.state.cases.stubs import CaseAnswers
from interlock.state.rehearsals.sandbox import Conversation
from interlock.state.specs.budgets import Budget
from interlock.state.specs.cases import Case, Turn
from interlock.state.specs.models import ModelSpec
from interlock.state.stores.runs.model_calls import ModelCall

_JUDGE = "judge"
_PAUSE_SECONDS = 5


@dataclass(frozen=True, kw_only=True)
class Suite:
    """A request's cases, ready to run against its specs."""

    request: CasesRequest
    sandbox: Sandbox
    spending: Spending
    models: Models

    @classmethod
    async def prepare(cls, core: Core, caller: Caller, request: CasesRequest) -> Self:
        """Check the specs for a builder, and raise InvalidError for a fault in one."""
        caller.require_builder("run test cases")
        drafts = await drafts_of(core, caller, request)
        models = core.clients.models.with_connections(model_connections(caller, request))
        spending = Spending(
            core.db,
            payer=caller,
            id=uuid4(),
            budget=Budget(tokens=request.max_tokens),
            limits=core.clients.limits,
        )
        with_models = replace(core, clients=replace(core.clients, models=models))
        sandbox = Sandbox(with_models, drafts, spending)
        return cls(request=request, sandbox=sandbox, spending=spending, models=models)

    async def runs(self) -> AsyncGenerator[CaseRun | None]:
        """Yield each run as it ends, and None after a silence. Closing this stops the others."""
        request = self.request
        to_begin = (name for name in request.cases for _ in range(request.repeat))
        running: set[asyncio.Task[CaseRun]] = set()
        try:
            while True:
                for name in islice(to_begin, request.jobs - len(running)):
                    running.add(asyncio.create_task(self._run(name)))
                if not running:
                    return
                ended, running = await asyncio.wait(
                    running, timeout=_PAUSE_SECONDS, return_when=asyncio.FIRST_COMPLETED
                )
                for task in ended:
                    yield task.result()
                yield None
        finally:
            for task in running:
                task.cancel()

    async def _run(self, name: str) -> CaseRun:
        case = self.request.cases[name]
        run = CaseRun(name=name)
        started = time.monotonic()
        conversation = _conversation_before(case, self.spending.payer)
        answers = CaseAnswers(case.stubs)
        for number, turn in enumerate(case.turns, 1):
            answers.decisions = turn.decide
            try:
                faults = await self._take_turn(run, case, turn, conversation, answers)
            except NotFoundError as error:
                faults = [_why_no_agent(case.agent, error)]
            except InterlockError as error:
                faults = [error.in_full]
            if faults:
                prefix = f"Turn {number}: " if len(case.turns) > 1 else ""
                run.faults = [prefix + fault for fault in faults]
                break
        run.seconds = time.monotonic() - started
        return run

    async def _take_turn(
        self, run: CaseRun, case: Case, turn: Turn, conversation: Conversation, answers: CaseAnswers
    ) -> list[str]:
        """Send a turn's message, add its task to the run, and return that task's faults."""
        message = HumanMessage(turn.say)
        so_far = [*conversation.messages, message]
        graph_input = {"messages": [message], "preferred_agent": turn.to}
        outcome = await self.sandbox.run(case.agent, conversation, graph_input, answers)
        run.turns.append(outcome)
        run.tokens += outcome.tokens
        run.usd += outcome.usd or 0
        faults = faults_in(outcome, turn.expect, case.agent)
        if faults or not (turn.expect and turn.expect.judge):
            return faults
        spec = ModelSpec(name=self.request.judge_model or self.request.model, temperature=0)
        meter = _JudgeMeter(self.spending.meter(_JUDGE), run)
        judge = Chat(self.models, self.spending.payer.org, spec, meter)
        objections = [
            await objection_to(judge, each, so_far, outcome) for each in turn.expect.judge
        ]
        return [objection for objection in objections if objection]


@dataclass
class _JudgeMeter(Meter):
    """Charges the judge's calls, and adds them to a run's use."""

    charged: Meter
    run: CaseRun

    async def admit(self, estimate: ModelCall, longest: LongestReply) -> Reservation:
        return await self.charged.admit(estimate, longest)

    async def record(self, call: ModelCall) -> None:
        self.run.tokens += call.input_tokens + call.output_tokens
        self.run.usd += call.usd or 0
        await self.charged.record(call)

    async def release(self, estimate: ModelCall) -> None:
        await self.charged.release(estimate)


def _conversation_before(case: Case, caller: Caller) -> Conversation:
    """Return the conversation as the case finds it.

    A builder may name any user, since a sandbox that stands alone recalls nothing of theirs.
    """
    user = Caller(case.user.id, caller.org, tuple(case.user.roles)) if case.user else caller
    now = datetime.now(UTC)
    return Conversation(
        user=user,
        at=datetime.combine(case.date or now.date(), now.timetz()),
        messages=[
            HumanMessage(said.user) if said.user else AIMessage(said.assistant or "")
            for said in case.history
        ],
        holders=list(case.held_by),
        writes=set(case.earlier_writes),
        totals={(each.policy, each.group): Decimal(str(each.total)) for each in case.totals},
    )


def _why_no_agent(slug: str, error: NotFoundError) -> str:
    if error.detail:
        return f"The case's user cannot reach {slug}. {error.detail}"
    return f"The project has no agent {slug}. If that is a graph in code, no test runs it."
