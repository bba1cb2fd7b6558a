"""Keeping model calls that run at once, on any server, from spending the same money.

A call takes a ticket, and reserves its prompt and its longest reply. It begins once what is left
covers that beside all earlier reservations. With none before it, it gets whatever is left, or is
refused. Since a call waits only for earlier ones, no two can wait for each other.

A reply is capped at what it has reserved. A reservation cannot start small and grow with the
stream, since providers bill reasoning that they never stream. So that a call which stalls does not
hold up other users, it gets at most half of a limit that they share.
"""

import asyncio
import logging
import math
import time
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from typing import Protocol, Self
from uuid import UUID, uuid4
from weakref import WeakValueDictionary

import psycopg

from interlock.state.base.errors import BudgetError, UnavailableError
from interlock.state.db.pool import Database
from interlock.state.db.signals import Signals
from interlock.state.specs.budgets import SMALLEST_CAP, Headroom
from interlock.state.stores.runs import reservations
from interlock.state.stores.runs.model_calls import ModelCall

log = logging.getLogger(__name__)

RESERVATION_HEADER = "Interlock-Reservation"
"""Carries a reservation's key with its call, since the model may be one of our own agents."""

_CURRENT_KEY: ContextVar[UUID | None] = ContextVar("reservation", default=None)
_RENEWALS_PER_LEASE = 3
# No signal tells of a reservation that lapses, or of a limit that is raised.
_POLL_SECONDS = 1
_NOTICE_SECONDS = 2
_PATIENCE_SECONDS = 900
_SMALLEST_SHARE = 4096
# Of a shared limit. A call goes ahead with the lesser share if an earlier one holds the rest.
_MOST_SHARE = 1 / 2
_LEAST_SHARE = 1 / 4


@dataclass(frozen=True)
class LongestReply:
    """The most that a call can spend beyond its prompt."""

    tokens: float = 0
    price: Callable[[], float] = lambda: 0
    """Returns the US dollars for a million tokens. That takes a while, so most calls never ask."""
    cut_at: float | None = None
    """Where an earlier try was cut off. With no more than that, another would only cost again."""

    @property
    def least(self) -> float:
        """The tokens without which the call is not made."""
        return min(self.tokens, SMALLEST_CAP if self.cut_at is None else self.cut_at + 1)


@dataclass
class Reservation:
    """What is left for a call's reply. It must end once the call is counted, as its block does.

    The default is that of a call which no budget or limit covers.
    """

    tokens: float = math.inf
    is_share: bool = False
    """More is left, but for others. So a second try would be admitted, and be paid for too."""
    key: UUID | None = None
    end: Callable[[], None] = lambda: None

    def __enter__(self) -> Self:
        self._earlier_key = _CURRENT_KEY.set(self.key)
        return self

    def __exit__(self, *_: object) -> None:
        self.end()
        _CURRENT_KEY.reset(self._earlier_key)

    @property
    def why_cut(self) -> str:
        """What to tell people if the reply ends where these tokens do."""
        if self.is_share:
            return (
                "The reply was cut off, because a spending limit is nearly used up, and no reply "
                "may take more than half of what is left. An admin can raise the limit."
            )
        return "The reply was cut off, because a budget or a spending limit is used up."


@dataclass(frozen=True)
class Balance:
    """What one budget or spending limit has left after a call's prompt."""

    pot: UUID
    """The same for all calls that it covers."""
    left: Headroom
    refusal: Exception
    """What to raise if that is too little."""
    is_shared: bool = False
    """Several users draw on it."""

    def share(self, part: float, price: float) -> float:
        """Return the tokens of this part, or all if nobody else could use the rest."""
        left = self.left.in_tokens(price)
        if not self.is_shared or left < 2 * _SMALLEST_SHARE:
            return left
        return max(left * part, _SMALLEST_SHARE)

    def free(self, ahead: Mapping[UUID, Headroom]) -> Headroom:
        """Return what is left beside these reservations."""
        return self.left.without(ahead.get(self.pot, Headroom(0, 0)))


class Account(Protocol):
    """Some budgets or spending limits that a call comes under."""

    @property
    def pots(self) -> Sequence[UUID]:
        """Every pot that `balances` may name."""

    async def balances(self, estimate: ModelCall) -> Sequence[Balance]:
        """Read what each has left. Raise BudgetError if no amount would do."""

    async def count(self, estimate: ModelCall) -> None:
        """Count the prompt of a call that begins, so that not even a crash makes it free."""


@dataclass
class _Line:
    """This process's calls that draw on the same pots.

    One at a time asks Postgres. So a hundred that wait cost no more than one, and reserve no more.
    """

    turn: asyncio.Lock = field(default_factory=asyncio.Lock)
    moved_at: float = 0


class Reservations:
    """This process's reservations. They lapse unless it keeps renewing them."""

    def __init__(
        self,
        db: Database,
        signals: Signals,
        *,
        renew_seconds: float,
        patience_seconds: float = _PATIENCE_SECONDS,
    ) -> None:
        self._db = db
        self._signals = signals
        self._renew_seconds = renew_seconds
        self._lease_seconds = renew_seconds * _RENEWALS_PER_LEASE
        self._patience_seconds = patience_seconds
        self._held: dict[UUID, Sequence[UUID]] = {}
        """With their pots."""
        self._ended: dict[UUID, Sequence[UUID]] = {}
        """Until they are deleted."""
        self._has_work = asyncio.Event()
        self._lines: WeakValueDictionary[object, _Line] = WeakValueDictionary()

    async def take(
        self,
        org: str,
        accounts: Sequence[Account],
        estimate: ModelCall,
        longest: LongestReply,
        notice: Callable[[str], None],
    ) -> Reservation:
        """Wait until the accounts cover a call, or raise the refusal of one that never will.

        `notice` is told of a wait. One in a line that does not move ends with BudgetError.
        """
        pots = tuple(pot for account in accounts for pot in account.pots)
        line = self._lines.setdefault(pots, _Line())
        arrived_at = time.monotonic()
        key = uuid4()
        telling = asyncio.get_running_loop().call_later(
            _NOTICE_SECONDS,
            notice,
            "Waiting for other model calls to end, because a budget or a spending limit has too "
            "little left for all of them at once.",
        )
        try:
            async with line.turn:
                self._held[key] = pots
                deadline = max(arrived_at, line.moved_at) + self._patience_seconds
                reservation = await self._wait(key, org, accounts, estimate, longest, deadline)
                line.moved_at = time.monotonic()
                return reservation
        except BaseException:
            self._end(key)
            raise
        finally:
            telling.cancel()

    async def _wait(
        self,
        key: UUID,
        org: str,
        accounts: Sequence[Account],
        estimate: ModelCall,
        longest: LongestReply,
        deadline: float,
    ) -> Reservation:
        """Reserve a call's cost. Once it may begin, count its prompt and return its reservation."""
        pots = self._held[key]
        price = longest.price()
        reserved = longest.tokens
        prompt = Headroom(estimate.input_tokens, estimate.usd or 0)

        def cost() -> Headroom:
            return Headroom(prompt.tokens + reserved, prompt.usd + reserved * price / 1e6)

        async def take_ticket() -> int:
            lease = self._lease_seconds
            return await reservations.add(self._db, key, org, pots, cost(), seconds=lease)

        async def lower_to(reply_tokens: float) -> None:
            nonlocal reserved
            reserved = reply_tokens
            await reservations.lower(self._db, key, cost())
            self._announce(pots)

        ticket: int | None = await take_ticket()
        while True:
            with self._signals.watch(*pots) as watch:
                # In this order: a call is counted before its reservation ends, so one of the two
                # reads has it.
                ahead = await reservations.ahead_of(self._db, ticket, pots)
                balances = [each for one in accounts for each in await one.balances(estimate)]
                most = min([math.inf, *(each.share(_MOST_SHARE, price) for each in balances)])
                wanted = min(longest.tokens, max(most, longest.least))
                crowded = _crowded(balances, ahead, longest.least, wanted, price)
                has_shared = any(each.is_shared for each in balances)
                if has_shared and not all(each.is_shared for each in crowded):
                    # It waits for its own task or user, and must not hold up others meanwhile.
                    if ticket:
                        ticket = None
                        await reservations.delete(self._db, [key])
                        self._announce(pots)
                elif ticket is None or wanted > reserved:
                    await reservations.delete(self._db, [key])
                    reserved = longest.tokens
                    ticket = await take_ticket()
                    continue
                elif not crowded:
                    break
                elif wanted < reserved:
                    await lower_to(wanted)
                if time.monotonic() > deadline:
                    raise BudgetError(
                        "The model call was not made, because other calls have held what is left "
                        "of a budget or a spending limit for too long. Please try again later."
                    )
                await watch.wait(_POLL_SECONDS)
        tokens = min([most, *(each.free(ahead).in_tokens(price) for each in balances)])
        for account in accounts:
            await account.count(estimate)
        if tokens < longest.tokens + prompt.tokens:  # with more left, that is not worth a write
            prompt = Headroom(0, 0)  # it would now count twice
            await lower_to(min(tokens, reserved))
        is_share = all(tokens < each.left.in_tokens(price) for each in balances)
        return Reservation(tokens, is_share, key, partial(self._end, key))

    def _end(self, key: UUID) -> None:
        if key in self._held:
            self._ended[key] = self._held.pop(key)
            self._has_work.set()

    async def hand_over(self, key: UUID) -> None:
        """End the reservation of a call that one of our agents is about to answer.

        That agent's calls reserve for themselves, and would wait for the call that waits for them.
        """
        await reservations.delete(self._db, [key])

    def _announce(self, pots: Sequence[UUID]) -> None:
        for pot in pots:
            self._signals.announce(pot, may_linger=True)

    async def keep_up(self) -> None:
        """Renew the reservations that are held, and delete those that end, until cancelled."""
        renewed_at = time.monotonic()
        try:
            while True:
                due_in = renewed_at + self._renew_seconds - time.monotonic()
                timer = asyncio.get_running_loop().call_later(due_in, self._has_work.set)
                await self._has_work.wait()
                timer.cancel()
                self._has_work.clear()
                is_due = time.monotonic() >= renewed_at + self._renew_seconds
                if is_due:
                    renewed_at = time.monotonic()
                await self._write(renewing=is_due)
        finally:
            await self._write(renewing=False)

    async def _write(self, *, renewing: bool) -> None:
        try:
            if renewing and self._held:
                await reservations.renew(self._db, self._held, seconds=self._lease_seconds)
            if ended := list(self._ended):
                await reservations.delete(self._db, ended)
                for key in ended:
                    self._announce(self._ended.pop(key))
        except (psycopg.Error, UnavailableError) as error:
            log.info("Reservations are left as they are for now: %s", error)


def reservation_header() -> dict[str, str]:
    """Return the header for a request that is sent within a reservation's block, or else none."""
    key = _CURRENT_KEY.get()
    return {RESERVATION_HEADER: str(key)} if key else {}


def _crowded(
    balances: Sequence[Balance],
    ahead: Mapping[UUID, Headroom],
    smallest: float,
    wanted: float,
    price: float,
) -> list[Balance]:
    """Return those in which earlier calls leave too little for now.

    Raise the refusal of one that has too little with no call ahead.
    """
    crowded = []
    for each in balances:
        if each.pot in ahead:
            least = max(min(wanted, each.share(_LEAST_SHARE, price)), smallest)
            if not each.free(ahead).covers(least, price):
                crowded.append(each)
        elif not each.left.covers(smallest, price):
            raise each.refusal
    return crowded
