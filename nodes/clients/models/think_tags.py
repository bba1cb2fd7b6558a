"""Separates a leading `<think>` block from the answer, however the stream is cut."""

from typing import Literal

_OPEN, _CLOSE = "<think>", "</think>"


class ThinkTagSplitter:
    def __init__(self) -> None:
        self._place: Literal["start", "inside", "after", "answer"] = "start"
        self._held = ""

    def feed(self, text: str) -> tuple[str, str]:
        """The thought and the answer that this piece makes certain."""
        text, self._held, thought = self._held + text, "", ""
        if self._place == "start":
            if text.lstrip().startswith(_OPEN):
                self._place, text = "inside", text.lstrip().removeprefix(_OPEN)
            elif _OPEN.startswith(text.lstrip()):
                self._held = text
                return "", ""
            else:
                self._place = "answer"
        if self._place == "inside":
            thought, closed, text = text.partition(_CLOSE)
            if not closed:
                start = thought.rfind("<")
                if start >= 0 and _CLOSE.startswith(thought[start:]):
                    thought, self._held = thought[:start], thought[start:]
                return thought, ""
            self._place = "after"
        if self._place == "after" and (text := text.lstrip()):
            self._place = "answer"
        return thought, text

    def end(self) -> tuple[str, str]:
        return (self._held, "") if self._place == "inside" else ("", self._held)
