"""Asking a provider to end a reply where its budget does.

A provider refuses a cap that is above the model's longest reply, that does not fit in the window
beside the prompt, or that is below a budget for thinking. Each says so in words of its own. So a
refused request is sent again without the cap, before anything else in it is doubted.
"""

from dataclasses import dataclass, replace

from interlock.nodes.clients.models.failures import ProviderError
from interlock.nodes.clients.models.known_model import KnownModel
from interlock.nodes.clients.models.request import Request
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
    is_share: bool = False
    """The latest try had only a share of what was left."""
    needs_all: bool = False
    """A share has proved too small."""

    def put_on(self, request: Request, tokens_left: float, *, longest: float) -> Request:
        """Return the request, capped at the tokens that are left if its reply could be longer."""
        self.sent = None
        if self.refused or tokens_left >= min(longest, self.known.largest_cap):
            return request
        cap = max(int(tokens_left), SMALLEST_CAP)
        if request.max_tokens and request.max_tokens <= cap:
            return request
        self.sent = cap
        return replace(request, max_tokens=cap)

    def drop_after(self, error: ProviderError) -> bool:
        """Return whether the cap may have caused the error. If so, the next try has none."""
        is_large = (self.sent or 0) > _USUALLY_TAKEN
        is_refusal = error.status in _REFUSALS or (error.status == _RATE_LIMITED and is_large)
        has_other_cause = error.is_about_account or error.is_malformed_call
        self.refused = self.sent if is_refusal and not has_other_cause else None
        self.sent = None
        return self.refused is not None

    def learn_from_success(self) -> None:
        """Spare later requests a refusal, if this one was taken only without its cap."""
        if self.refused and self.refused > _USUALLY_TAKEN:
            self.known.largest_cap = max(self.refused // 2, _USUALLY_TAKEN)
        self.refused = None

    def is_reached_by(self, output_tokens: int, *, estimated: bool) -> bool:
        """Return whether a reply that hit a length limit has hit this one, and not the model's."""
        return self.sent is not None and output_tokens >= self.sent * (0.5 if estimated else 0.9)
