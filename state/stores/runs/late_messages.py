"""Messages that reach a conversation from outside its own turn, such as a paused task's outcome.

Each goes into the transcript at once. It waits here until a run can put it into the graph's state.
"""

from collections.abc import Sequence
from uuid import UUID

from langchain_core.messages import AIMessage
from psycopg.types.json import Json

from interlock.state.db.pool import Sql, Transaction
from interlock.state.records import sentences
from interlock.state.records.approvals import Approval
from interlock.state.records.marks import AnswerMarks
from interlock.state.stores.runs import messages


async def add(
    tx: Transaction, thread_id: UUID, task_id: UUID, sender: str, message: AIMessage
) -> None:
    """Add a message to the transcript, and keep it for the thread's next run.

    Adding a message with the same id again changes nothing.
    """
    await tx.all(
        """INSERT INTO late_messages (thread_id, id, message)
        VALUES (%(thread_id)s, %(id)s, %(message)s) ON CONFLICT DO NOTHING""",
        thread_id=thread_id,
        id=message.id,
        message=Json(message.model_dump(include={"id", "content", "response_metadata"})),
    )
    entry = {"id": message.id, "kind": "response", "sender": sender, "content": message.text}
    incomplete = AnswerMarks.of(message).incomplete
    await messages.append(tx, thread_id, task_id, [entry | {"incomplete": incomplete}])


async def add_about_approval(tx: Transaction, approval: Approval, text: str) -> None:
    """Add a message that says what has become of an approval.

    This is for a task that will not run again to say so itself.
    """
    about = AnswerMarks(about=sentences.name_of(approval.public_action)).as_metadata()
    message = AIMessage(text, id=f"{approval.id}-{approval.status}", response_metadata=about)
    await add(tx, approval.thread_id, approval.task_id, approval.agent, message)


async def of_thread(sql: Sql, thread_id: UUID) -> list[AIMessage]:
    """Return the messages that wait to enter the thread's state, oldest first."""
    query = "SELECT message FROM late_messages WHERE thread_id = %(id)s ORDER BY position"
    return [AIMessage(**row["message"]) for row in await sql.all(query, id=thread_id)]


async def remove(sql: Sql, thread_id: UUID, delivered: Sequence[AIMessage]) -> None:
    """Delete the messages that a run has put into the thread's state."""
    query = "DELETE FROM late_messages WHERE thread_id = %(id)s AND id = ANY(%(ids)s)"
    await sql.all(query, id=thread_id, ids=[message.id for message in delivered])
