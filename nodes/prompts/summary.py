"""A running summary of what has left a conversation's window."""

from langchain_core.messages import HumanMessage, SystemMessage

from interlock.nodes.clients.models.chat import Chat
from interlock.nodes.clients.models.context_window import cut_to_length
from interlock.nodes.prompts.memory import AgentMemory, summary_key
from interlock.nodes.run_context import current_run_context
from interlock.state.base.errors import ModelError
from interlock.state.graph import WINDOW
from interlock.state.specs.memory import MAX_TEXT, Note
from interlock.state.stores.agents import memories
from interlock.state.stores.agents.memories import Query
from interlock.state.stores.runs import messages

_MOST_AT_ONCE = 100
_INPUT_CHARACTERS = 16_000
_TASK = (
    "Summarise this conversation in at most 200 words, for someone who must carry it on. "
    "Keep names, numbers, decisions and open questions. Reply with only the summary."
)


async def summary(mind: AgentMemory, chat: Chat) -> str:
    """Bring it up to date just before a message leaves the window, half a window at a time."""
    scope, key = current_run_context(), summary_key()
    found = await memories.search(scope.db, [mind.owner("user")], Query(key=key), {}, 1)
    text, through = (found[0].text, (found[0].data or {}).get("through")) if found else ("", 0)
    since = await messages.transcript(
        scope.db,
        scope.run.thread_id,
        after=through if isinstance(through, int) else 0,
        limit=_MOST_AT_ONCE + WINDOW // 2,
    )
    if len(since) < WINDOW:
        return text
    older = since[: -WINDOW // 2]
    share = _INPUT_CHARACTERS // len(older)
    lines = [
        *([f"Summary so far: {text}"] if text else []),
        *(f"{message.sender}: {cut_to_length(message.content, share)}" for message in older),
    ]
    try:
        task = [SystemMessage(_TASK), HumanMessage("\n".join(lines))]
        fresh = str((await chat.answer(task, private=True)).text).strip()[:MAX_TEXT]
    except ModelError as error:
        chat.meter.notice(f"The summary waits for the next turn. {error}", error.detail)
        return text
    data = {"through": older[-1].position}
    await mind.save(Note(text=fresh or text, key=key, kind="conversation", data=data), "user")
    return fresh or text
