"""LangGraph's Postgres store, with filters that compare numbers as numbers."""

from typing import Any

from langgraph.store.postgres.aio import AsyncPostgresStore

_SQL_OPERATORS = {"$gt": ">", "$gte": ">=", "$lt": "<", "$lte": "<="}


class PostgresStore(AsyncPostgresStore):
    def _get_filter_condition(self, key: str, op: str, value: Any) -> tuple[str, list[Any]]:
        """Return the SQL and the parameters for one comparison of a search's filter.

        LangGraph's own compares numbers as text, where 10 is less than 2.
        """
        if op in _SQL_OPERATORS and type(value) in {int, float}:
            condition = (
                f"jsonb_typeof(value->%s) = 'number' AND value->%s {_SQL_OPERATORS[op]} %s::jsonb"
            )
            return condition, [key, key, str(value)]
        return super()._get_filter_condition(key, op, value)
