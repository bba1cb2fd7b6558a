"""Reading a task's trace, from its own entries, the ledger and the approvals.

The caller checks who may read it.
"""

from collections.abc import Sequence
from typing import Any, Literal
from uuid import UUID

from interlock.state.db.pool import Row, Sql
from interlock.state.records.approvals import Approval, Vote
from interlock.state.records.traces import (
    EmbeddingEntry,
    Entry,
    ModelEntry,
    ModelReply,
    ModelRequest,
    RouteEntry,
    ToolEntry,
)
from interlock.state.stores.actions import history
from interlock.state.stores.actions.history import RecordedAction
from interlock.state.stores.approvals import approvals
from interlock.state.stores.reports.activity import family_of
from interlock.state.stores.runs import traces


class ActionEntry(Entry):
    """An outward call."""

    kind: Literal["action"] = "action"
    action: RecordedAction


class ApprovalEntry(Entry):
    """A question that was put to people."""

    kind: Literal["approval"] = "approval"
    approval: Approval


class DecisionEntry(Entry):
    """One person's vote."""

    kind: Literal["decision"] = "decision"
    approval: Approval
    vote: Vote


TraceEntry = (
    ModelEntry
    | EmbeddingEntry
    | RouteEntry
    | ToolEntry
    | ActionEntry
    | ApprovalEntry
    | DecisionEntry
)

_FAMILY = f"""family AS (
    SELECT task_id, thread_id, caller ->> 'org' AS org FROM runs
    WHERE id IN ({family_of("%(id)s::uuid")})
)"""
_OWN_ENTRIES = """SELECT e.kind, e.id, 0 AS place, family.*, e.started_at, e.seconds, e.keys,
        input_tokens, output_tokens, usd
    FROM family JOIN runs USING (task_id) JOIN trace_entries e ON e.run_id = runs.id
        LEFT JOIN model_calls ON model_calls.id = e.id"""
_NOTHING_MORE = "NULL, NULL, NULL, NULL"


async def read(
    sql: Sql, task_id: UUID, *, skip: int = 0, limit: int | None = None
) -> list[TraceEntry]:
    """Return what happened within a task, oldest first, with what a workflow's steps did."""
    rows = await sql.all(
        f"""WITH {_FAMILY} {_OWN_ENTRIES}
        UNION ALL SELECT 'action', key, 0, family.*, started_at,
            extract(epoch FROM finished_at - started_at), {_NOTHING_MORE}
        FROM family JOIN effects USING (task_id, thread_id) WHERE effects.org IS NOT NULL
        UNION ALL SELECT 'approval', id, 0, family.*, created_at,
            extract(epoch FROM settled_at - created_at), {_NOTHING_MORE}
        FROM family JOIN approvals USING (task_id, thread_id) WHERE status <> 'asking'
        UNION ALL SELECT 'decision', a.id, row_number() OVER (PARTITION BY a.id ORDER BY d.id),
            family.*, d.created_at, NULL, {_NOTHING_MORE}
        FROM family JOIN approvals a USING (task_id, thread_id)
            JOIN decisions d ON d.approval_id = a.id
        ORDER BY started_at, id, place OFFSET %(skip)s LIMIT %(limit)s""",
        id=task_id,
        skip=skip,
        limit=limit,
    )
    return await _entries_of(sql, rows)


async def model_calls(sql: Sql, task_id: UUID) -> list[ModelEntry]:
    """Return only the calls to models of what `read` returns."""
    query = f"WITH {_FAMILY} {_OWN_ENTRIES} WHERE e.kind = 'model' ORDER BY e.started_at"
    entries = await _entries_of(sql, await sql.all(query, id=task_id))
    return [entry for entry in entries if isinstance(entry, ModelEntry)]


async def review_ids(sql: Sql, task_id: UUID) -> list[UUID]:
    """Return the approvals in which a task's drafts were put to reviewers."""
    rows = await sql.all(
        """SELECT a.id FROM runs JOIN approvals a USING (thread_id, task_id)
        WHERE runs.id = %(id)s AND a.kind = 'review'""",
        id=task_id,
    )
    return [row["id"] for row in rows]


async def _entries_of(sql: Sql, rows: Sequence[Row]) -> list[TraceEntry]:
    """Return the entries that these rows point to, but for any that were deleted meanwhile."""
    own = [row for row in rows if row["keys"]]
    parsed = await traces.contents(sql, [(row["thread_id"], row["keys"]) for row in own])
    lines_by_id = {row["id"]: lines for row, lines in zip(own, parsed, strict=True)}
    action_ids = [row["id"] for row in rows if row["kind"] == "action"]
    actions = await history.by_ids(sql, action_ids) if action_ids else {}
    approval_ids = [row["id"] for row in rows if row["kind"] in {"approval", "decision"}]
    asked = await approvals.by_ids(sql, rows[0]["org"], approval_ids) if approval_ids else {}

    entries: list[TraceEntry] = []
    for row in rows:
        common = {name: row[name] for name in ("task_id", "started_at", "seconds")}
        common["id"] = str(row["id"])
        if row["keys"]:
            if lines := lines_by_id[row["id"]]:
                entries.append(_own_entry(row, lines, common))
        elif row["kind"] == "action":
            if action := actions.get(row["id"]):
                entries.append(ActionEntry(**common, agent=action.agent, action=action))
        elif approval := asked.get(row["id"]):
            if row["kind"] == "approval":
                entries.append(ApprovalEntry(**common, agent=approval.agent, approval=approval))
            else:
                common["id"] += f"-{row['place']}"
                vote = approval.votes[row["place"] - 1]
                entries.append(
                    DecisionEntry(**common, agent=approval.agent, approval=approval, vote=vote)
                )
    return entries


def _own_entry(row: Row, lines: list[Any], common: dict[str, Any]) -> TraceEntry:
    """Return the entry that `nodes/trace.py` has stored as these lines."""
    head, *rest = lines
    if row["kind"] == "route":
        return RouteEntry(**common, **head)
    if row["kind"] == "embedding":
        return EmbeddingEntry(**common, **head, input_tokens=row["input_tokens"], usd=row["usd"])
    if row["kind"] == "tool":
        args, result = rest
        return ToolEntry(**common, **head, args=args, result=result)
    offer, *messages = rest
    ending = head.pop("ending")
    reply = ModelReply(message=messages.pop(), **ending) if ending else None
    request = ModelRequest(
        model=head.pop("model"), settings=head.pop("settings"), messages=messages, **offer
    )
    usage = {name: row[name] for name in ("input_tokens", "output_tokens", "usd")}
    return ModelEntry(**common, **head, **usage, request=request, reply=reply)
