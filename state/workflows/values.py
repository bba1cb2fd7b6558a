"""What a step's templates read, and what its agent is told."""

from collections.abc import Iterable, Mapping
from typing import Any

import orjson

from interlock.state.base.json_data import as_text
from interlock.state.base.templates import now_values, user_values
from interlock.state.workflows.execution import Execution, StepState
from interlock.state.workflows.reads import STEP_FIELDS

QUESTION = "QUESTION:"
"""How an agent begins a reply that is a question, and not its work."""
APPROVED = "APPROVED"
"""A reviewer's whole reply when the work needs no change."""
MAY_ASK = (
    f"If you cannot do this without an answer, reply with only `{QUESTION}` and your question."
)


def readable_values(execution: Execution, steps: Iterable[StepState]) -> dict[str, Any]:
    """Return what templates and conditions read: arguments, user, time, item and these steps."""
    values = dict(execution.arguments) | {
        "user": user_values(execution.caller),
        "now": now_values(execution.began_at),
        "steps": {step.id: step_values(step) for step in steps},
    }
    if execution.item:
        values["item"] = execution.item.value
    return values


def step_values(step: StepState) -> dict[str, Any]:
    """Return what can be read of one step. `data` is its output parsed as JSON, or None."""
    try:
        data = orjson.loads(step.result.output or "")
    except ValueError:
        data = None
    return step.result.model_dump(include=set(STEP_FIELDS)) | {"status": step.status, "data": data}


def request_of(execution: Execution) -> str:
    """Return the user's request as text: their message, and then the inputs.

    The request of an item's sub-project is the item alone.
    """
    if execution.item:
        return execution.arguments.message
    parts = [execution.arguments.message, bullet_list(execution.arguments.inputs)]
    return "\n\n".join(filter(None, parts))


def join_outputs(steps: Iterable[StepState]) -> str:
    """Return these steps' outputs as paragraphs, without repeats."""
    return "\n\n".join(dict.fromkeys(step.result.output for step in steps if step.result.output))


def bullet_list(values: Mapping[str, Any]) -> str:
    """Return a line `- name: value` for each value that is not None."""
    lines = (f"- {name}: {as_text(value)}" for name, value in values.items() if value is not None)
    return "\n".join(lines)


def brief_of(execution: Execution) -> str:
    """Return what every agent of an execution is told: its directions and success criteria."""
    parts = {
        "The user's direction:": bullet_list(execution.arguments.directions),
        "The whole project succeeds if:": "\n".join(
            f"- {criterion}" for criterion in execution.outline.success_criteria
        ),
    }
    sections = [f"{title}\n{text}" for title, text in parts.items() if text]
    return "\n\n".join(filter(None, [execution.request.brief, *sections]))


def review_request(step: StepState, *, was_cut_short: bool = False) -> str:
    """Return the message that asks a reviewer to comment on a step's draft."""
    criteria = step.spec.review.criteria if step.spec.review else ""
    parts = [
        f"Review this work. If it needs no change, reply with only {APPROVED}. Otherwise reply "
        "with what must change.",
        "Be brief: your last comments were cut short." if was_cut_short else "",
        criteria and f"Criteria: {criteria}",
        f"The task:\n{step.progress.input}",
        f"The work:\n{step.progress.draft}",
    ]
    return "\n\n".join(filter(None, parts))


def revision_request(comments: str) -> str:
    """Return the message that asks a step's agent to revise its work."""
    return f"A reviewer comments:\n{comments}\n\nRevise your work, and reply with all of it."


def retry_request(step: StepState, *, was_cut_short: bool = False) -> str:
    """Return the message that asks a step's agent to try again, after a failed call by default."""
    advice = "The last try failed. Try again, but repeat no call that succeeded."
    if was_cut_short:
        advice = (
            "Your last answer was cut short, and is not used. Answer again from the start, more "
            "briefly, but repeat no call that succeeded."
        )
    return f"{step.progress.input}\n\n{advice}"
