"""What this process knows about one model at one endpoint, and its clients for that model."""

import asyncio
import math
from typing import TYPE_CHECKING

from interlock.nodes.clients.models.adapters import load_adapter
from interlock.nodes.clients.models.adapters.base import Adapter
from interlock.nodes.clients.models.endpoint import Endpoint
from interlock.nodes.clients.models.request import Concession
from interlock.state.specs.models import Api

if TYPE_CHECKING:
    from interlock.nodes.clients.models.published import Listing

_SMALLEST_WINDOW = 500


async def listing_of(endpoint: Endpoint, model: str) -> "Listing | None":
    """Return what is published about a model, without stalling the event loop to load it."""

    def find() -> "Listing | None":
        from interlock.nodes.clients.models.published import find_listing

        return find_listing(endpoint, model)

    if endpoint.is_self_hosted:
        return None
    return await asyncio.to_thread(find)


class KnownModel:
    """A model's published facts, and what its provider's answers have taught since.

    Changing a connection gives another endpoint, so what was learnt is then forgotten.
    """

    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        self.concessions: frozenset[Concession] = frozenset()
        """The changes that its requests have been found to need."""
        self.listing: Listing | None = None
        self.published_window = endpoint.context_tokens
        self.learnt_window: int | None = None
        """The window that the provider named in an error, or was seen to cut a prompt to."""
        self.largest_cap: float = math.inf
        """A budget puts no cap of this size on a reply, since the provider has refused one."""
        self._adapters: dict[tuple[Api, float, int], Adapter] = {}
        self._has_facts = False

    async def look_up_facts(self, adapter: Adapter) -> None:
        """Find the model's price and window, unless that is done. It raises ProviderError."""
        if self._has_facts:
            return
        self.listing = await listing_of(self.endpoint, self.endpoint.model)
        listed_window = self.listing.context_tokens if self.listing else None
        self.published_window = self.published_window or await adapter.window() or listed_window
        self._has_facts = True

    def learn_window(self, tokens: int) -> None:
        """Remember that the provider reads no more than this many tokens."""
        if tokens >= _SMALLEST_WINDOW:
            self.learnt_window = min(tokens, self.learnt_window or tokens)

    async def adapter(self, api: Api, timeout_seconds: float, retries: int) -> Adapter:
        """Return the client for the model with these settings. Each is built once."""
        key = (api, timeout_seconds, retries)
        if key not in self._adapters:
            # Importing an SDK takes seconds, which must not stall the event loop.
            self._adapters[key] = await asyncio.to_thread(
                lambda: load_adapter(api).connect(self.endpoint, timeout_seconds, retries)
            )
        return self._adapters[key]
