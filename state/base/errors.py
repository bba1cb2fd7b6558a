"""What can go wrong, in terms that do not depend on the route that reports it."""

from pydantic import ValidationError

MAX_FAULTS = 1000
"""How many of an input's faults are listed."""


class InterlockError(Exception):
    """A fault whose message says what was wrong and what to do next.

    `str(error)` is a sentence that any user may read. `detail` is for builders and admins: raw
    bodies, traces, URLs and advice on settings.
    """

    def __init__(self, message: str = "", *, detail: str = "") -> None:
        super().__init__(message)
        self.detail = detail

    @property
    def in_full(self) -> str:
        """The sentence and then the detail, for a builder or the server's log."""
        return f"{self} {self.detail}".strip()


class SetupError(InterlockError):
    """The process cannot start: a bad setting, a missing database, a port in use."""


# Mistakes in a request


class InvalidError(InterlockError):
    """The input is wrong. `faults` pairs each field with its cause."""

    def __init__(self, field: str, cause: str, *more: tuple[str, str]) -> None:
        self.faults = [(field, cause), *more]
        lines = (f"{field}: {cause}" if field else cause for field, cause in self.faults)
        super().__init__("; ".join(lines))

    @classmethod
    def of(cls, error: ValidationError) -> "InvalidError":
        """Return the faults that pydantic found, each under its dotted field."""
        if error.error_count() > MAX_FAULTS:
            return cls("", f"The input has {error.error_count():,} faults, too many to list.")
        first, *more = (
            (".".join(map(str, fault["loc"])), fault["msg"].removeprefix("Value error, "))
            for fault in error.errors()
        )
        return cls(*first, *more)

    def under(self, parent: str) -> "InvalidError":
        """Return the same faults, in fields that lie inside `parent`."""
        first, *more = ((f"{parent}.{field}".rstrip("."), cause) for field, cause in self.faults)
        return InvalidError(*first, *more)


class UnauthenticatedError(InterlockError):
    """The request has no valid token."""


class ForbiddenError(InterlockError):
    """The caller may see the thing, but not do this to it."""


class NotFoundError(InterlockError):
    """The thing does not exist, or the caller may not see it."""


class ConflictError(InterlockError):
    """The thing is no longer in a state that allows this."""


class StateTooLargeError(ConflictError):
    """A thread's state has no room for new input, or for what a step or an edit adds."""


class StaleError(InterlockError):
    """The caller's edit rests on a version that is no longer current."""


class TooManyError(InterlockError):
    """The caller has reached a limit on how much may wait, or on how fast they may ask."""


class UnavailableError(InterlockError):
    """The database cannot be used, or the server is stopping or full. Trying again is safe."""


class UnconfirmedError(UnavailableError):
    """The database went out of reach during a write that is not safe to ask for twice."""


# Failures of a run


class ExpiredError(InterlockError):
    """The thing was kept for a set time, which is over."""


class UnsupportedError(InterlockError):
    """This server is installed without what the request needs."""


class ModelError(InterlockError):
    """A model could not be loaded or reached, or gave no usable answer."""


class BudgetError(InterlockError):
    """A task has used up its budget, or a spending limit is reached."""


class TimeLimitError(InterlockError):
    """A run has executed for longer than the server allows."""


class ActionError(InterlockError):
    """An outward call failed."""


class NotSentError(ActionError):
    """An outward call failed before anything reached the service."""


class DeclinedError(ActionError):
    """The service itself refused this very request, so nothing happened."""


class OutcomeUnknownError(ActionError):
    """An outward call was sent, and nothing that came back says whether it took effect."""


def failure_for_status(status: int) -> type[ActionError]:
    """Return the error for a request that a service answered with this unsuccessful HTTP status.

    Only a 4xx says that the request was turned away. A service can act and then answer with a
    5xx or a redirect.
    """
    return DeclinedError if 400 <= status < 500 else OutcomeUnknownError


class StepError(InterlockError):
    """A step has failed, and its workflow with it."""


class CheckpointError(InterlockError):
    """A saved thread no longer fits the code that should continue it."""


class FencedError(InterlockError):
    """Another worker has taken over the run, or its thread is gone."""
