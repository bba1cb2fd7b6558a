"""Ends a reply that has begun to go round in circles, as a small model's does until its cap."""

import re

_SHORTEST_ROUND = 40  # characters; a shorter paragraph may well be meant three times
_PARAGRAPH_START = re.compile(r"\A|(?<=\n\n)")


class RepetitionWatch:
    """Watches one reply, which it is fed piece by piece, for paragraphs thrice in a row."""

    def __init__(self) -> None:
        self.is_circling = False
        self._shown = ""
        self._held = ""
        self._repeats: list[str] = []
        """Each way in which the held text may still become two more rounds."""

    def feed(self, text: str) -> str:
        """Return the text that is now certain to be no such repeat."""
        start = len(self._shown)
        for character in text:
            if self.is_circling:
                break
            if not self._held and self._shown.endswith("\n\n"):
                rounds = (
                    self._shown[at.start() :] for at in _PARAGRAPH_START.finditer(self._shown)
                )
                self._repeats = [
                    (2 * one).rstrip() for one in rounds if len(one) >= _SHORTEST_ROUND
                ]
            self._held += character
            self._repeats = [repeat for repeat in self._repeats if repeat.startswith(self._held)]
            self.is_circling = self._held in self._repeats
            if not self._repeats:
                self._shown += self._held
                self._held = ""
        return self._shown[start:]

    def end(self) -> str:
        """Return what is still held back when the reply ends, unless that is the circling."""
        return "" if self.is_circling else self._held
