"""Which agents and workflows a user can reach. Every list and every check uses these conditions."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from interlock.state.base.caller import GLOBAL, Caller
from interlock.state.db.pool import Condition, Sql


@dataclass(frozen=True)
class Reach:
    """A user, and the way in which they come to an agent or a workflow.

    Its conditions are SQL, for a query that is also given `params`.
    """

    caller: Caller
    passes_lists: bool
    """The access lists of the caller's own organisation do not apply."""
    includes_internal: bool

    @classmethod
    def direct(cls, caller: Caller) -> Self:
        """Return the reach of a user who names the agent themselves."""
        return cls(caller, passes_lists=caller.is_admin, includes_internal=False)

    @classmethod
    def delegated(cls, caller: Caller) -> Self:
        """Return the reach of a leader, a workflow or an agent that works for the user."""
        return cls(caller, passes_lists=caller.is_admin, includes_internal=True)

    @classmethod
    def reading(cls, caller: Caller) -> Self:
        """Return what a user sees in the registry. A builder sees all that they may change."""
        return cls(caller, passes_lists=caller.is_builder, includes_internal=caller.is_builder)

    @property
    def params(self) -> dict[str, Any]:
        """The parameters that the conditions read."""
        caller = self.caller
        return {"reach_org": caller.org, "reach_user": caller.id, "reach_roles": list(caller.roles)}

    def is_listed(self, row: str) -> str:
        """Return the condition that the `access` of the row with this alias admits the caller.

        A user's name means something only in their own organisation, so the list of a global agent
        admits those of others by role alone.
        """
        # On a JSON array, `?` tests for one string and `?|` for any of several.
        by_name = "true" if self.passes_lists else f"{row}.access -> 'users' ? %(reach_user)s"
        return f"""(({row}.access IS NULL OR {row}.access -> 'roles' ?| %(reach_roles)s::text[]
            OR {row}.org = %(reach_org)s AND {by_name}) IS TRUE)"""

    def to_agent(self, row: str) -> str:
        """Return the condition that the row of `agents` with this alias is within reach."""
        listed = self.is_listed(row)
        return listed if self.includes_internal else f"({listed} AND NOT {row}.internal)"

    def to_graph(self, name: str) -> str:
        """Return the condition that the graph in code which this SQL names is within reach.

        If agents stand for it, one of them must be, or its name would be a way round their lists.
        """
        return f"""(SELECT coalesce(bool_or({self.to_agent("stand_in")}), true) FROM agents stand_in
            WHERE stand_in.org IN (%(reach_org)s, '{GLOBAL}') AND stand_in.graph = {name})"""

    def means_graph(self, name: str) -> Condition:
        """Return the condition that a graph in code is within reach, and no agent has its name."""
        sql = f"""{self.to_graph("%(reach_graph)s")} AND NOT EXISTS (
            SELECT FROM agents own WHERE own.org = %(reach_org)s AND own.slug = %(reach_graph)s)"""
        return Condition(sql, self.params | {"reach_graph": name})


async def graphs_within(sql: Sql, reach: Reach, names: Sequence[str]) -> list[str]:
    """Return those of these graphs in code that are within reach, in the same order."""
    rows = await sql.all(
        f"SELECT name FROM unnest(%(names)s::text[]) name WHERE {reach.to_graph('name')}",
        names=list(names),
        **reach.params,
    )
    return [row["name"] for row in rows]


async def barred_versions(sql: Sql, caller: Caller, version_ids: Sequence[int]) -> dict[int, str]:
    """Return the slugs of those pinned agents whose present list leaves the caller out, by id.

    A draft has no present list.
    """
    reach = Reach.delegated(caller)
    rows = await sql.all(
        f"""SELECT v.id, slug FROM agent_versions v JOIN agents a USING (org, slug)
        WHERE v.id = ANY(%(ids)s) AND v.version > 0 AND NOT {reach.is_listed("a")}""",
        ids=list(version_ids),
        **reach.params,
    )
    return {row["id"]: row["slug"] for row in rows}
