"""Keeping model calls that run at once, on any server, from spending the same money.

A call takes a ticket, and reserves its prompt and its longest reply. It begins once what is left
covers that beside all earlier reservations. With none before it, it gets whatever is left, or is
refused. So only what has been spent ever cuts a reply or refuses a call, and since a call waits
only for earlier ones, no two can wait for each other.

Few replies come near a model's maximum, and a call that stalled with all of a spending limit would
hold up everyone under it. So a call with no `max_tokens` first tries with a share of the limit.
"""

import asyncio
import logging
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass
from functools import reduce
from typing import Protocol
from uuid import UUID, uuid4
from weakref import WeakValueDictionary

import psycopg

from interlock.state.base.errors import UnavailableError
from interlock.state.db.pool import Database
from interlock.state.db.signals import Signals
from interlock.state.specs.budgets import SMALLEST_CAP, Headroom
from interlock.state.stores.runs import reservations
from interlock.state.stores.runs.model_calls import ModelCall

log = logging.getLogger(__name__)

Reservation = AbstractContextManager[Headroom]
"""Gives what is left for a call's reply. The call is made and counted within its block."""

RESERVATION_HEADER = "Interlock-Reservation"
"""Carries a reservation's key with its call, since the model may be one of our own agents."""

_CURRENT_KEY: ContextVar[UUID | None] = ContextVar("reservation", default=None)
_RENEWALS_PER_LEASE = 3
# No signal tells of a reservation that lapses, or of a limit that is raised.
_POLL_SECONDS = 1
_SMALLEST_SHARE = 4096


@dataclass(frozen=True)
class LongestReply:
    """The most that a call can spend beyond its prompt."""

    tokens: float = 0
    price: Callable[[], float] = lambda: 0
    """Returns the US dollars for a million tokens. That takes a while, so most calls never ask."""
    may_take_share: bool = False
    """The reply is likely to be far shorter, and the call is made again if a `Share` cuts it."""


class Share(Headroom):
    """A small part of what is left. A reply that ends there could be had with the rest."""


@dataclass(frozen=True)
class Balance:
    """What one budget or spending limit has left after a call's prompt."""

    pot: UUID
    """The same for all calls that it covers."""
    left: Headroom
    refusal: Exception
    """What to raise if that is too little."""
    shares: int = 1
    """Into how many that is split, for calls that may take a share."""


class Account(Protocol):
    """Some budgets or spending limits that a call comes under."""

    @property
    def pots(self) -> Sequence[UUID]:
        """Every pot that `balances` may name."""

    async def balances(self, estimate: ModelCall) -> Sequence[Balance]:
        """Read what each has left. Raise BudgetError if no amount would do."""

    async def count(self, estimate: ModelCall) -> None:
        """Count the prompt of a call that begins, so that not even a crash makes it free."""


class Reservations:
    """This process's reservations. They lapse unless it keeps renewing them."""

    def __init__(self, db: Database, signals: Signals, *, renew_seconds: float) -> None:
        self._db = db
        self._signals = signals
        self._renew_seconds = renew_seconds
        self._lease_seconds = renew_seconds * _RENEWALS_PER_LEASE
        self._held: set[UUID] = set()
        self._ended: dict[UUID, Sequence[UUID]] = {}
        """With their pots, until they are deleted."""
        self._has_work = asyncio.Event()
        self._turns: WeakValueDictionary[object, asyncio.Lock] = WeakValueDictionary()

    async def take(
        self,
        org: str,
        accounts: Sequence[Account],
        estimate: ModelCall,
        longest: LongestReply | None,
    ) -> Reservation:
        """Wait until the accounts cover a call, or raise the refusal of one that never will.

        With no `longest`, nothing is reserved and no other call is waited for.
        """
        pots = tuple(pot for account in accounts for pot in account.pots)
        # Of calls that are alike, one at a time asks Postgres. So a hundred that wait cost no more
        # than one, and reserve no more of a limit that they share with others.
        async with self._turns.setdefault((pots, longest is None), asyncio.Lock()):
            with ExitStack() as stack:
                if longest is None:
                    headroom = _headroom(await _balances(accounts, estimate), {}, 0, 0)
                else:
                    key = stack.enter_context(self._holding(pots))
                    headroom = await self._wait_in_line(key, org, pots, accounts, estimate, longest)
                for account in accounts:
                    await account.count(estimate)
                return _closing(stack.pop_all(), headroom)

    async def _wait_in_line(
        self,
        key: UUID,
        org: str,
        pots: Sequence[UUID],
        accounts: Sequence[Account],
        estimate: ModelCall,
        longest: LongestReply,
    ) -> Headroom:
        """Reserve a call's cost, and return what is left for its reply once it may begin."""
        price = longest.price()
        wanted = reserved = longest.tokens

        def cost(reply_tokens: float) -> Headroom:
            usd = (estimate.usd or 0) + reply_tokens * price / 1e6
            return Headroom(estimate.input_tokens + reply_tokens, usd)

        async def lower_to(reply_tokens: float) -> None:
            nonlocal reserved
            if reply_tokens < reserved:
                reserved = reply_tokens
                await reservations.lower(self._db, key, cost(reserved))
                self._announce(pots)

        ticket = await reservations.add(
            self._db, key, org, pots, cost(reserved), seconds=self._lease_seconds
        )
        while True:
            with self._signals.watch(*pots) as watch:
                # In this order: a call is counted before its reservation ends, so one of the two
                # reads has it.
                ahead = await reservations.ahead_of(self._db, ticket, pots)
                balances = await _balances(accounts, estimate)
                if longest.may_take_share:
                    wanted = min([wanted, *(_share_of(each, price) for each in balances)])
                if not _must_wait(balances, ahead, wanted, price):
                    break
                await lower_to(wanted)
                await watch.wait(_POLL_SECONDS)
        headroom = _headroom(balances, ahead, wanted, price)
        if wanted < longest.tokens:
            headroom = headroom.within(Headroom(tokens=wanted))
            if all(each.left.covers(2 * wanted, price) for each in balances):
                headroom = Share(*headroom)
        await lower_to(headroom.in_tokens(price))
        return headroom

    @contextmanager
    def _holding(self, pots: Sequence[UUID]) -> Iterator[UUID]:
        """Yield the key of a reservation that ends with the block, even if that is cancelled."""
        key = uuid4()
        self._held.add(key)
        earlier = _CURRENT_KEY.set(key)
        try:
            yield key
        finally:
            self._held.remove(key)
            self._ended[key] = pots
            self._has_work.set()
            _CURRENT_KEY.reset(earlier)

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


def no_reservation() -> Reservation:
    """Return that of a call which no budget or limit covers."""
    return nullcontext(Headroom())


@contextmanager
def _closing(stack: ExitStack, headroom: Headroom) -> Iterator[Headroom]:
    with stack:
        yield headroom


async def _balances(accounts: Sequence[Account], estimate: ModelCall) -> list[Balance]:
    return [balance for account in accounts for balance in await account.balances(estimate)]


def _share_of(balance: Balance, price: float) -> float:
    """Return a reply's share in tokens. It is all that is left, if the rest would pay for less."""
    left = balance.left.in_tokens(price)
    return max(left if left < 2 * _SMALLEST_SHARE else left / balance.shares, _SMALLEST_SHARE)


def _must_wait(
    balances: Sequence[Balance], ahead: Mapping[UUID, Headroom], longest: float, price: float
) -> bool:
    """Return whether earlier calls may yet change what this one gets."""
    smallest = min(longest, SMALLEST_CAP)
    settled = [each.left for each in balances if each.pot not in ahead]
    if not all(left.covers(smallest, price) for left in settled):
        return False
    reply = min([longest, *(left.in_tokens(price) for left in settled)])
    return not all(
        each.left.without(ahead[each.pot]).covers(reply, price)
        for each in balances
        if each.pot in ahead
    )


def _headroom(
    balances: Sequence[Balance], ahead: Mapping[UUID, Headroom], longest: float, price: float
) -> Headroom:
    """Return what is left for a call that need not wait, or raise the refusal of it."""
    for each in balances:
        if each.pot not in ahead and not each.left.covers(min(longest, SMALLEST_CAP), price):
            raise each.refusal
    lefts = (each.left.without(ahead.get(each.pot, Headroom(0, 0))) for each in balances)
    return reduce(Headroom.within, lefts, Headroom())
