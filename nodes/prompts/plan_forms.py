"""The forms in which a model writes a plan: a graph of steps, or for the built-in model a chain."""

import itertools
from collections.abc import Collection
from typing import Any

MAX_PLANNED = 50
_MAX_CHAINED = 4

Json = dict[str, Any]


class GraphForm:
    def words(self, *, templates: bool) -> str:
        lines = [
            'Reply with only JSON: {"steps": [...]}. Each step has a short lower-case `id` of its '
            "own, and `needs`, the ids of the earlier steps whose output it uses. "
            "A step is one of:",
            "- work for a member: "
            '{"id": "draft", "agent": "<member>", "input": "what to do", "needs": []}',
            "- a checkpoint for a person, before anything is sent or changed: "
            '{"id": "review", "approval": {}, "question": "what to decide", "needs": ["draft"]}',
            '- a sub-project: {"id": "launch", "steps": [<steps>], "needs": ["review"]}',
        ]
        nested = '- a template: {"id": "x", "workflow": "<template>", "inputs": {...}, "needs": []}'
        return "\n".join([*lines, nested] if templates else lines)

    def schema(self, members: list[str], templates: list[str]) -> Json:
        """Sub-projects go one level deep: not every provider takes a schema that holds itself."""
        name = {"type": "string", "pattern": "^[a-z0-9_-]+$"}
        needs = {"type": "array", "items": name, "maxItems": MAX_PLANNED}

        def linked(kind: Json) -> Json:
            properties = {"id": name, **kind["properties"], "needs": needs}
            return _object("id", *kind["required"], **properties)

        kinds = [linked(kind) for kind in _kinds(members, templates, worded=True)]
        project = linked(_object("steps", steps=_list(kinds, MAX_PLANNED)))
        return _plan([*kinds, project], MAX_PLANNED)

    def steps(self, written: list[Json], taken: Collection[str]) -> list[Json]:
        return written


class ChainForm:
    """A few steps in a row, which are named and linked here and take their default input.

    The built-in model repeats ids, needs steps that it has not written, and copies the form's
    examples as instructions. Without a bound it also repeats itself for minutes.
    """

    def words(self, *, templates: bool) -> str:
        lines = [
            'Reply with only JSON: {"steps": [...]}, in the order of the work. A step is one of:',
            '- work for a member: {"agent": "<member>"}',
            '- a checkpoint for a person: {"approval": {}}',
        ]
        nested = '- a template: {"workflow": "<template>", "inputs": {...}}'
        return "\n".join([*lines, nested] if templates else lines)

    def schema(self, members: list[str], templates: list[str]) -> Json:
        return _plan(_kinds(members, templates, worded=False), _MAX_CHAINED)

    def steps(self, written: list[Json], taken: Collection[str]) -> list[Json]:
        ids = (name for n in itertools.count(1) if (name := f"step{n}") not in taken)
        chain: list[Json] = []
        for step in written:
            chain.append(step | {"id": next(ids), "needs": [each["id"] for each in chain[-1:]]})
        return chain


def _object(*required: str, **properties: Any) -> Json:
    return {"type": "object", "properties": properties, "required": list(required)}


def _list(kinds: list[Json], most: int) -> Json:
    return {"type": "array", "items": {"anyOf": kinds}, "minItems": 1, "maxItems": most}


def _kinds(members: list[str], templates: list[str], *, worded: bool) -> list[Json]:
    told, asked = ({name: {"type": "string"}} if worded else {} for name in ("input", "question"))
    inputs = {"type": "object", "properties": {}, "additionalProperties": True}
    return [
        _object("agent", agent={"enum": members}, **told),
        _object("approval", approval={"type": "object", "properties": {}}, **asked),
        *([_object("workflow", workflow={"enum": templates}, inputs=inputs)] if templates else []),
    ]


def _plan(kinds: list[Json], most: int) -> Json:
    return _object("steps", steps=_list(kinds, most))
