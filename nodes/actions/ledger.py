"""Making a call under the ledger, so that it never repeats silently."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from typing import Any
from uuid import UUID, uuid5

from langgraph.errors import GraphBubbleUp
from opentelemetry.trace import SpanKind

from interlock.nodes.actions import admission
from interlock.nodes.actions.admission import (
    AgentDeletedError,
    ApprovalNeededError,
    DeniedError,
    HeldError,
)
from interlock.nodes.actions.gate import Gate, Perform
from interlock.nodes.actions.outcome import did_nothing, pause_before_retry, underlying_error
from interlock.nodes.actions.questions import ask_and_wait, wait_until_settled
from interlock.nodes.actions.refusal import Refusal
from interlock.nodes.actions.send_check import Sending, check_may_send, checking
from interlock.nodes.run_context import current_run_context
from interlock.state.base.errors import FencedError, InterlockError
from interlock.state.base.json_data import clean_text, plain, plain_in_stages
from interlock.state.base.tracing import span
from interlock.state.records.approvals import Approval, Cause, Question
from interlock.state.records.findings import Finding
from interlock.state.specs.policy import Action
from interlock.state.stores.actions import ledger, totals
from interlock.state.stores.actions.ledger import LedgerEntry
from interlock.state.stores.approvals import approvals, notices

log = logging.getLogger(__name__)

_FEW_FIELDS = 10
_DETAIL_CHARACTERS = 2000


@dataclass(frozen=True)
class CompletedAction:
    """An action that has happened, with its result."""

    action: Action
    """As it was made, which after an edit is not as it was asked for."""
    result: Any
    was_approved: bool = False


async def make_once(
    gate: Gate,
    action: Action,
    entry: LedgerEntry,
    perform: Perform,
    approval: Approval | None,
    hold_id: UUID,
) -> CompletedAction | Refusal:
    """Make the call, unless the ledger has its result.

    A write that may have taken effect is made again only if it is idempotent, or if a person
    under the gate's policy says so. A call that is known to have failed raises its error, and
    one that needs more than its `approval` raises ApprovalNeededError.
    """
    if entry.done:
        return CompletedAction(action, entry.result, approval is not None)
    if not gate.reaches_outside:
        work = partial(perform, action, entry.key)
        return CompletedAction(action, await _do_and_record(entry.key, action["name"], work))
    call = _LedgeredCall(gate, action, entry.key, perform, entry.tries, approval, hold_id)
    return await call.complete()


async def recorded_result(key: UUID, name: str, work: Callable[[], Awaitable[Any]]) -> Any:
    """Return the result of work that is safe to repeat, and record it so a replay sees the same."""
    entry = await ledger.get(current_run_context().db, key)
    return entry.result if entry.done else await _do_and_record(key, name, work)


async def _do_and_record(key: UUID, name: str, work: Callable[[], Awaitable[Any]]) -> Any:
    """Do work that is no action, and keep its result for as long as its thread."""
    context = current_run_context()
    await context.journal.write(context.run.fence, [(ledger.INNER_WORK, [(key, name)])])
    with _span_of(name, key):
        result = await _plain_result(await work())
    await ledger.finish(context.db, key, result)
    return result


async def _plain_result(result: Any) -> Any:
    """Return a result as plain data. The usual ones hold a text, which may be slow to encode."""
    if type(result) is str:
        return clean_text(result)
    if type(result) is dict and len(result) <= _FEW_FIELDS:
        texts = {name: clean_text(item) for name, item in result.items() if type(item) is str}
        if all(type(name) is str and name.isidentifier() for name in texts):
            return plain(result | dict.fromkeys(texts)) | texts
    return await plain_in_stages(result)


def _span_of(name: str, key: UUID) -> AbstractContextManager[Any]:
    return span(f"call {name}", {"interlock.effect": str(key)}, kind=SpanKind.CLIENT)


@dataclass
class _FailedTry:
    """How a try has ended that has no result."""

    error: Exception
    cause: Cause
    was_held: bool


@dataclass
class _LedgeredCall:
    """One call that has no result yet, with each of its tries counted in the ledger."""

    gate: Gate
    action: Action
    key: UUID
    perform: Perform
    tries: int
    """How many of its tries may have taken effect."""
    approval: Approval | None
    """What releases the next try: the action's approval, or a person's word to try again."""
    hold_id: UUID

    @property
    def _may_have_written(self) -> bool:
        return self.tries > 0 and self.gate.writes

    async def complete(self) -> CompletedAction | Refusal:
        """Try until the call has a result, and ask a person whenever its outcome is unknown."""
        hold = await admission.find_hold(self.hold_id) if self.gate.writes else None
        if hold and wait_until_settled(hold).status != "approved":
            return self._refusal_of_next_try(Refusal.from_approval(hold))
        question = await self._question_left_by_earlier_run()
        while True:
            if question:
                answer = await ask_and_wait(question)
                if answer.status == "responded":
                    return await self._record_result(answer.votes[-1].answer)
                if answer.status != "approved":
                    return Refusal.from_approval(answer)
                self.approval = answer
            try:
                outcome = await self._try_with_retries()
            except (DeniedError, AgentDeletedError) as error:
                if not self._may_have_written:
                    return await admission.refuse(self.gate, error, self.key, self.approval)
                return self._refusal_of_next_try(Refusal(admission.why_refused(self.gate, error)))
            except ApprovalNeededError as needed:
                if not self._may_have_written:
                    raise
                question = self._outcome_question(self.tries, needs=needed.requirements)
                await admission.reopen_if_approved(question)
                continue
            if not isinstance(outcome, _FailedTry):
                return outcome
            question = await self._question_after(outcome)

    def _refusal_of_next_try(self, refusal: Refusal) -> Refusal:
        """Return the refusal, worded so that it does not deny an earlier try."""
        if not self._may_have_written:
            return refusal
        text = f"The action {self.action['name']} may have happened, and was not tried again."
        return Refusal(f"{text} {refusal.text}", rejected=True)

    async def _question_left_by_earlier_run(self) -> Question | None:
        """Return the question about an unknown outcome that a person must settle first, if any.

        An idempotent write that a crash cut off goes on by itself, unless someone was asked.
        """
        if not self._may_have_written:
            return None
        question = self._outcome_question(self.tries)
        if self.gate.idempotent and not await approvals.find(current_run_context().db, question.id):
            return None
        await self._record_error(None)
        return question

    async def _question_after(self, failed: _FailedTry) -> Question:
        """Return the question about a write's unknown outcome, or raise a known failure."""
        failure = underlying_error(failed.error)
        if not self._may_have_written:
            if self.gate.writes:
                context = current_run_context()
                await notices.announce_failed_action(context.db, context.run.caller.org, self.key)
            raise failure from failure.__cause__
        if did_nothing(failure):  # the next question needs a new id, which the count gives
            self.tries += 1
            await self._record_error(failed.cause)
        return self._outcome_question(self.tries, failed.cause)

    async def _try_with_retries(self) -> CompletedAction | Refusal | _FailedTry:
        """Make the call, trying again for as long as that is safe without asking."""
        retries_so_far = 0
        while True:
            try:
                outcome = await self._try_once()
            except HeldError as held:
                waited = await admission.wait_for_thaw(
                    self.gate, self.action, self.hold_id, held.hold
                )
                if waited:
                    return self._refusal_of_next_try(waited)
                continue
            if isinstance(outcome, CompletedAction):
                return outcome
            if outcome.was_held and did_nothing(outcome.error):
                continue  # the next look finds the hold, and waits
            pause = pause_before_retry(self.gate, outcome.error, retries_so_far)
            if pause is None:
                return outcome
            await asyncio.sleep(pause)
            retries_so_far += 1

    async def _try_once(self) -> CompletedAction | _FailedTry:
        """Make one try. The ledger counts it beforehand, and takes that back if it did nothing."""
        gate = self.gate
        # A further try that may take effect again adds to running totals again.
        adds_again = self._may_have_written and not gate.idempotent
        this = admission.Try(
            key=self.key,
            number=self.tries + 1,
            approval=self.approval,
            counts_as=uuid5(self.key, str(self.tries)) if adds_again else self.key,
            question=self._outcome_question(self.tries + 1) if gate.writes else None,
        )
        rules, call = await admission.begin(gate, self.action, this)
        sending = Sending(gate.actor, call, rules, self.approval)
        try:
            with checking(sending):
                if gate.writes:
                    await check_may_send()
                with _span_of(self.action["name"], self.key):
                    result = await _plain_result(await self.perform(self.action, self.key))
        except (GraphBubbleUp, FencedError):
            raise
        except Exception as error:
            if not did_nothing(error):
                self.tries += 1
            cause = self._cause_of(underlying_error(error))
            await self._record_error(cause)
            if not self._may_have_written or (adds_again and did_nothing(error)):
                await totals.release(current_run_context().db, this.counts_as)
            return _FailedTry(error, cause, sending.was_held)
        return await self._record_result(result)

    async def _record_result(self, result: Any) -> CompletedAction:
        """Mark the call as done in the ledger."""
        context = current_run_context()
        await ledger.finish(context.db, self.key, result)
        if self.gate.writes and self.approval and self.approval.retries:
            await notices.announce_recovered_action(context.db, context.run.caller.org, self.key)
        return CompletedAction(self.action, result, self.approval is not None)

    async def _record_error(self, cause: Cause | None) -> None:
        """Commit the count of tries, and whether the call has failed or may have happened."""
        context = current_run_context()
        question = self._outcome_question(self.tries) if self._may_have_written else None
        await ledger.record_error(
            context.db, context.run, self.key, tries=self.tries, error=cause, question=question
        )

    def _outcome_question(
        self, tries: int, cause: Cause | None = None, needs: Sequence[Finding] = ()
    ) -> Question:
        """Return the question of what became of the call after this many tries.

        To try again is to act again, so it goes to those whom the call `needs`, or has needed.
        """
        key = current_run_context().step_key(self.key, tries)
        question = self.gate.question_about_call(
            key, "outcome", self.action, action_id=self.key, cause=cause
        )
        earlier = self.approval.rules if self.approval else []
        own = self.gate.policy if self.gate.holds(self.action) else None
        return admission.under_rules(
            question, own, needs or [rule for rule in earlier if rule.policy]
        )

    def _cause_of(self, error: Exception) -> Cause:
        """Describe an error for the ledger and for people. Log an unexpected one."""
        if isinstance(error, InterlockError):
            message = str(error)
            detail = error.detail
        else:
            log.warning("The action %s raised an error", self.action["name"], exc_info=error)
            message = "It ended in an error."
            detail = f"{type(error).__name__}: {error}"
        return Cause(message=clean_text(message), detail=clean_text(detail)[:_DETAIL_CHARACTERS])
