"""A running summary of what has left a conversation's window."""

from langchain_core.messages import HumanMessage, SystemMessage

from interlock.nodes.clients.models.chat import Chat
from interlock.nodes.clients.models.context_window import cut_to_length
from interlock.nodes.prompts.memory import AgentMemory, summary_key
from interlock.nodes.run_context import current_run_context
from interlock.state.base.errors import ModelError
from interlock.state.graph import MESSAGE_WINDOW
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


async def conversation_summary(memory: AgentMemory, chat: Chat) -> str:
    """Return the summary of the conversation's older messages, or "" while it is short.

    It is brought up to date just before a message leaves the window, half a window at a time.
    """
    context = current_run_context()
    key = summary_key()
    found = await memories.search(context.db, [memory.owner("user")], Query(key=key), {}, 1)
    summary = found[0].text if found else ""
    last_position = (found[0].data or {}).get("through") if found else 0
    unsummarised = await messages.transcript(
        context.db,
        context.run.thread_id,
        after=last_position if isinstance(last_position, int) else 0,
        limit=_MOST_AT_ONCE + MESSAGE_WINDOW // 2,
    )
    if len(unsummarised) < MESSAGE_WINDOW:
        return summary

    older = unsummarised[: -MESSAGE_WINDOW // 2]
    share = _INPUT_CHARACTERS // len(older)
    lines = [f"Summary so far: {summary}"] if summary else []
    lines += [f"{message.sender}: {cut_to_length(message.content, share)}" for message in older]
    try:
        prompt = [SystemMessage(_TASK), HumanMessage("\n".join(lines))]
        reply = await chat.answer(prompt, private=True)
    except ModelError as error:
        chat.meter.notice(f"The summary waits for the next turn. {error}", error.detail)
        return summary
    summary = str(reply.text).strip()[:MAX_TEXT] or summary
    data = {"through": older[-1].position}
    await memory.save(Note(text=summary, key=key, kind="conversation", data=data), "user")
    return summary
