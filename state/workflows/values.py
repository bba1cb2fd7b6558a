"""What a step's templates read, and what its agent is told."""

from collections.abc import Iterable, Mapping
from typing import Any

import orjson

from interlock.state.base.json_data import as_text
from interlock.state.base.templates import user_values
from interlock.state.workflows.execution import Execution, StepState
from interlock.state.workflows.reads import STEP_FIELDS

QUESTION = "QUESTION:"
APPROVED = "APPROVED"
MAY_ASK = (
    f"If you cannot do this without an answer, reply with only `{QUESTION}` and your question."
)


def readable_values(execution: Execution, steps: Iterable[StepState]) -> dict[str, Any]:
    return dict(execution.arguments) | {
        "user": user_values(execution.caller),
        "steps": {step.id: _readable(step) for step in steps},
    }


def _readable(step: StepState) -> dict[str, Any]:
    try:
        data = orjson.loads(step.result.output or "")
    except ValueError:
        data = None
    return step.result.model_dump(include=set(STEP_FIELDS)) | {"status": step.status, "data": data}


def request_of(execution: Execution) -> str:
    inputs = {
        name: value for name, value in execution.arguments.inputs.items() if value is not None
    }
    return "\n\n".join(filter(None, [execution.arguments.message, bullet_list(inputs)]))


def join_outputs(steps: Iterable[StepState]) -> str:
    return "\n\n".join(dict.fromkeys(step.result.output for step in steps if step.result.output))


def bullet_list(values: Mapping[str, Any]) -> str:
    return "\n".join(f"- {name}: {as_text(v)}" for name, v in values.items() if v is not None)


def brief_of(execution: Execution) -> str:
    parts = {
        "The user's direction:": bullet_list(execution.arguments.directions),
        "The whole project succeeds if:": "\n".join(
            f"- {each}" for each in execution.outline.success_criteria
        ),
    }
    own = [f"{title}\n{text}" for title, text in parts.items() if text]
    return "\n\n".join(filter(None, [execution.request.brief, *own]))


def review_request(step: StepState) -> str:
    criteria = step.spec.review.criteria if step.spec.review else ""
    parts = [
        f"Review this work. If it needs no change, reply with only {APPROVED}. Otherwise reply "
        "with what must change.",
        criteria and f"Criteria: {criteria}",
        f"The task:\n{step.progress.input}",
        f"The work:\n{step.progress.draft}",
    ]
    return "\n\n".join(filter(None, parts))


def revision_request(comments: str) -> str:
    return f"A reviewer comments:\n{comments}\n\nRevise your work, and reply with all of it."


def retry_request(step: StepState) -> str:
    advice = "The last try failed. Try again, but repeat no call that succeeded."
    return f"{step.progress.input}\n\n{advice}"
