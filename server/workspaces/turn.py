"""One agent's turn: a delivery becomes a run."""

import re
from typing import Any

from interlock.graphs.group_chat import SPEAKER_CHOICE
from interlock.server.core import Core
from interlock.server.runs.submit import Submission, submit_within
from interlock.state.base.caller import Caller
from interlock.state.base.errors import NotFoundError
from interlock.state.base.hops import as_metadata
from interlock.state.base.json_data import as_text
from interlock.state.db.pool import Transaction
from interlock.state.graph import Speaker
from interlock.state.records.origins import WorkspaceTurn
from interlock.state.records.runs import Run, RunRequest, Target
from interlock.state.records.workspace_messages import POLICY_MAILBOX, Delivery, Message, mentions
from interlock.state.specs.budgets import Allowance
from interlock.state.specs.workspaces import Conversation, Workspace, WorkspaceAgent
from interlock.state.stores.agents import agents
from interlock.state.stores.agents.reach import Reach
from interlock.state.stores.workspaces import conversations, deliveries, message_log, shared_context

HISTORY_MESSAGES = 20
"""How many of the conversation's other messages an agent is shown."""
_CONTEXT_CHARACTERS = 8000
_DEFAULT_INSTRUCTIONS = {
    "orchestrator": "Split the work among the others, and put their results together.",
    "specialist": "Do the part of the work that you know best.",
    "reviewer": "Check the others' work, and say plainly what is wrong or that it is good.",
}


async def start_turn(
    core: Core,
    tx: Transaction,
    workspace: Workspace,
    conversation: Conversation,
    delivery: Delivery,
    message: Message,
    target: Target,
) -> None:
    """Start the run in which an agent answers a message, or in which the policy chooses an agent.

    Each turn has a thread of its own, which belongs to the user that it acts for.
    """
    spec = workspace.spec
    graph_input: dict[str, Any] = {"messages": await _input_messages(tx, message, delivery.agent)}
    agent = spec.find_agent(delivery.agent)  # None for the policy's mailbox
    present = await _agents_for(tx, workspace, delivery.caller)
    brief = ""
    if agent:
        brief = await _brief(tx, workspace, conversation, agent, present, message)
    else:
        graph_input |= {
            "speakers": [await _speaker(tx, workspace, candidate) for candidate in present],
            "policy": spec.policy,
            "last_chosen": conversation.last_chosen,
        }
    proposed = [Allowance(agent="the workspace", budget=spec.budget)] if spec.budget else []
    proposed += (budget for budget in target.budgets if budget.covers is None)
    first_task_id, shared = await conversations.share_budgets(tx, message, delivery.id, proposed)
    own = await core.compiler.budgets_of_part(target)
    # All count from the exchange's first task. A shared budget replaces the same agent's own.
    budgets = {
        budget.agent: budget.model_copy(update={"task_id": first_task_id})
        for budget in (*own, *shared)
    }
    update = {"budgets": tuple(budgets.values()), "in_workspace": bool(agent and agent.tools)}
    turn = WorkspaceTurn(
        workspace_id=workspace.id,
        agent=delivery.agent,
        charged_to=first_task_id,
        brief=brief,
        replay=bool(conversation.replay_of),
        from_agent=message.sender_type == "agent",
        chosen=not _is_meant_for(delivery.agent, message, conversation),
    )
    request = RunRequest(input=graph_input, metadata=as_metadata(delivery.hops), origin=turn)
    submission = Submission(
        target.model_copy(update=update),
        request,
        delivery.id,
        create_thread=True,
        run_id=delivery.id,
    )
    await submit_within(core, tx, delivery.caller, submission)
    await deliveries.begin(tx, delivery, delivery.id)


def _is_meant_for(agent: str, message: Message, conversation: Conversation) -> bool:
    """Return whether somebody has picked this agent, which a policy and a broadcast have not.

    Whoever subscribes an agent to a topic has picked it for every such event.
    """
    is_named = message.recipient == agent or agent in mentions(message.content)
    is_subscribed = message.topic is not None and message.recipient is None
    return is_named or is_subscribed or conversation.agent == agent


async def retry_turn(core: Core, tx: Transaction, delivery: Delivery, failed: Run) -> None:
    """Run a failed turn again after a back-off.

    It goes on from the step that failed, so that nothing before it is done again.
    """
    has_begun = bool(failed.output) or failed.request.input is None
    update = {"command": None}
    if has_begun:
        update["input"] = None
    submission = Submission(
        failed.target,
        failed.request.model_copy(update=update),
        delivery.id,
        delay_seconds=min(0.5 * 2 ** (delivery.attempts - 1), 30),
    )
    run = await submit_within(core, tx, delivery.caller, submission)
    await deliveries.begin(tx, delivery, run.task_id)


async def _agents_for(
    tx: Transaction, workspace: Workspace, caller: Caller
) -> list[WorkspaceAgent]:
    """Return the workspace's agents that this user may address, and its outside agents."""
    listed = workspace.spec.agents
    barred = await agents.names_beyond(tx, Reach.direct(caller), [agent.slug for agent in listed])
    return [agent for agent in listed if agent.user or agent.slug not in barred]


async def target_of(
    core: Core, tx: Transaction, workspace: Workspace, delivery: Delivery
) -> Target:
    """Return the graph that serves a delivery, or raise NotFoundError if its user has none.

    Any user can make a workspace and speak in it as an outside agent. So even an agent's message
    reaches only those that its user could address.
    """
    agent = delivery.agent
    if agent == POLICY_MAILBOX and workspace.spec.agents:
        if not await _agents_for(tx, workspace, delivery.caller):
            raise NotFoundError("This workspace has no agent that you may use.")
        return SPEAKER_CHOICE
    if workspace.spec.find_agent(agent) is None:
        raise NotFoundError(f"The workspace no longer has the agent {agent}".strip() + ".")
    return await core.compiler.target(Reach.direct(delivery.caller), agent, sql=tx)


async def _input_messages(tx: Transaction, message: Message, agent: str) -> list[dict[str, str]]:
    """Return the conversation as the agent's graph is given it, ending with this message.

    That message comes without its sender and without an opening mention of the agent, because an
    API agent sends it on as it is.
    """
    messages = []
    for earlier in await message_log.history(tx, message, agent, HISTORY_MESSAGES):
        if earlier.sender == agent and earlier.sender_type == "agent":
            messages.append({"role": "assistant", "content": earlier.content})
        else:
            messages.append({"role": "user", "content": f"{earlier.sender}: {earlier.content}"})
    text = message.content
    if address := re.match(rf"\s*@{re.escape(agent)}[,:]?\s+(?=\S)", text, re.IGNORECASE):
        text = text[address.end() :]
    if message.data is not None:
        text += f"\n\n{as_text(message.data)}"
    return [*messages, {"role": "user", "content": text}]


async def _brief(
    tx: Transaction,
    workspace: Workspace,
    conversation: Conversation,
    agent: WorkspaceAgent,
    present: list[WorkspaceAgent],
    message: Message,
) -> str:
    """Return what an agent is told of its role, the other agents and the shared context."""
    spec = workspace.spec
    others = ", ".join(f"@{other.slug} ({other.role})" for other in present if other is not agent)
    about = f" about {message.topic}" if message.topic else ""
    lines = [
        f'You are @{agent.slug}, in the role {agent.role}, in the workspace "{spec.name}".',
        spec.description,
        agent.instructions or _DEFAULT_INSTRUCTIONS.get(agent.role, ""),
        f"The last message is from {message.sender}; its kind is {message.kind}{about}.",
    ]
    if others and not conversation.agent:
        lines.append(f"The other agents: {others}. Mention one only if it must answer next.")
    if outline := await shared_context.outline(tx, workspace.id, keys=50, characters=4000):
        lines += ["The shared context:", "\n".join(outline)[:_CONTEXT_CHARACTERS]]
    return "\n".join(filter(None, lines))


async def _speaker(tx: Transaction, workspace: Workspace, agent: WorkspaceAgent) -> Speaker:
    """Return an agent as the policy sees it. Only a moderator needs its skills and its model."""
    speaker = Speaker(
        slug=agent.slug, role=agent.role, description=agent.instructions, skills=[], model=None
    )
    if agent.user or workspace.spec.policy != "moderator":
        return speaker
    try:
        spec = (await agents.get(tx, workspace.org, agent.slug)).spec
    except NotFoundError:  # a graph in code
        return speaker
    speaker["description"] = f"{spec.description} {agent.instructions}".strip()
    speaker["skills"] = [skill.model_dump() for skill in spec.skills]
    speaker["model"] = spec.model.model_dump(exclude_defaults=True) if spec.model else None
    return speaker
