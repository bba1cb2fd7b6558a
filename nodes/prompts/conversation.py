"""A stored agent's prompt: as much of the conversation as fits, and a summary of the rest."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate

from langchain_core.messages import BaseMessage, HumanMessage

from interlock.nodes.clients.models.chat import Chat, Offer
from interlock.nodes.clients.models.context_window import count_tokens, fit_to_room, json_tokens
from interlock.nodes.prompts.attachments import ConversationFiles
from interlock.nodes.prompts.date_and_user import date_and_user
from interlock.nodes.prompts.earlier_calls import with_earlier_calls
from interlock.nodes.prompts.memory import AgentMemory
from interlock.nodes.prompts.messages import system_messages, without_tool_calls
from interlock.nodes.prompts.summary import summarise, summary_tokens, tokens_at_once
from interlock.nodes.run_context import current_run_context
from interlock.state.base.errors import BudgetError, ModelError
from interlock.state.graph import AgentState, messages_of
from interlock.state.message_window import (
    BEGINNING,
    MESSAGE_WINDOW,
    Link,
    WindowParts,
    departed_from,
    linked,
    parts_of,
)
from interlock.state.stores.runs import earlier_messages
from interlock.state.stores.runs.earlier_messages import Summary

AddResults = Callable[[Sequence[BaseMessage]], Awaitable[list[BaseMessage]]]
"""Returns messages with each tool call followed by its result."""

_MOST_TOKENS = 64_000
_TOKENS_IF_UNKNOWN = 32_000
_MOST_MESSAGES = 1000
_PROMPTS_IN_A_BUDGET = 8
_LEAST_TOKENS_IN_A_BUDGET = 2000
_MOST_SUMMARIES_AT_ONCE = 3
_SHARE_OF_FILES = 2 / 3
_BEFORE_SUMMARY = "\n\nEarlier in this conversation: "


async def conversation_prompt(
    chat: Chat,
    state: AgentState,
    instructions: str,
    *,
    task: str = "",
    tools: Mapping[str, Offer] | None = None,
    add_results: AddResults | None = None,
    calls_of: str | None = None,
    memory: AgentMemory | None = None,
) -> list[BaseMessage]:
    """Return the system message and the conversation, summarising first what no longer fits.

    `tools` take room too. Without `add_results`, tool calls and their results are left out.
    `calls_of` names the agent whose calls behind earlier answers fill the room that is left.
    A new summary is also kept in `memory`, for other conversations to recall.
    """
    task = f"{task}\n\n{await date_and_user()}".strip()
    parts = parts_of(messages_of(state))
    offered = [[name, tool.description, tool.parameters] for name, tool in (tools or {}).items()]
    fixed = [*system_messages(instructions, task), *parts.opening]
    taken = count_tokens(fixed) + json_tokens(offered)
    cap = _cap_on_cost(chat, has_outgrown_state=parts.follows != BEGINNING)
    in_window = await chat.prompt_room()
    room = min(cap, in_window or _TOKENS_IF_UNKNOWN)
    available = min(room, in_window - taken) if in_window else room
    recent = [*parts.kept, *parts.latest]
    files = await ConversationFiles.load(recent, with_earlier=parts.follows != BEGINNING)
    files = await files.cut_to(int(available * _SHARE_OF_FILES), recent, chat.meter)
    conversation = _Conversation(
        chat=chat,
        room=room,
        available=available - files.tokens,
        add_results=add_results,
        links=linked(parts.latest, parts.follows),
    )
    if parts.follows != BEGINNING or not conversation.fits:
        await conversation.read_past(parts, departed_from(state.get("messages")))
        may_fit = not _fills_window(parts.latest, chat, in_window)
        if may_fit and await conversation.summarise_to_fit() and memory:
            await memory.keep_summary(conversation.summary)

    if conversation.summary:
        instructions += _BEFORE_SUMMARY + conversation.summary
    messages = await conversation.for_model(conversation.links, calls_of)
    if not any(isinstance(message, HumanMessage) for message in messages):
        messages[:0] = [message for message in parts.kept if isinstance(message, HumanMessage)]
    messages = await files.added_to(messages, with_others=bool(conversation.summary))
    prompt = [*system_messages(instructions.strip(), task), *parts.opening, *messages]
    # While summaries are behind, the cost is still bounded.
    return fit_to_room(prompt, taken + 2 * room) if conversation.is_behind else prompt


def _fills_window(messages: Sequence[BaseMessage], chat: Chat, in_window: int | None) -> bool:
    """Return whether the user's latest message alone leaves the model no room for a summary.

    An agent's `context_tokens` may only cap the cost, with room to spare in the real window.
    """
    if not in_window or chat.spec.context_tokens:
        return False
    said = [message for message in messages if isinstance(message, HumanMessage)]
    return count_tokens(said[-1:]) > in_window


def _cap_on_cost(chat: Chat, *, has_outgrown_state: bool) -> int:
    """Return the most tokens of conversation that one call is sent, whatever the model's window.

    A long conversation leaves room for several calls in each budget of tokens. Otherwise every
    task would come to exceed it.
    """
    cap = chat.spec.context_tokens or _MOST_TOKENS
    for allowance in current_run_context().budgets if has_outgrown_state else ():
        if tokens := allowance.budget.tokens:
            cap = min(cap, max(tokens // _PROMPTS_IN_A_BUDGET, _LEAST_TOKENS_IN_A_BUDGET))
    return cap


@dataclass(kw_only=True)
class _Conversation:
    """A conversation on its way into one prompt: a summary, and the messages after it."""

    chat: Chat
    room: int
    """The most tokens that it may take. Agents with equal room share their summaries."""
    available: int
    """As much of `room` as the prompt's instructions and tools leave."""
    add_results: AddResults | None
    links: list[Link]
    summary: str = ""
    is_behind: bool = False
    """Some turns that should be in the summary are not yet."""

    @property
    def fits(self) -> bool:
        return self._spare_tokens >= 0

    @property
    def _spare_tokens(self) -> int:
        """The tokens that the messages leave unused."""
        return self._free_tokens - sum(self._sizes())

    @property
    def _free_tokens(self) -> int:
        """The tokens that are left for the messages."""
        return self.available - count_tokens([HumanMessage(_BEFORE_SUMMARY + self.summary)])

    def _sizes(self) -> list[int]:
        """Return each message's tokens. Short ones count for more, which bounds their number."""
        least = self.room // _MOST_MESSAGES
        return [max(count_tokens([link.message]), least) for link in self.links]

    async def for_model(
        self, links: Sequence[Link], calls_of: str | None = None
    ) -> list[BaseMessage]:
        """Return these messages as the agent's model reads them."""
        messages: list[BaseMessage] = [link.message for link in links]
        if calls_of:
            messages = await with_earlier_calls(messages, calls_of, self._spare_tokens)
        if self.add_results:
            return await self.add_results(messages)
        return without_tool_calls(messages)

    async def read_past(self, parts: WindowParts, departed: Sequence[Link]) -> None:
        """Add the messages that have left the state, and put the latest summary in their place."""
        context = current_run_context()
        thread_id = context.run.thread_id
        links = await earlier_messages.back_from(
            context.db, thread_id, parts.follows, departed, room=self.room
        )
        links += self.links
        if parts.follows != BEGINNING and links[0].follows == BEGINNING:
            first = links[:MESSAGE_WINDOW]
            links[:0] = await earlier_messages.only_in_transcript(context.db, thread_id, first)

        keys = [link.key for link in links]
        summary = await earlier_messages.latest_summary(context.db, thread_id, keys, room=self.room)
        if summary:
            self.summary = summary.text
            links = links[keys.index(summary.key) + 1 :]
        self.links = links

    async def summarise_to_fit(self) -> bool:
        """Summarise the oldest turns if the messages do not fit. Return whether it has done so.

        What cannot be summarised now stays as it is, for a later turn.
        """
        context = current_run_context()
        count_before = len(self.links)
        excess = 0 if self.fits else self._messages_to_summarise()
        for _ in range(1 if context.budgets else _MOST_SUMMARIES_AT_ONCE):
            if not excess or self.chat.first_choice in context.failed_summarisers:
                break
            count = self._messages_for_one_call(excess)
            try:
                await self._summarise_first(count)
            except (ModelError, BudgetError) as error:
                context.failed_summarisers.add(self.chat.first_choice)
                notice = "The conversation could not be summarised. The next turn tries again."
                self.chat.meter.notice(notice, error.detail or str(error))
                break
            excess = 0 if self.fits else excess - count
        self.is_behind = excess > 0
        return len(self.links) < count_before

    def _messages_to_summarise(self) -> int:
        """Return how many of the first messages must go, to leave a third of the free tokens used.

        So the start of the prompt stays the same for many turns, and providers' caches hit. The
        latest turn never goes, nor do turns that are shorter than their summary would be.
        """
        if self.available < 2 * summary_tokens(self.room):
            return 0  # a summary would push the prompt out of the window
        up_to = [0, *accumulate(self._sizes())]
        count = 0
        for count in self._turn_starts():
            if up_to[-1] - up_to[count] <= self._free_tokens // 3:
                break
        return count if up_to[count] > summary_tokens(self.room) else 0

    def _messages_for_one_call(self, most: int) -> int:
        """Return how many of the first `most` messages one call can read: a whole turn at least."""
        up_to = [0, *accumulate(self._sizes())]
        limit = tokens_at_once(self.summary, self.room)
        starts = [start for start in self._turn_starts() if start <= most]
        return max((start for start in starts if up_to[start] <= limit), default=starts[0])

    def _turn_starts(self) -> list[int]:
        """Return the index of each message of the user's that has messages before it."""
        return [
            index
            for index, link in enumerate(self.links)
            if index and isinstance(link.message, HumanMessage)
        ]

    async def _summarise_first(self, count: int) -> None:
        """Replace the first `count` messages and the summary with a new one, and store it."""
        context = current_run_context()
        messages = await self.for_model(self.links[:count])
        self.summary = await summarise(self.chat, self.summary, messages, self.room)
        summary = Summary(self.links[count - 1].key, self.summary)
        await earlier_messages.add_summary(
            context.db, context.run.thread_id, summary, room=self.room
        )
        self.links = self.links[count:]
