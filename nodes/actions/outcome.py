"""Deciding whether a call that raised an error can have taken effect, and whether to retry it."""

from interlock.nodes.actions.gate import Gate
from interlock.nodes.clients.http import PassingError
from interlock.state.base.errors import DeclinedError, NotSentError

_FIRST_PAUSE_SECONDS = 0.25
_LONGEST_PAUSE_SECONDS = 60


def did_nothing(error: Exception) -> bool:
    """Return whether one try is known to have had no effect.

    It is, only if it was never sent, or if the service itself turned that very request down.
    A write has failed if this holds for every one of its tries. Otherwise its outcome is unknown.
    """
    return isinstance(underlying_error(error), NotSentError | DeclinedError)


def underlying_error(error: Exception) -> Exception:
    """Return the error itself, without the PassingError that marks it as transient."""
    return error.failure if isinstance(error, PassingError) else error


def pause_before_retry(gate: Gate, error: Exception, retries_so_far: int) -> float | None:
    """Return the seconds to wait before an automatic retry, or None if there must be none."""
    is_safe = did_nothing(error) or gate.idempotent
    is_transient = isinstance(error, PassingError)
    # An idempotent write whose outcome is unknown is always worth settling by another try.
    is_unknown_write = gate.writes and not did_nothing(error)
    if not (is_safe and (is_transient or is_unknown_write)) or retries_so_far >= gate.retries:
        return None
    pause: float = _FIRST_PAUSE_SECONDS * 2**retries_so_far
    if isinstance(error, PassingError) and error.retry_after is not None:
        pause = error.retry_after
    return pause if pause <= _LONGEST_PAUSE_SECONDS else None
