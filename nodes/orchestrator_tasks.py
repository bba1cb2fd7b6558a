"""What the orchestrator does for a step, each time as a small task of its own."""

from typing import Any

from langchain_core.messages import AIMessage, HumanMessage
from langgraph.types import interrupt

from interlock.nodes.actions.asking import ask
from interlock.nodes.actions.budgets import metered_chat
from interlock.nodes.prompts.messages import briefed
from interlock.nodes.run_context import Node, current_run_context
from interlock.state.base.json_data import as_text
from interlock.state.graph import AgentState, last_request
from interlock.state.records.approvals import Approval, Question
from interlock.state.specs.agents import AgentSpec
from interlock.state.specs.policy import ApprovalPolicy
from interlock.state.workflows.execution import StepResult

_ANSWER = {
    "type": "object",
    "properties": {"answer": {"type": ["string", "null"]}},
    "required": ["answer"],
}


class OrchestratorTaskState(AgentState, total=False):
    """No client can write it: a step's thread takes no run and no edit of theirs."""

    errand: dict[str, Any]
    result: Any


async def ask_people(state: OrchestratorTaskState) -> dict[str, Any]:
    errand = state["errand"]
    options = errand["action"]["context"].get("options")
    fields = {"text": {"type": "string"}} | ({"choice": {"enum": options}} if options else {})
    schema = {
        "type": "object",
        "properties": fields,
        "required": ["choice" if options else "text"],
        "additionalProperties": False,
    }
    policy = errand["policy"] and ApprovalPolicy(**errand["policy"])
    scope = current_run_context()
    question = Question(
        id=scope.step_key("step"),
        kind="step",
        agent=scope.run.target.name,
        action=errand["action"],
        policy=policy,
        args_schema=schema,
    )
    result = _result(await ask(question))
    told = f"{result.decision}: {result.choice or result.message or ''}".removesuffix(": ")
    return {"result": result.model_dump(), "messages": [AIMessage(told)]}


def _result(approval: Approval) -> StepResult:
    votes = [vote for vote in approval.votes if vote.round == approval.round]
    voters = votes if approval.status == "approved" else votes[-1:]
    result = StepResult(decision="reject", message=approval.message)
    if approval.status in {"expired", "withdrawn"}:
        result.message = "Nobody decided in time."
        return result
    result.decided_by = list(dict.fromkeys(vote.decided_by for vote in voters))
    args = approval.action["args"]
    if approval.status == "approved":
        result.decision, result.choice = "approve", args.get("choice")
    elif approval.status == "responded" and approval.options:
        result.decision, result.choice = "approve", approval.choice_in(votes[-1])
    elif approval.status == "responded":
        result.decision = "respond"
    if result.decision != "reject":
        result.output = result.choice or args.get("text")
    if result.choice:
        result.text = args.get("text")
    return result


def answer_question(slug: str, spec: AgentSpec) -> Node:
    """The orchestrator answers if it knows. Otherwise it leaves the question to the user."""
    known = f"{spec.instructions or spec.description}\n\n{getattr(spec, 'knowledge', '')}".strip()

    async def answer(state: OrchestratorTaskState) -> dict[str, Any]:
        errand = state["errand"]
        asked = (
            f"The project:\n{errand['project']}\n\nYou gave a member of your team this task:\n"
            f"{errand['task']}\n\nThey ask:\n{last_request(state)}\n\nReply with only "
            '{"answer": "..."} if what you were told settles it, or else with {"answer": null} '
            "to pass the question to the user."
        )
        chat = metered_chat(slug, spec.model)
        reply = await chat.structured([*briefed(known), HumanMessage(asked)], "answer", _ANSWER)
        if not reply["answer"]:
            return {}
        return {"result": reply["answer"], "messages": [AIMessage(reply["answer"])]}

    return answer


async def ask_user(state: OrchestratorTaskState) -> dict[str, Any]:
    answer = interrupt(last_request(state))
    if isinstance(answer, bool):
        answer = "Yes." if answer else "No."
    return {"result": answer, "messages": [AIMessage(as_text(answer))]}
