"""Rewriting a pattern from ECMA-262, the syntax of JSON Schema, for Python's parser."""

import re
from dataclasses import dataclass, field

# Python has no `\p{…}`. Each is written as one code point of plane 13, which Unicode leaves empty.
_FIRST_PLACEHOLDER = 0xD0000
_ESCAPE = (
    r"\\(?:[pP](?:\{[\w=]{1,60}\}|[A-Z])|u\{[0-9a-fA-F]{1,6}\}|c[A-Za-z]|k<[\w$]{1,60}>"
    r"|u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}"
    r"|u[0-9a-fA-F]{4}|x[0-9a-fA-F]{2}|.)"
)
_TOKEN = re.compile(rf"{_ESCAPE}|\(\?<[\w$]{{1,60}}>|\[\^?(?:\\.|[^\]\\])*+\]?|.", re.S)
_MEMBER = re.compile(f"{_ESCAPE}|.", re.S)
_SETS = tuple(f"\\{letter}" for letter in "dDsSwWpP")
_WITHOUT_MEMBERS = {"[]": r"[^\s\S]", "[^]": r"[\s\S]"}


@dataclass
class EcmaRewriter:
    """Rewrites one pattern."""

    properties: dict[int, str] = field(default_factory=dict)
    """The escapes, such as `\\p{L}`, by the code points that stand for them."""

    def rewrite(self, source: str) -> str:
        """Return the pattern in Python's syntax. A mistake in it is left for Python to find."""
        return "".join(map(self._token, _TOKEN.findall(source)))

    def _token(self, token: str) -> str:
        if token.startswith("(?<"):  # its name may be none that Python takes, and nothing reads it
            return "("
        if token.startswith("\\k<"):
            return r"\1"  # which is refused, as any back-reference is
        if token.startswith("[") and token.endswith("]"):
            return _WITHOUT_MEMBERS.get(token) or self._class(token)
        return self._character(token)

    def _class(self, token: str) -> str:
        """Return a class in which a hyphen beside a set, as in `[\\w-.]`, stands for itself."""
        opening = "[^" if token.startswith("[^") else "["
        members = _MEMBER.findall(token[len(opening) : -1])
        written = []
        at = 0
        while at < len(members):
            match members[at : at + 3]:
                case [first, "-", last]:
                    is_range = not (first.startswith(_SETS) or last.startswith(_SETS))
                    written += [self._member(first), "-" if is_range else r"\-", self._member(last)]
                    at += 3
                case _:
                    written.append(self._member(members[at]))
                    at += 1
        return f"{opening}{''.join(written)}]"

    def _member(self, token: str) -> str:
        return self._character(token) if token.startswith("\\") else re.escape(token)

    def _character(self, token: str) -> str:
        """Return a character or an escape as Python writes it."""
        match token[:2], token[2:]:
            case r"\p" | r"\P", name if name:
                return chr(self._placeholder_of(token))
            case r"\u", digits if digits.startswith("{"):
                return f"\\U{int(digits[1:-1], 16):08x}"
            case r"\u", digits if "\\" in digits:
                return bytes.fromhex(digits.replace(r"\u", "")).decode("utf-16-be")
            case r"\c", letter if letter:
                return f"\\x{ord(letter) % 32:02x}"
            case r"\z", "":  # not ECMA-262's, but common in documents made from Java, Go and Ruby
                return r"\Z"
        return token

    def _placeholder_of(self, escape: str) -> int:
        for point, known in self.properties.items():
            if known == escape:
                return point
        point = _FIRST_PLACEHOLDER + len(self.properties)
        self.properties[point] = escape
        return point
