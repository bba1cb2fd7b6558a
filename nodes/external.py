"""The node of an external agent: hand the message over, and see its task to the end.

A pause replays the node from its first line. Each exchange with the external agent is in the
ledger, so a replay reads them back, and nothing about its task is in state for a client to edit.
Exchange 0 is the user's message, and each pause of the external task begins another.
"""

import asyncio
import contextlib
import itertools
from collections.abc import AsyncGenerator, Awaitable, Callable
from dataclasses import replace
from functools import partial
from typing import Any, Literal
from uuid import UUID, uuid5

from langchain_core.messages import AIMessage

from interlock.nodes.actions.admission import wait_while_held
from interlock.nodes.actions.external_approval import (
    MOVED_ON,
    answer_in_last_vote,
    ask_external_approval,
    external_vote_body,
    find_external_approval,
)
from interlock.nodes.actions.external_relay import TextRelay
from interlock.nodes.actions.gate import Gate
from interlock.nodes.actions.ledger import recorded_result
from interlock.nodes.actions.perform import perform_action, release_unrecorded
from interlock.nodes.actions.refusal import Refusal
from interlock.nodes.actions.send_check import check_may_send, check_saved_destination, why_moved
from interlock.nodes.clients.external import client_for
from interlock.nodes.clients.external.interface import (
    AnswerPiece,
    LastingError,
    OutgoingMessage,
    RefusedError,
    RemoteAgentClient,
    RemoteTask,
)
from interlock.nodes.clients.external.interlock import detailed, is_interlock, vote
from interlock.nodes.clients.external.transport import Link
from interlock.nodes.prompts.attachments import request_with_files
from interlock.nodes.run_context import current_brief, current_run_context
from interlock.nodes.tools.api_call import MESSAGE_SCHEMA
from interlock.state.base.errors import ActionError, OutcomeUnknownError
from interlock.state.base.hops import MAX_HOPS, hops_in
from interlock.state.base.json_data import as_text, clean_text
from interlock.state.base.pace import give_way_if_long
from interlock.state.base.yes_or_no import SHOWN_KEY, yes_or_no
from interlock.state.graph import AgentState, Node
from interlock.state.records.approvals import Approval
from interlock.state.records.marks import AnswerMarks
from interlock.state.specs.agents import ExternalAgent
from interlock.state.specs.policy import Action
from interlock.state.stores.actions import ledger
from interlock.state.stores.approvals import approvals
from interlock.state.stores.runs import runs

_LOOP_SUSPECTED = f"The message has passed {MAX_HOPS} external agents, likely in a loop."
_FIRST_POLL_SECONDS = 0.02
_LONGEST_POLL_SECONDS = 2.0
_CANCEL_SECONDS = 5
_VOTE_COUNTED = "The last vote was counted, and the external agent's policy needs more."


def delegate_node(slug: str, spec: ExternalAgent) -> Node[AgentState, AgentState]:
    """Return a node that sends the message to an external agent, and appends its answer."""
    remote = spec.remote
    gate = Gate(
        spec.approval,
        slug,
        MESSAGE_SCHEMA,
        {"connection": remote.connection},
        request={"connection": remote.connection},
        idempotent=remote.repeatable,
        retries=0,
        duplicates=spec.duplicates,
    )

    async def delegate(state: AgentState) -> AgentState:
        context = current_run_context()
        # Nobody should be asked to approve a call that has nowhere to go.
        url = await context.connection_url(remote.connection)
        message = f"{current_brief()}\n\n{await request_with_files(state, slug)}".strip()
        connect = partial(context.connection, remote.connection, "http")
        link = Link(context.clients.outbound, remote, url, connect)
        delegation = _Delegation(slug, spec, gate, link, await client_for(remote.protocol, link))
        try:
            return {"messages": [await delegation.run(message)]}
        except asyncio.CancelledError:
            run = await runs.find(context.db, context.run.id)
            if run is None or run.cancel_action:  # or else another worker takes it up
                # Shielded, since a node that takes long to clean up is cancelled again.
                await asyncio.shield(delegation.cancel_external_task())
            raise
        finally:
            await delegation.close_stream()

    return delegate


def _task_from_ledger(recorded: Any) -> RemoteTask:
    """Return the external task that a result in the ledger stands for.

    A snapshot is stored in a list. What a person supplies for an unknown outcome is never a list,
    so it can only be the task's answer.
    """
    if isinstance(recorded, list):
        return RemoteTask.model_validate(recorded[0])
    return RemoteTask(status="completed", text=as_text(recorded))


class _Delegation:
    """One message's way through an external agent, from sending it to the final answer."""

    def __init__(
        self, slug: str, spec: ExternalAgent, gate: Gate, link: Link, client: RemoteAgentClient
    ) -> None:
        self._slug = slug
        self._spec = spec
        self._gate = gate
        self._link = link
        self._client = client
        self._context = current_run_context()
        self._relay = TextRelay(link.secrets)
        self._stream: AsyncGenerator[AnswerPiece | RemoteTask] | None = None
        self._task = RemoteTask(status="running")

    async def run(self, message: str) -> AIMessage:
        """Send the message, mirror each pause of the external task here, and return its answer."""
        # A plain yes or no answers whatever was asked last, so it repeats no earlier one.
        is_reply = yes_or_no(message) is not None
        gate = replace(self._gate, duplicates="allow") if is_reply else self._gate
        sent = await self._send(gate, 0, message, None)
        if isinstance(sent, Refusal):
            return sent.as_message()
        self._task = sent
        note = ""  # for approvers: what became of the last vote on the same approval
        for exchange in itertools.count(1):
            paused_on = self._task.approval_id
            task = await self._recorded_exchange(exchange, "rest", self._wait_until_ended_or_paused)
            self._task = task
            await self.close_stream()
            if task.status != "input_required":
                break
            note = note if task.approval_id == paused_on else ""
            key = self._context.step_key(exchange, "mirror")
            if joined := await self._join_earlier_task(key, task):
                return joined.as_message()
            approval = await ask_external_approval(key, self._slug, self._spec, task, note)
            self._task = await self._forward_answer(exchange, approval)
            note = self._task.text
        return self._final_message(self._task)

    async def _join_earlier_task(self, key: UUID, task: RemoteTask) -> Refusal | None:
        """Return a refusal if an earlier task of the conversation mirrors the same approval.

        The external task has then joined an earlier one, and this task does the same here.
        """
        if task.approval is None or await approvals.find(self._context.db, key):
            return None
        earlier = await find_external_approval(self._slug, task.approval.id)
        if earlier is None:
            return None
        return Refusal.joining(earlier)

    def _final_message(self, task: RemoteTask) -> AIMessage:
        """Return the answer for an external task that has ended. Raise ActionError if it failed."""
        if task.status == "failed":
            sentence = f"The external agent {self._slug} failed."
            # Only builders see a detail, so it may not get back through the agents of a loop.
            if _LOOP_SUSPECTED in task.text:
                raise ActionError(f"{sentence} {_LOOP_SUSPECTED}")
            raise ActionError(sentence, detail=task.text)
        if task.status == "completed":
            self._relay.finish()
            marks = AnswerMarks(incomplete=task.incomplete).as_metadata()
            return AIMessage(task.text, id=self._relay.message_id, response_metadata=marks)
        text = task.text or f"The external agent's task was {task.status}."
        return AIMessage(text, response_metadata=AnswerMarks(rejected=True).as_metadata())

    async def _recorded_exchange(
        self,
        exchange: int,
        part: Literal["rest", "vote"],
        call: Callable[[], Awaitable[RemoteTask]],
    ) -> RemoteTask:
        """Return the snapshot from a call that is safe to repeat. A replay reads the ledger."""

        async def recorded() -> list[RemoteTask]:
            return [await self._link.cleaned(await call())]

        return _task_from_ledger(
            await recorded_result(self._context.step_key(exchange, part), self._slug, recorded)
        )

    async def _send(
        self, gate: Gate, exchange: int, message: str, answers: RemoteTask | None
    ) -> RemoteTask | Refusal:
        """Send a message through the gate, and return the first snapshot of the external task.

        `answers` is the paused task whose question the message answers, if any.
        """
        run = self._context.run
        hops = hops_in(run.request.metadata) + 1
        if hops > MAX_HOPS:
            raise ActionError(_LOOP_SUSPECTED)

        metadata: dict[str, Any] = {"hops": hops}
        if is_interlock(self._link):
            # Its confirmations are settled by votes. A yes that comes as a message means another.
            metadata[SHOWN_KEY] = []

        async def send(action: Action, _: UUID) -> list[RemoteTask]:
            await check_saved_destination(self._spec.remote.connection)
            outgoing = OutgoingMessage(
                self._context.step_key(exchange, "letter"),
                uuid5(run.thread_id, f"remote {self._slug}"),
                action["args"]["message"],
                metadata,
                answers,
            )
            self._stream = self._client.send(outgoing)
            self._link.check_next_post = check_may_send  # its card is read first, which takes time
            try:
                async with asyncio.timeout(self._spec.remote.timeout_seconds):
                    if task := await self._relay_until_snapshot():
                        self._task = task  # a cancel from here on can name it
                        return [await self._link.cleaned(task)]
            except TimeoutError:
                pass
            finally:
                self._link.check_next_post = None
            raise OutcomeUnknownError(self._timeout_text)

        outcome = await perform_action(
            gate,
            {"name": self._slug, "args": {"message": message}},
            send,
            key=self._context.step_key(exchange, "send"),
            call_label=f"reply {exchange}" if exchange else "",
        )
        return outcome if isinstance(outcome, Refusal) else _task_from_ledger(outcome.result)

    @property
    def _timeout_text(self) -> str:
        return f"{self._link.name} gave no answer within {self._spec.remote.timeout_seconds:g} s."

    async def _relay_until_snapshot(self) -> RemoteTask | None:
        """Relay the stream's text up to its next snapshot. Return that, or None if it ends."""
        while self._stream and (item := await anext(self._stream, None)) is not None:
            if isinstance(item, RemoteTask):
                return item
            await give_way_if_long(item.text)
            self._relay.add(clean_text(item.text), new_message=item.starts_over)
            await give_way_if_long(item.text)
        return None

    async def _wait_until_ended_or_paused(self) -> RemoteTask:
        """Follow the stream while it lasts, and after that poll. Cancel the task on a timeout."""
        task = self._task
        pause = _FIRST_POLL_SECONDS
        last_error = ""
        try:
            async with asyncio.timeout(self._spec.remote.timeout_seconds):
                while True:
                    try:
                        if task.status == "running":
                            task = await self._relay_until_snapshot() or task
                        task = await detailed(self._link, self._client, task)
                        if task.status != "running":
                            return task
                    except LastingError:
                        await self.cancel_external_task()
                        raise
                    except ActionError as error:
                        last_error = f"Last: {error.in_full}"
                    await asyncio.sleep(pause)
                    pause = min(pause * 2, _LONGEST_POLL_SECONDS)
        except TimeoutError:
            await self.cancel_external_task()
            text = f"{self._timeout_text} It was asked to cancel the task."
            raise ActionError(text, detail=last_error) from None

    async def _forward_answer(self, exchange: int, approval: Approval) -> RemoteTask:
        """Tell the external agent what was decided here, and return its task's next snapshot.

        The text of a snapshot that is still running is a note for approvers.
        """
        task = self._task
        running = task.model_copy(update={"status": "running", "approval": None, "text": ""})
        agreed = approval.status in {"approved", "responded"}
        if approval.status == "withdrawn" and approval.message == MOVED_ON:
            return running
        decision = external_vote_body(approval, task.approval) if task.approval else None
        refusal = Refusal.from_approval(approval)
        cast = await ledger.get(self._context.db, self._context.step_key(exchange, "vote"))
        if cast.done:
            return _task_from_ledger(cast.result)
        if agreed and approval.kind == "input":
            # The reply to a question is the user's own words, like the first message.
            gate = replace(self._gate, duplicates="allow")
            words = as_text(answer_in_last_vote(approval))
            reply: Action = {"name": self._slug, "args": {"message": words}}
            if task.approval is None:
                passed: Any = await self._send(gate, exchange, words, task)
            else:
                passed = await release_unrecorded(gate, reply, f"reply {exchange}")
            if isinstance(passed, RemoteTask):
                return passed
            if isinstance(passed, Refusal):
                refusal = passed
                agreed = False
                decision = None
            elif passed.action != reply:
                decision = {"type": "respond", "message": passed.action["args"]["message"]}
        if agreed and task.approval:
            if stopped := await self._refusal_of_yes(exchange, approval):
                refusal = stopped
                agreed = False
                decision = None

        async def vote_or_cancel() -> RemoteTask:
            """Cast the decision as a vote there. Where that cannot be done, cancel the task."""
            if task.approval and decision and (agreed or approval.status == "rejected"):
                try:
                    await vote(self._link, task.approval, decision)
                    return running.model_copy(update={"text": _VOTE_COUNTED})
                except ActionError as error:
                    # A refusal to count a no must not leave the action open over there.
                    if agreed:
                        outcome = "refused" if isinstance(error, RefusedError) else "not confirmed"
                        note = f"The last vote was {outcome}. {error}"
                        return running.model_copy(update={"text": note})
            await self.cancel_external_task()
            with contextlib.suppress(ActionError):
                latest = await self._client.read(task)
                if latest.status == "completed":
                    return latest  # it was decided there first, and has happened
            return RemoteTask(status="rejected", text=refusal.text)

        return await self._recorded_exchange(exchange, "vote", vote_or_cancel)

    async def _refusal_of_yes(self, exchange: int, approval: Approval) -> Refusal | None:
        """Return why a yes is not passed on, if it is not. It sets off a write over there.

        So a freeze here holds it, and it goes only to the address from which the question came.
        """
        hold_id = self._context.step_key(exchange, "hold")
        if held := await wait_while_held(self._gate, approval.action, hold_id):
            return held
        if approval.connection and (reason := await why_moved(approval, approval.connection)):
            return Refusal(reason, rejected=True)
        return None

    async def cancel_external_task(self) -> None:
        """Ask the external agent to cancel its task, and ignore a failure to do so."""
        if self._task.task_id:
            with contextlib.suppress(ActionError, TimeoutError):
                await asyncio.wait_for(self._client.cancel(self._task), _CANCEL_SECONDS)

    async def close_stream(self) -> None:
        stream = self._stream
        self._stream = None
        if stream:
            await stream.aclose()
