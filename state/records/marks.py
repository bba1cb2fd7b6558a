"""The marks on a message: how its task or its tool call turned out.

Marks are stored in a message's `response_metadata`, so they travel with it through subgraphs,
checkpoints and a run's output. Only this module knows their keys, apart from the SQL of
`stores/reports/`, which reads `rejected`, `joined` and `resolvedBy`. The keys are in users'
databases and in API responses, so they never change.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, Self, get_args

from langchain_core.messages import BaseMessage

Incomplete = Literal["cancelled", "length", "content_filter"]
"""Why a message was cut short."""

_INCOMPLETE = get_args(Incomplete)


def as_incomplete(*values: object) -> Incomplete | None:
    """Return the first of these values that is a reason for being cut short."""
    return next((each for value in values for each in _INCOMPLETE if value == each), None)


def with_note_if_cut(text: str, incomplete: Incomplete | None) -> str:
    """Return an answer's text for a reader who gets nothing but that."""
    return f"{text}\n\n(This answer was cut short: {incomplete}.)" if incomplete else text


@dataclass(frozen=True, kw_only=True)
class AnswerMarks:
    """What an agent's answer says about its task, beside its text."""

    rejected: bool = False
    """What was asked for was not done, because nobody released it."""
    joined_task: str | None = None
    """The id of an earlier task that waits for the same action. This task ends as that one does."""
    failed_call: str | None = None
    """The error of a tool call that failed, whatever the model says of it."""
    acted: bool = False
    """The message ends an action, made or not. Its agent then lets the conversation go."""
    hand_back: bool = False
    """The message is empty, and a member gives the user's message back to its leader with it."""
    resolved_by: str | None = None
    """The slug of the member that answered."""
    resolved_by_display_name: str | None = None
    contributors: tuple[str, ...] = ()
    """The agents that were called as tools for this answer, at any depth."""
    calls: str | None = None
    """A member's slug and the key under which its calls for this answer are stored."""
    is_data: bool = False
    """The text is a JSON object that fits its agent's `output`."""
    about: str | None = None
    """The request that the message is about, if it came after later messages."""
    incomplete: Incomplete | None = None
    ended_early: bool = False
    """The message tells a conversation of a task that wrote, and then failed or was cancelled."""

    @classmethod
    def of(cls, message: BaseMessage) -> Self:
        """Read the marks on a message."""
        return cls.from_metadata(message.response_metadata)

    @classmethod
    def from_metadata(cls, metadata: Mapping[str, Any]) -> Self:
        """Read stored marks. A graph in code may have put anything under their keys."""
        # A graph's own model has only LangChain's words for it, or Ollama's.
        endings = map(metadata.get, ("incomplete", "normalized_finish_reason", "done_reason"))
        return cls(
            rejected=bool(metadata.get("rejected")),
            joined_task=_text_or_none(metadata.get("joined")),
            failed_call=_text_or_none(metadata.get("failed")),
            acted=bool(metadata.get("acted")),
            hand_back=bool(metadata.get("hand_back")),
            resolved_by=_text_or_none(metadata.get("resolvedBy")),
            resolved_by_display_name=_text_or_none(metadata.get("resolvedByDisplayName")),
            contributors=_texts(metadata.get("contributors")),
            calls=_text_or_none(metadata.get("calls")),
            is_data=metadata.get("is_data") is True,
            about=_text_or_none(metadata.get("about")),
            incomplete=as_incomplete(*endings),
            ended_early=bool(metadata.get("ended_early")),
        )

    def as_metadata(self) -> dict[str, Any]:
        """Return the marks that are set, under their stored keys."""
        return _only_set(
            {
                "resolvedBy": self.resolved_by,
                "resolvedByDisplayName": self.resolved_by_display_name,
                "contributors": list(self.contributors) or None,
                "rejected": self.rejected,
                "joined": self.joined_task,
                "failed": self.failed_call,
                "acted": self.acted,
                "hand_back": self.hand_back,
                "calls": self.calls,
                "is_data": self.is_data,
                "about": self.about,
                "incomplete": self.incomplete,
                "ended_early": self.ended_early,
            }
        )

    def add_to(self, message: BaseMessage) -> None:
        """Put the marks that are set on the message, beside those that it has."""
        message.response_metadata |= self.as_metadata()

    @property
    def credit(self) -> "AnswerMarks":
        """Only the marks that name the agents that made the answer."""
        return AnswerMarks(
            resolved_by=self.resolved_by,
            resolved_by_display_name=self.resolved_by_display_name,
            contributors=self.contributors,
        )


@dataclass(frozen=True, kw_only=True)
class CallMarks:
    """What became of one tool call, or of several taken together."""

    recorded: bool = False
    """The server wrote this result. Chat front ends close open calls with results of their own."""
    invalid: bool = False
    """The tool does not exist, or the arguments do not fit it."""
    approved: bool = False
    """A policy held the call, and people released it."""
    rejected: bool = False
    joined_task: str | None = None
    """The id of an earlier task that waits for the same call."""
    tried_write: bool = False
    write_error: str | None = None
    """The error of the latest write, if that failed."""
    contributors: tuple[str, ...] = ()
    """If the call was to an agent: that one, and those that it used in turn."""
    member_calls: str | None = None
    """If the call was to an agent: the mark `calls` of its answer."""

    @classmethod
    def of(cls, result: BaseMessage) -> Self:
        """Read the marks on a tool's result."""
        return cls.from_metadata(result.response_metadata)

    @classmethod
    def from_metadata(cls, metadata: Mapping[str, Any]) -> Self:
        """Read stored marks."""
        return cls(
            recorded=bool(metadata.get("recorded")),
            invalid=bool(metadata.get("invalid")),
            approved=bool(metadata.get("approved")),
            rejected=bool(metadata.get("rejected")),
            joined_task=_text_or_none(metadata.get("joined")),
            tried_write="write" in metadata,
            write_error=_text_or_none(metadata.get("write")),
            member_calls=_text_or_none(metadata.get("member_calls")),
            contributors=_texts(metadata.get("contributors")),
        )

    def as_metadata(self) -> dict[str, Any]:
        """Return the marks that are set, under their stored keys."""
        metadata = _only_set(
            {
                "recorded": self.recorded,
                "invalid": self.invalid,
                "approved": self.approved,
                "rejected": self.rejected,
                "joined": self.joined_task,
                "contributors": list(self.contributors) or None,
                "member_calls": self.member_calls,
            }
        )
        if self.tried_write:
            metadata["write"] = self.write_error  # null for a write that succeeded
        return metadata

    def add_to(self, result: BaseMessage) -> None:
        """Put the marks that are set on a tool's result, beside those that it has."""
        result.response_metadata |= self.as_metadata()

    def followed_by(self, later: "CallMarks") -> "CallMarks":
        """Return the marks of these calls and later ones together. The latest write counts."""
        both = CallMarks.from_metadata(self.as_metadata() | later.as_metadata())
        contributors = dict.fromkeys([*self.contributors, *later.contributors])
        return replace(both, contributors=tuple(contributors))


@dataclass(frozen=True, kw_only=True)
class ToolStepMarks:
    """What a model's message that calls tools says about its turn so far.

    Each such message carries the turn's history on, because old messages leave the state.
    """

    number: int
    """How many of the turn's model calls have called tools, this one included."""
    earlier_calls: CallMarks

    @classmethod
    def of(cls, message: BaseMessage) -> Self:
        """Read the marks on a message. Any other message reads as step 0, with no calls."""
        metadata = message.response_metadata
        earlier_calls = CallMarks.from_metadata(metadata.get("marks", {}))
        return cls(number=metadata.get("step", 0), earlier_calls=earlier_calls)

    def add_to(self, message: BaseMessage) -> None:
        """Put the marks on the message, beside those that it has."""
        metadata = {"step": self.number, "marks": self.earlier_calls.as_metadata()}
        message.response_metadata |= metadata


def _text_or_none(value: Any) -> str | None:
    return None if value is None else str(value)


def _texts(value: Any) -> tuple[str, ...]:
    return tuple(map(str, value)) if isinstance(value, list) else ()


def _only_set(metadata: dict[str, Any]) -> dict[str, Any]:
    """Return the entries that are neither None nor False."""
    return {
        key: value for key, value in metadata.items() if value is not None and value is not False
    }
