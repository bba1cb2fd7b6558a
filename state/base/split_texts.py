"""Splitting texts of JSON into `pieces` at their line breaks, and joining them again."""

from collections.abc import Iterable, Iterator, Mapping
from zlib import crc32

from interlock.state.base.pieces import grouped, is_group, keys_in, leaf_key

_USUAL_LEAF_BYTES = 1024
_SMALLEST_LEAF_BYTES = 128
_LINE_BREAK_IN_JSON = b"\\n"
_MOST_LINES = 30_000  # of all of a splitter's texts. Each is looked at on the event loop


class Splitter:
    """Splits texts of JSON, and collects their `pieces` by key."""

    def __init__(self) -> None:
        self.pieces: dict[bytes, bytes] = {}
        self._lines_left = _MOST_LINES

    def leaves(self, text: bytes) -> list[bytes]:
        """Return the keys of a text's leaves. A long text is cut at some of its line breaks."""
        keys = []
        for leaf in self._cut(text) if len(text) > _USUAL_LEAF_BYTES else [text]:
            key = leaf_key(leaf)
            self.pieces[key] = leaf
            keys.append(key)
        return keys

    def grouped(self, keys: list[bytes]) -> list[bytes]:
        """Return a few keys that stand for these, and collect their groups."""
        return grouped(keys, self.pieces)

    def _cut(self, text: bytes) -> Iterator[bytes]:
        """Yield a text in parts. The longer a line is, the likelier a part ends with it."""
        lines = text.split(_LINE_BREAK_IN_JSON, self._lines_left)[:-1]
        self._lines_left -= len(lines)
        start = 0
        end = 0
        for line in lines:
            end += len(line) + len(_LINE_BREAK_IN_JSON)
            if end - start >= _SMALLEST_LEAF_BYTES and crc32(line) % _USUAL_LEAF_BYTES <= len(line):
                yield text[start:end]
                start = end
        yield text[start:]


def joined(keys: Iterable[bytes], pieces: Mapping[bytes, bytes], missing: bytes) -> bytes:
    """Return the text that these keys stand for, with `missing` in place of a leaf that is gone."""
    return b"".join(
        joined(keys_in(pieces[key]), pieces, missing) if is_group(key) else pieces.get(key, missing)
        for key in keys
    )
