"""The one judge of whether a call that did not succeed can have taken effect."""

from interlock.nodes.actions.gate import Gate
from interlock.nodes.clients.http import PassingError
from interlock.state.base.errors import DeclinedError, NotSentError

_LONGEST_PAUSE_SECONDS = 60


def did_nothing(error: Exception) -> bool:
    """Whether one try is known to have had no effect.

    It is, only if it was never sent, or if the service itself turned that very request down.
    A write has failed if this holds for every one of its tries. Otherwise its outcome is unknown.
    """
    return isinstance(failure_of(error), NotSentError | DeclinedError)


def failure_of(error: Exception) -> Exception:
    return error.failure if isinstance(error, PassingError) else error


def pause_before_retry(gate: Gate, error: Exception, retried: int) -> float | None:
    """The seconds to wait before the call is tried again unasked. None if it must not be."""
    may_pass = isinstance(error, PassingError)
    is_safe = did_nothing(error) or gate.idempotent
    # An idempotent write whose outcome is unknown is always worth settling by another try.
    again = is_safe and (may_pass or (gate.writes and not did_nothing(error)))
    told = error.retry_after if isinstance(error, PassingError) else None
    pause: float = 0.25 * 2**retried if told is None else told
    return pause if again and retried < gate.retries and pause <= _LONGEST_PAUSE_SECONDS else None
