"""The nodes that choose who answers a group chat's message, one for each policy."""

from interlock.nodes.actions.budgets import metered_chat
from interlock.nodes.run_context import current_run_context
from interlock.nodes.selection.router import Candidate, Router, log_selection
from interlock.state.graph import GroupChatState
from interlock.state.specs.agents import Skill
from interlock.state.specs.models import ModelSpec


async def node_for_policy(state: GroupChatState) -> str:
    """Return the name of the node to run, which is that of the workspace's policy."""
    return state["policy"]


async def choose_best_fit(state: GroupChatState) -> GroupChatState:
    """Choose the agent that fits best, or else the orchestrator, whose model does the choosing.

    Nobody holds a group chat: the last agent chosen may have been talking to someone else.
    """
    speakers = state["speakers"]
    orchestrators = (speaker for speaker in speakers if speaker["role"] == "orchestrator")
    moderator = next(orchestrators, speakers[0])
    candidates = [
        Candidate(
            speaker["slug"],
            f"{speaker['description']} ({speaker['role']})".strip(),
            [Skill(**skill) for skill in speaker["skills"]],
        )
        for speaker in speakers
    ]
    chat = metered_chat(None, ModelSpec.parse(moderator["model"] or {}))
    embedder = current_run_context().clients.embedder
    selection = await Router(candidates, "auto", "").select(state, chat, embedder)
    log_selection(None, selection)
    return {"chosen": [selection.agent or moderator["slug"]]}


async def choose_next_in_order(state: GroupChatState) -> GroupChatState:
    """Choose the agent after the one chosen last, or else the first."""
    slugs = [speaker["slug"] for speaker in state["speakers"]]
    last = state["last_chosen"]
    position = slugs.index(last) + 1 if last in slugs else 0
    return {"chosen": [slugs[position % len(slugs)]]}


async def choose_everyone(state: GroupChatState) -> GroupChatState:
    return {"chosen": [speaker["slug"] for speaker in state["speakers"]]}
