"""One agent's turn: a delivery becomes a run."""

import re
from typing import Any

from interlock.graphs.group_chat import TURNS, Speaker
from interlock.server.core import Core
from interlock.server.runs.submit import Submission, submit_within
from interlock.state.base.errors import NotFoundError
from interlock.state.base.json_data import as_text
from interlock.state.db.pool import Transaction
from interlock.state.records.origins import WorkspaceTurn
from interlock.state.records.runs import Run, RunRequest, Target
from interlock.state.records.workspace_messages import POLICY_MAILBOX, Delivery, Message, mentions
from interlock.state.specs.budgets import Allowance
from interlock.state.specs.workspaces import Conversation, Workspace, WorkspaceAgent
from interlock.state.stores.agents import agents
from interlock.state.stores.workspaces import conversations, deliveries, message_log, shared_context

HISTORY = 20
_CONTEXT_CHARACTERS = 8000
_DUTIES = {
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
    """Each turn has a thread of its own, which belongs to the user that it acts for."""
    given: dict[str, Any] = {"messages": await _said(tx, message, delivery.agent)}
    seat, brief = workspace.spec.find_agent(delivery.agent), ""
    if seat:
        brief = await _brief(tx, workspace, conversation, seat, message)
    else:
        given["speakers"] = [await _speaker(tx, workspace, each) for each in workspace.spec.agents]
        given |= {"policy": workspace.spec.policy, "last_chosen": conversation.last_chosen}
    budget = workspace.spec.budget
    whole = [Allowance(agent="the workspace", budget=budget)] if budget else []
    whole += (each for each in target.budgets if each.covers is None)
    first, whole = await conversations.share_budgets(tx, message, delivery.id, whole)
    own = await core.compiler.budgets_of_part(target)
    budgets = {
        each.agent: each.model_copy(update={"task_id": first}) for each in (*own, *whole)
    }.values()
    update = {"budgets": tuple(budgets), "in_workspace": bool(seat and seat.tools)}
    turn = WorkspaceTurn(
        workspace_id=workspace.id,
        agent=delivery.agent,
        charged_to=first,
        brief=brief,
        replay=bool(conversation.replay_of),
        from_agent=message.sender_type == "agent",
        chosen=not _is_meant_for(delivery.agent, message, conversation),
    )
    request = RunRequest(input=given, origin=turn)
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
    """Whether somebody has picked this agent, which a policy and a broadcast have not.

    Whoever subscribes an agent to a topic has picked it for every such event.
    """
    is_named = message.recipient == agent or agent in mentions(message.content)
    is_subscribed = message.topic is not None and message.recipient is None
    return is_named or is_subscribed or conversation.agent == agent


async def retry_turn(core: Core, tx: Transaction, delivery: Delivery, failed: Run) -> None:
    """Go on from the step that failed, so that nothing before it is done again."""
    began = bool(failed.output) or failed.request.input is None
    update = {"command": None, **({"input": None} if began else {})}
    submission = Submission(
        failed.target,
        failed.request.model_copy(update=update),
        delivery.id,
        delay_seconds=min(0.5 * 2 ** (delivery.attempts - 1), 30),
    )
    run = await submit_within(core, tx, delivery.caller, submission)
    await deliveries.begin(tx, delivery, run.task_id)


async def target_of(core: Core, tx: Transaction, workspace: Workspace, agent: str) -> Target:
    if agent == POLICY_MAILBOX and workspace.spec.agents:
        return TURNS
    if workspace.spec.find_agent(agent) is None:
        raise NotFoundError(f"The workspace no longer has the agent {agent}".strip() + ".")
    return await core.compiler.target(workspace.org, agent, sql=tx)


async def _said(tx: Transaction, message: Message, agent: str) -> list[dict[str, str]]:
    """The message comes last and bare, because an API agent sends it on as it is."""
    said = [
        {"role": "assistant", "content": row.content}
        if (row.sender, row.sender_type) == (agent, "agent")
        else {"role": "user", "content": f"{row.sender}: {row.content}"}
        for row in await message_log.history(tx, message, agent, HISTORY)
    ]
    address = re.compile(rf"\s*@{re.escape(agent)}[,:]?\s+(?=\S)", re.IGNORECASE)
    found = address.match(message.content)
    text = message.content[found.end() if found else 0 :]
    if message.data is not None:
        text += f"\n\n{as_text(message.data)}"
    return [*said, {"role": "user", "content": text}]


async def _brief(
    tx: Transaction,
    workspace: Workspace,
    conversation: Conversation,
    seat: WorkspaceAgent,
    message: Message,
) -> str:
    spec = workspace.spec
    others = ", ".join(f"@{each.slug} ({each.role})" for each in spec.agents if each is not seat)
    about = f" about {message.topic}" if message.topic else ""
    lines = [
        f'You are @{seat.slug}, in the role {seat.role}, in the workspace "{spec.name}".',
        spec.description,
        seat.instructions or _DUTIES.get(seat.role, ""),
        f"The last message is from {message.sender}; its kind is {message.kind}{about}.",
    ]
    if others and not conversation.agent:
        lines.append(f"The other agents: {others}. Mention one only if it must answer next.")
    if outline := await shared_context.outline(tx, workspace.id, keys=50, characters=4000):
        lines += ["The shared context:", "\n".join(outline)[:_CONTEXT_CHARACTERS]]
    return "\n".join(filter(None, lines))


async def _speaker(tx: Transaction, workspace: Workspace, seat: WorkspaceAgent) -> Speaker:
    speaker = Speaker(
        slug=seat.slug, role=seat.role, description=seat.instructions, skills=[], model=None
    )
    if seat.user or workspace.spec.policy != "moderator":
        return speaker
    try:
        spec = (await agents.get(tx, workspace.org, seat.slug)).spec
    except NotFoundError:  # a graph in code
        return speaker
    speaker["description"] = f"{spec.description} {seat.instructions}".strip()
    speaker["skills"] = [skill.model_dump() for skill in spec.skills]
    speaker["model"] = spec.model.model_dump(exclude_defaults=True) if spec.model else None
    return speaker
