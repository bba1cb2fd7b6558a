"""The node that drafts an answer and holds it for review."""

from langchain_core.messages import AIMessage

from interlock.nodes.actions.budgets import metered_chat
from interlock.nodes.actions.gate import Gate
from interlock.nodes.actions.questions import ask_and_wait, wait_until_settled
from interlock.nodes.actions.refusal import Refusal
from interlock.nodes.prompts.conversation import conversation_prompt
from interlock.nodes.prompts.system_prompt import SystemPrompt
from interlock.nodes.run_context import current_run_context
from interlock.state.graph import AgentState, Node
from interlock.state.records.approvals import Approval
from interlock.state.records.marks import AnswerMarks
from interlock.state.specs.agents import ContextAgent, Orchestrator
from interlock.state.specs.policy import Action
from interlock.state.stores.approvals import approvals

_DRAFT_SCHEMA = {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]}


def review_node(slug: str, spec: ContextAgent | Orchestrator) -> Node[AgentState, AgentState]:
    """Return a node that drafts an answer, and pauses until the agent's policy releases it.

    The draft is in no state. Only its reviewers read it, in the approval and in the trace.
    """
    system_prompt = SystemPrompt(slug, spec)
    gate = Gate(spec.approval, slug)

    async def review(state: AgentState) -> AgentState:
        instructions = await system_prompt.build(state)
        context = current_run_context()
        key = context.step_key("review")
        if stored := await approvals.find(context.db, key):
            return {"messages": [_answer_after_review(wait_until_settled(stored))]}

        chat = metered_chat(slug, spec.model)
        prompt = await conversation_prompt(chat, state, instructions, memory=system_prompt.memory)
        draft = await chat.answer(prompt, private=True)
        action: Action = {"name": slug, "args": {"text": str(draft.text)}}
        if not gate.holds(action):
            return {"messages": [draft]}
        marks = AnswerMarks.of(draft)
        if marks.incomplete:
            action["context"] = AnswerMarks(incomplete=marks.incomplete).as_metadata()
        question = gate.question(key, "review", action, args_schema=_DRAFT_SCHEMA)
        return {"messages": [_answer_after_review(await ask_and_wait(question))]}

    return review


def _answer_after_review(approval: Approval) -> AIMessage:
    """Return the text as it was approved, or else the refusal."""
    if approval.status != "approved":
        return Refusal.from_approval(approval).as_message()
    # The context holds the draft's marks, which say nothing of a text that was edited.
    marks = {} if approval.round else approval.action.get("context", {})
    return AIMessage(approval.action["args"]["text"], response_metadata=marks)
