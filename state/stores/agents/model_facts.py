"""What admins have recorded about models. An organisation's entry hides a global one."""

from psycopg.types.json import Jsonb

from interlock.state.base.caller import GLOBAL
from interlock.state.base.errors import NotFoundError
from interlock.state.db.pool import Sql, Transaction
from interlock.state.specs.models import ModelFacts
from interlock.state.stores.access import audit


async def by_name(sql: Sql, org: str, name: str | None = None) -> dict[str, ModelFacts]:
    """Return the facts recorded about all models, or only about `name`, by model name."""
    # The organisation's rows sort last, so in the dict they replace the global ones.
    rows = await sql.all(
        f"""SELECT name, facts FROM model_facts
        WHERE org IN (%(org)s, '{GLOBAL}') AND (%(name)s::text IS NULL OR name = %(name)s)
        ORDER BY org = %(org)s""",
        org=org,
        name=name,
    )
    return {row["name"]: ModelFacts.model_validate(row["facts"]) for row in rows}


async def save(tx: Transaction, org: str, name: str, facts: ModelFacts, *, by: str) -> None:
    """Create or replace the organisation's facts about a model."""
    await tx.all(
        """INSERT INTO model_facts VALUES (%(org)s, %(name)s, %(facts)s)
        ON CONFLICT (org, name) DO UPDATE SET facts = excluded.facts""",
        org=org,
        name=name,
        facts=Jsonb(facts),
    )
    await audit.record(tx, org, by, "model.saved", name, **facts.model_dump())


async def delete(tx: Transaction, org: str, name: str, *, by: str) -> None:
    """Delete the organisation's facts about a model, or raise NotFoundError."""
    query = "DELETE FROM model_facts WHERE org = %(org)s AND name = %(name)s RETURNING 1"
    if not await tx.one(query, org=org, name=name):
        raise NotFoundError(f"Nothing is recorded about the model {name!r}.")
    await audit.record(tx, org, by, "model.deleted", name)
