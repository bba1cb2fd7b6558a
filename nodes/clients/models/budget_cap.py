"""Asking a provider to end a reply where its budget does.

A provider refuses a cap that is above the model's longest reply, that does not fit in the window
beside the prompt, or that is below a budget for thinking. Each says so in words of its own. So a
refused request is sent again without the cap, before anything else in it is doubted.
"""

from dataclasses import dataclass, field, replace

from interlock.nodes.clients.models.failures import ProviderError
from interlock.nodes.clients.models.known_model import KnownModel
from interlock.nodes.clients.models.request import Request
from interlock.nodes.clients.models.reservations import Reservation
from interlock.state.specs.budgets import SMALLEST_CAP

# Nearly every model takes this much, so a refusal of less says nothing about the model.
_USUALLY_TAKEN = 4096
_REFUSALS = {400, 413, 416, 422}
_RATE_LIMITED = 429  # some count the cap against the tokens of a minute


@dataclass
class BudgetCap:
    """The cap that budgets and spending limits put on the tries at one request."""

    known: KnownModel
    sent: int | None = None
    """The cap of the latest try, if it had one."""
    refused: int | None = None
    """The cap of the try before, if this one goes without."""
    has_cut_reply: bool = False
    """The latest reply ended because nothing was left to pay for more."""
    reservation: Reservation = field(default_factory=Reservation)
    """That of the latest try."""

    def put_on(self, request: Request, reservation: Reservation, *, longest: float) -> Request:
        """Return the request, capped at the tokens that are left if its reply could be longer."""
        self.reservation = reservation
        self.sent = None
        if self.refused or reservation.tokens >= min(longest, self.known.largest_cap):
            return request
        cap = max(int(reservation.tokens), SMALLEST_CAP)
        if request.max_tokens and request.max_tokens <= cap:
            return request
        self.sent = cap
        return replace(request, max_tokens=cap)

    def drop_after(self, error: ProviderError) -> bool:
        """Return whether the cap may have caused the error. If so, the next try has none."""
        self.refused = self.sent if self.sent and may_refuse_cap(error, self.sent) else None
        self.sent = None
        return self.refused is not None

    def learn_from_success(self) -> None:
        """Spare later requests a refusal, if this one was taken only without its cap."""
        if self.refused and self.refused > _USUALLY_TAKEN:
            self.known.largest_cap = max(self.refused // 2, _USUALLY_TAKEN)
        self.refused = None


def may_refuse_cap(error: ProviderError, cap: int) -> bool:
    """Return whether a request may have failed for its cap."""
    is_large = cap > _USUALLY_TAKEN
    is_refusal = error.status in _REFUSALS or (error.status == _RATE_LIMITED and is_large)
    return is_refusal and not (error.is_about_account or error.is_malformed_call)


def has_reached(cap: int | None, output_tokens: int, *, estimated: bool) -> bool:
    """Return whether a reply that hit a length limit has hit this cap, and not the model's own."""
    return cap is not None and output_tokens >= cap * (0.5 if estimated else 0.9)
