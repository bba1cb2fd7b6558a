"""Steps for the scripted model that heed `max_tokens`, and a look at the calls that wait."""

from interlock.server.testing.completions import CutOff
from support.database import database_of


def within_cap(words):
    """A reply of so many tokens, which ends at the request's cap as a provider's does."""

    def reply(request):
        cap = request.get("max_tokens") or request.get("max_completion_tokens") or words
        return CutOff("a " * cap) if cap < words else "a " * words

    return reply


def calls_in_line(server):
    """How many model calls are under way, or are the next to begin, under a budget or a limit."""
    with database_of(server) as conn:
        query = "SELECT count(*) FROM reservations WHERE expires_at > now()"
        return conn.execute(query).fetchone()[0]
