"""Making a call under the ledger, so that it never repeats silently."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any
from uuid import UUID

from langgraph.errors import GraphBubbleUp
from opentelemetry.trace import SpanKind

from interlock.nodes.actions.asking import Refusal, ask
from interlock.nodes.actions.gate import Gate, Perform
from interlock.nodes.actions.hold import check_hold
from interlock.nodes.actions.outcome import did_nothing, failure_of, pause_before_retry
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
class Done:
    """An action that has happened."""

    action: Action
    """As it was made, which after an edit is not as it was asked for."""
    result: Any


async def make_once(
    gate: Gate, action: Action, effect: LedgerEntry, perform: Perform
) -> Done | Refusal:
    """Make the call, unless the ledger has its result.

    A write that may have taken effect is made again only if it is idempotent, or if a person
    under the gate's policy says so. A call that is known to have failed raises its error.
    """
    if effect.done:
        return Done(action, effect.result)
    return await _Call(gate, action, effect.key, perform, effect.tries).make()


async def remembered(key: UUID, name: str, work: Callable[[], Awaitable[Any]]) -> Any:
    """The result of work that is safe to repeat, kept so that a replay sees the same."""
    effect = await ledger.get(current_run_context().db, key)
    if effect.done:
        return effect.result
    gate = Gate(None, outward=False, idempotent=True, retries=0)
    call = _Call(gate, {"name": name, "args": {}}, key, lambda *_: work(), effect.tries)
    return await call.finish(await call.send())


@dataclass
class _Call:
    gate: Gate
    action: Action
    key: UUID
    perform: Perform
    tries: int
    """How many of its tries may have taken effect."""

    async def make(self) -> Done | Refusal:
        must_ask, cause = await self._waits_for_a_person(), None
        while True:
            if must_ask:
                verdict = await ask(self._question(self.tries, cause))
                if verdict.status == "responded":
                    return Done(self.action, await self.finish(verdict.votes[-1].answer))
                if verdict.status != "approved":
                    return Refusal.by(verdict)
            try:
                result = await self._send_with_retries()
            except (GraphBubbleUp, FencedError):
                raise
            except Exception as error:
                if not (self.tries and self.gate.writes):
                    raise
                if did_nothing(error):  # asking again takes a question of its own
                    self.tries += 1
                    await self._record(self.tries)
                must_ask, cause = True, self._cause(error)
            else:
                return Done(self.action, await self.finish(result))

    async def _waits_for_a_person(self) -> bool:
        """An idempotent write that a crash cut off goes on by itself, unless someone was asked."""
        if not (self.tries and self.gate.writes):
            return False
        if not self.gate.idempotent:
            return True
        return (
            await approvals.find(current_run_context().db, self._question(self.tries).id)
            is not None
        )

    async def _send_with_retries(self) -> Any:
        retried = 0
        while True:
            try:
                return await self.send()
            except (GraphBubbleUp, FencedError):
                raise
            except Exception as error:
                pause = pause_before_retry(self.gate, error, retried)
                if pause is None:
                    failure = failure_of(error)
                    raise failure from failure.__cause__
            await asyncio.sleep(pause)
            retried += 1

    async def send(self) -> Any:
        """One try. The ledger counts it beforehand, and takes that back if it did nothing."""
        await self._record(self.tries + 1)
        about = {"interlock.effect": str(self.key)}
        try:
            if self.gate.writes:
                await check_hold()
            with span(f"call {self.action['name']}", about, kind=SpanKind.CLIENT):
                return plain(await self.perform(self.action, self.key))
        except Exception as error:
            if did_nothing(error):
                await self._record(self.tries)
            else:
                self.tries += 1
            raise

    async def finish(self, result: Any) -> Any:
        await ledger.finish(current_run_context().db, self.key, result)
        return result

    async def _record(self, tries: int) -> None:
        scope, gate = current_run_context(), self.gate
        is_watched = gate.writes and gate.adds_up and gate.duplicates != "allow"
        fingerprint = gate.fingerprint(self.action, scope.run.caller) if is_watched else None
        question = dumps(self._question(tries)).decode() if gate.writes else None
        row = (self.key, self.action["name"], tries, gate.read_only, fingerprint, question)
        await scope.journal.write(scope.run.fence, [(ledger.STARTED, [row])])

    def _question(self, tries: int, cause: Cause | None = None) -> Question:
        key = current_run_context().step_key(self.key, tries)
        return self.gate.question(key, "outcome", self.action, action_id=self.key, cause=cause)

    def _cause(self, error: Exception) -> Cause:
        if isinstance(error, InterlockError):
            message, detail = str(error), error.detail
        else:
            log.warning("The action %s raised an error", self.action["name"], exc_info=error)
            message, detail = "It ended in an error.", f"{type(error).__name__}: {error}"
        return Cause(message=clean_text(message), detail=clean_text(detail)[:_DETAIL_CHARACTERS])
