"""Making a call under the ledger, so that it never repeats silently."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any
from uuid import UUID

from langgraph.errors import GraphBubbleUp
from opentelemetry.trace import SpanKind

from interlock.nodes.actions.gate import Gate, Perform
from interlock.nodes.actions.outcome import did_nothing, pause_before_retry, underlying_error
from interlock.nodes.actions.questions import ask_and_wait
from interlock.nodes.actions.refusal import Refusal
from interlock.nodes.actions.send_check import check_may_send
from interlock.nodes.run_context import current_run_context
from interlock.state.base.errors import FencedError, InterlockError
from interlock.state.base.json_data import clean_text, dumps, plain
from interlock.state.base.tracing import span
from interlock.state.records.approvals import Cause, Question
from interlock.state.specs.policy import Action
from interlock.state.stores.approvals import approvals, ledger
from interlock.state.stores.approvals.ledger import LedgerEntry

log = logging.getLogger(__name__)

_DETAIL_CHARACTERS = 2000


@dataclass(frozen=True)
class CompletedAction:
    """An action that has happened, with its result."""

    action: Action
    """As it was made, which after an edit is not as it was asked for."""
    result: Any


async def make_once(
    gate: Gate, action: Action, entry: LedgerEntry, perform: Perform
) -> CompletedAction | Refusal:
    """Make the call, unless the ledger has its result.

    A write that may have taken effect is made again only if it is idempotent, or if a person
    under the gate's policy says so. A call that is known to have failed raises its error.
    """
    if entry.done:
        return CompletedAction(action, entry.result)
    return await _LedgeredCall(gate, action, entry.key, perform, entry.tries).complete()


async def recorded_result(key: UUID, name: str, work: Callable[[], Awaitable[Any]]) -> Any:
    """Return the result of work that is safe to repeat, and record it so a replay sees the same."""
    entry = await ledger.get(current_run_context().db, key)
    if entry.done:
        return entry.result
    gate = Gate(None, reaches_outside=False, read_only=True, idempotent=True, retries=0)
    call = _LedgeredCall(gate, {"name": name, "args": {}}, key, lambda *_: work(), entry.tries)
    completed = await call.record_result(await call.try_once())
    return completed.result


@dataclass
class _LedgeredCall:
    """One call that has no result yet, with each of its tries counted in the ledger."""

    gate: Gate
    action: Action
    key: UUID
    perform: Perform
    tries: int
    """How many of its tries may have taken effect."""

    @property
    def _may_have_written(self) -> bool:
        return self.tries > 0 and self.gate.writes

    async def complete(self) -> CompletedAction | Refusal:
        """Try until the call has a result, and ask a person whenever its outcome is unknown."""
        must_ask = await self._must_ask_before_trying()
        cause = None
        while True:
            if must_ask:
                answer = await ask_and_wait(self._outcome_question(self.tries, cause))
                if answer.status == "responded":
                    return await self.record_result(answer.votes[-1].answer)
                if answer.status != "approved":
                    return Refusal.from_approval(answer)
            try:
                result = await self._try_with_retries()
            except (GraphBubbleUp, FencedError):
                raise
            except Exception as error:
                if not self._may_have_written:
                    raise
                if did_nothing(error):  # the next question needs a new id, which the count gives
                    self.tries += 1
                    await self._record_tries(self.tries)
                must_ask = True
                cause = self._cause_of(error)
            else:
                return await self.record_result(result)

    async def _must_ask_before_trying(self) -> bool:
        """Return whether an earlier run left an unknown outcome that a person must settle.

        An idempotent write that a crash cut off goes on by itself, unless someone was asked.
        """
        if not self._may_have_written:
            return False
        if not self.gate.idempotent:
            return True
        question = self._outcome_question(self.tries)
        return await approvals.find(current_run_context().db, question.id) is not None

    async def _try_with_retries(self) -> Any:
        """Return the call's result, trying again for as long as that is safe without asking."""
        retries_so_far = 0
        while True:
            try:
                return await self.try_once()
            except (GraphBubbleUp, FencedError):
                raise
            except Exception as error:
                pause = pause_before_retry(self.gate, error, retries_so_far)
                if pause is None:
                    failure = underlying_error(error)
                    raise failure from failure.__cause__
            await asyncio.sleep(pause)
            retries_so_far += 1

    async def try_once(self) -> Any:
        """Make one try. The ledger counts it beforehand, and takes that back if it did nothing."""
        await self._record_tries(self.tries + 1)
        attributes = {"interlock.effect": str(self.key)}
        try:
            if self.gate.writes:
                await check_may_send()
            with span(f"call {self.action['name']}", attributes, kind=SpanKind.CLIENT):
                return plain(await self.perform(self.action, self.key))
        except Exception as error:
            if did_nothing(error):
                await self._record_tries(self.tries)
            else:
                self.tries += 1
            raise

    async def record_result(self, result: Any) -> CompletedAction:
        """Mark the call as done in the ledger."""
        await ledger.finish(current_run_context().db, self.key, result)
        return CompletedAction(self.action, result)

    async def _record_tries(self, tries: int) -> None:
        """Commit the count of tries, with the question to ask if this run never comes back."""
        context = current_run_context()
        gate = self.gate
        repeats_matter = gate.writes and gate.repeat_has_effect and gate.duplicates != "allow"
        fingerprint = gate.fingerprint(self.action, context.run.caller) if repeats_matter else None
        question = dumps(self._outcome_question(tries)).decode() if gate.writes else None
        row = (self.key, self.action["name"], tries, gate.read_only, fingerprint, question)
        await context.journal.write(context.run.fence, [(ledger.STARTED, [row])])

    def _outcome_question(self, tries: int, cause: Cause | None = None) -> Question:
        """Return the question of what became of the call after this many tries."""
        key = current_run_context().step_key(self.key, tries)
        return self.gate.question(key, "outcome", self.action, action_id=self.key, cause=cause)

    def _cause_of(self, error: Exception) -> Cause:
        """Describe an error for the person who must settle the outcome. Log an unexpected one."""
        if isinstance(error, InterlockError):
            message = str(error)
            detail = error.detail
        else:
            log.warning("The action %s raised an error", self.action["name"], exc_info=error)
            message = "It ended in an error."
            detail = f"{type(error).__name__}: {error}"
        return Cause(message=clean_text(message), detail=clean_text(detail)[:_DETAIL_CHARACTERS])
