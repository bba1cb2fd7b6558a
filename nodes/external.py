"""The step of an external agent: hand the message over, and see its task to the end.

A pause replays this step from its first line. Each exchange with the far side is in the ledger,
so a replay reads them back, and nothing about the far task is in state for a client to edit.
"""

import asyncio
import contextlib
import itertools
from collections.abc import AsyncGenerator, Awaitable, Callable
from dataclasses import replace
from functools import partial
from typing import Any
from uuid import UUID, uuid5

from langchain_core.messages import AIMessage

from interlock.nodes.actions.asking import Refusal
from interlock.nodes.actions.external_approval import (
    MOVED_ON,
    ask_external_approval,
    decision_of,
    find_external_approval,
    reply_of,
)
from interlock.nodes.actions.external_relay import Relay
from interlock.nodes.actions.gate import Gate
from interlock.nodes.actions.ledger import remembered
from interlock.nodes.actions.path import perform_action, release
from interlock.nodes.clients.external import far_agent
from interlock.nodes.clients.external.interface import (
    Far,
    LastingError,
    Letter,
    RefusedError,
    Said,
    Standing,
)
from interlock.nodes.clients.external.interlock import detailed, is_interlock, vote
from interlock.nodes.clients.external.transport import Link
from interlock.nodes.run_context import Node, current_brief, current_run_context
from interlock.nodes.tools.api_call import MESSAGE_SCHEMA
from interlock.state.base.errors import ActionError, OutcomeUnknownError
from interlock.state.base.json_data import as_text, clean_text
from interlock.state.base.yes_or_no import SHOWN_KEY, yes_or_no
from interlock.state.graph import last_request
from interlock.state.records import sentences
from interlock.state.records.approvals import Approval
from interlock.state.specs.agents import ExternalAgent
from interlock.state.specs.policy import Action
from interlock.state.stores.access import connections
from interlock.state.stores.approvals import approvals
from interlock.state.stores.runs import runs

MAX_HOPS = 8
_LONGEST_POLL_SECONDS = 2.0
_CANCEL_SECONDS = 5
_COUNTED = "The last vote was counted, and the far side's policy needs more."


def delegate(slug: str, spec: ExternalAgent) -> Node:
    remote = spec.remote
    gate = Gate(
        spec.approval,
        slug,
        MESSAGE_SCHEMA,
        {"connection": remote.connection},
        idempotent=remote.repeatable,
        retries=0,
        duplicates=spec.duplicates,
    )

    async def call(state: Any) -> dict[str, Any]:
        scope = current_run_context()
        # Nobody should be asked to approve a call that has nowhere to go.
        url = (await connections.summary(scope.db, scope.run.caller.org, remote.connection)).url
        message = f"{current_brief()}\n\n{last_request(state)}".strip()
        connect = partial(scope.connection, remote.connection, "http")
        link = Link(scope.clients.outbound, remote, url, connect)
        delegation = _Delegation(slug, spec, gate, link, await far_agent(remote.protocol, link))
        try:
            return {"messages": [await delegation.run(message)]}
        except asyncio.CancelledError:
            run = await runs.find(scope.db, scope.run.id)
            if run is None or run.cancel_action:  # or else another worker takes it up
                await delegation.abandon()
            raise
        finally:
            await delegation.hang_up()

    return call


def _standing(recorded: Any) -> Standing:
    """What a person supplies for an unknown outcome is never a list, so never a far task."""
    if isinstance(recorded, list):
        return Standing.model_validate(recorded[0])
    return Standing(status="completed", text=as_text(recorded))


class _Delegation:
    def __init__(self, slug: str, spec: ExternalAgent, gate: Gate, link: Link, far: Far) -> None:
        self._slug, self._spec, self._gate, self._link, self._far = slug, spec, gate, link, far
        self._scope = current_run_context()
        self._relay = Relay(link.secrets)
        self._stream: AsyncGenerator[Said | Standing] | None = None
        self._task = Standing(status="running")

    async def run(self, message: str) -> AIMessage:
        # A plain yes or no answers whatever was asked last, so it repeats no earlier one.
        is_reply = yes_or_no(message) is not None
        gate = replace(self._gate, duplicates="allow") if is_reply else self._gate
        sent = await self._send(gate, 0, message, None)
        if isinstance(sent, Refusal):
            return sent.message
        self._task, note = sent, ""
        for turn in itertools.count(1):
            paused_on = self._task.approval_id
            self._task = task = await self._once((turn, "rest"), self._until_at_rest)
            await self.hang_up()
            if task.status != "input_required":
                break
            note = note if task.approval_id == paused_on else ""
            key = self._scope.step_key(turn, "mirror")
            if joined := await self._joined(key, task):
                return joined.message
            verdict = await ask_external_approval(key, self._slug, self._spec, task, note)
            self._task = await self._pass_on(turn, verdict)
            note = self._task.text
        return self._answer(self._task)

    async def _joined(self, key: UUID, task: Standing) -> Refusal | None:
        """A far task that has joined an earlier one of ours makes this task join it here too."""
        if task.approval is None or await approvals.find(self._scope.db, key):
            return None
        twin = await find_external_approval(self._slug, task.approval.id)
        if twin is None:
            return None
        text = f"{sentences.ALREADY_ASKED} {sentences.what_waits([twin])}"
        return Refusal(text, {"joined": str(twin.task_id)})

    def _answer(self, task: Standing) -> AIMessage:
        if task.status == "failed":
            raise ActionError(f"The external agent {self._slug} failed.", detail=task.text)
        if task.status == "completed":
            self._relay.finish()
            return AIMessage(task.text, id=self._relay.message_id)
        text = task.text or f"The task was {task.status} on the far side."
        return AIMessage(text, response_metadata={"rejected": True})

    async def _once(
        self, step: tuple[int, str], call: Callable[[], Awaitable[Standing]]
    ) -> Standing:
        """The result of an exchange that is safe to repeat."""

        async def recorded() -> list[Standing]:
            return [self._link.cleaned(await call())]

        return _standing(await remembered(self._scope.step_key(*step), self._slug, recorded))

    async def _send(
        self, gate: Gate, turn: int, message: str, answers: Standing | None
    ) -> Standing | Refusal:
        run, remote = self._scope.run, self._spec.remote
        hops = run.request.metadata.get("hops")
        hops = hops + 1 if isinstance(hops, int) else 1
        if hops > MAX_HOPS:
            raise ActionError(
                f"The message has passed {MAX_HOPS} external agents, likely in a loop."
            )

        metadata: dict[str, Any] = {"hops": hops}
        if is_interlock(self._link):
            # Its confirmations are settled by votes. A yes that comes as a message means another.
            metadata[SHOWN_KEY] = []

        async def send(action: Action, _: UUID) -> list[Standing]:
            letter = Letter(
                self._scope.step_key(turn, "letter"),
                uuid5(run.thread_id, f"remote {self._slug}"),
                action["args"]["message"],
                metadata,
                answers,
            )
            self._stream = self._far.send(letter)
            try:
                async with asyncio.timeout(remote.timeout_seconds):
                    if task := await self._listen():
                        self._task = task  # a cancel from here on can name it
                        return [self._link.cleaned(task)]
            except TimeoutError:
                pass
            raise OutcomeUnknownError(self._late)

        outcome = await perform_action(
            gate,
            {"name": self._slug, "args": {"message": message}},
            send,
            key=self._scope.step_key(turn, "send"),
            call=f"reply {turn}" if turn else "",
        )
        return outcome if isinstance(outcome, Refusal) else _standing(outcome.result)

    @property
    def _late(self) -> str:
        return f"{self._link.name} gave no answer within {self._spec.remote.timeout_seconds:g} s."

    async def _listen(self) -> Standing | None:
        """Relay the stream's words up to its next standing."""
        while self._stream and (item := await anext(self._stream, None)) is not None:
            if isinstance(item, Standing):
                return item
            self._relay.say(clean_text(item.text), afresh=item.afresh)
        return None

    async def _until_at_rest(self) -> Standing:
        """Follow the stream while it lasts, and after that ask."""
        task, pause, trouble = self._task, 0.02, ""
        try:
            async with asyncio.timeout(self._spec.remote.timeout_seconds):
                while True:
                    try:
                        if task.status == "running":
                            task = await self._listen() or task
                        task = await detailed(self._link, self._far, task)
                        if task.status != "running":
                            return task
                    except LastingError:
                        await self.abandon()
                        raise
                    except ActionError as error:
                        trouble = f"Last: {error.in_full}"
                    await asyncio.sleep(pause)
                    pause = min(pause * 2, _LONGEST_POLL_SECONDS)
        except TimeoutError:
            await self.abandon()
            told = f"{self._late} It was asked to cancel the task."
            raise ActionError(told, detail=trouble) from None

    async def _pass_on(self, turn: int, verdict: Approval) -> Standing:
        """Tell the far side what was decided here. The text of a running task is a note."""
        task = self._task
        going_on = task.model_copy(update={"status": "running", "approval": None, "text": ""})
        agreed = verdict.status in {"approved", "responded"}
        if verdict.status == "withdrawn" and verdict.message == MOVED_ON:
            return going_on
        decision = decision_of(verdict, task.approval) if task.approval else None
        refusal = Refusal.by(verdict)
        if agreed and verdict.kind == "input":
            # The reply to a question is the user's own words, like the first message.
            gate, words = replace(self._gate, duplicates="allow"), as_text(reply_of(verdict))
            reply: Action = {"name": self._slug, "args": {"message": words}}
            if task.approval is None:
                passed: Any = await self._send(gate, turn, words, task)
            else:
                passed = await release(gate, reply, f"reply {turn}")
            if isinstance(passed, Standing):
                return passed
            if isinstance(passed, Refusal):
                refusal, agreed, decision = passed, False, None
            elif passed != reply:
                decision = {"type": "respond", "message": passed["args"]["message"]}

        async def tell() -> Standing:
            if task.approval and decision and (agreed or verdict.status == "rejected"):
                try:
                    await vote(self._link, task.approval, decision)
                    return going_on.model_copy(update={"text": _COUNTED})
                except ActionError as error:
                    # A refusal to count a no must not leave the action open over there.
                    if agreed:
                        fate = "refused" if isinstance(error, RefusedError) else "not confirmed"
                        note = f"The last vote was {fate}. {error}"
                        return going_on.model_copy(update={"text": note})
            await self.abandon()
            with contextlib.suppress(ActionError):
                if (now := await self._far.read(task)).status == "completed":
                    return now  # it was decided there first, and has happened
            return Standing(status="rejected", text=refusal.text)

        return await self._once((turn, "vote"), tell)

    async def abandon(self) -> None:
        if self._task.task_id:
            with contextlib.suppress(ActionError, TimeoutError):
                await asyncio.wait_for(self._far.cancel(self._task), _CANCEL_SECONDS)

    async def hang_up(self) -> None:
        stream, self._stream = self._stream, None
        if stream:
            await stream.aclose()
