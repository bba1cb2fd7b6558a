"""Reading a file's text without holding up the event loop. Nothing is fetched."""

import asyncio
import base64
import binascii
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from interlock.state.base.errors import InvalidError, TooManyError
from interlock.state.base.json_data import clean_text
from interlock.state.files import limits, text
from interlock.state.files.formats import Format
from interlock.state.files.limits import UnreadableError
from interlock.state.files.own_process import parse_in_own_process
from interlock.state.files.tables import csv_as_markdown

_AT_ONCE = 2
_MOST_WAITING = 32
_CONVERTER = "interlock.state.files.converters"
_DATA_URL = re.compile(r"\Adata:[^,]*;base64,")
_URL_SAFE = str.maketrans("-_", "+/")


@dataclass(frozen=True)
class FileText:
    """What was read from a file."""

    text: str
    notes: Sequence[str] = ()
    """Sentences about the parts that were not read."""


class FileReader:
    """Reads a few files at once, and refuses more when too many wait."""

    def __init__(self) -> None:
        self._threads = ThreadPoolExecutor(_AT_ONCE, thread_name_prefix="files")
        self._places = asyncio.Semaphore(_MOST_WAITING)

    async def read(self, name: str, data: bytes, file_format: Format) -> FileText:
        """Return a file's text as Markdown, or raise an InvalidError with its name and the cause.

        With the format `text`, it is the text as it was written.
        """
        if self._places.locked():
            raise TooManyError("Too many files wait to be read. Try again shortly.")
        loop = asyncio.get_running_loop()
        try:
            async with self._places:
                return await loop.run_in_executor(self._threads, _read, data, file_format)
        except UnreadableError as error:
            raise InvalidError("", f"{name} {error}.") from None


def bytes_of(path: Path) -> bytes:
    """Return a file's bytes, or raise an InvalidError with its name and the cause."""
    try:
        if path.stat().st_size > limits.MAX_BYTES:
            raise InvalidError("", f"{path.name} is larger than {limits.MAX_BYTES:,} bytes.")
        return path.read_bytes()
    except OSError as error:
        raise InvalidError("", f"{path.name} cannot be read: {error.strerror}.") from None


def decode_base64(encoded: str, field: str) -> bytes:
    """Return the bytes of base64 in either alphabet, however wrapped, or of a `data:` URL."""
    with suppress(ValueError):  # the usual form takes a third of the time
        return binascii.a2b_base64(encoded, strict_mode=True)
    compact = "".join(_DATA_URL.sub("", encoded).split()).translate(_URL_SAFE).rstrip("=")
    try:
        return base64.b64decode(compact + "=" * (-len(compact) % 4), validate=True)
    except (binascii.Error, ValueError):
        raise InvalidError(field, "is not base64") from None


def _read(data: bytes, file_format: Format) -> FileText:
    """Return a file's text, or raise UnreadableError. This blocks."""
    if len(data) > limits.MAX_BYTES:
        raise UnreadableError(f"is larger than {limits.MAX_BYTES:,} bytes")
    if not data:
        raise UnreadableError("is empty")
    if file_format in {"text", "markdown"}:
        found = FileText(text.decode(data))
    elif file_format == "csv":
        found = FileText(csv_as_markdown(text.decode(data)))
    else:
        found = _convert_in_own_process(data, file_format)
    limits.check_characters(len(found.text))
    if not found.text.strip():
        raise UnreadableError("holds no text")
    return found


def _convert_in_own_process(data: bytes, file_format: Format) -> FileText:
    """Run the converter on a file, and stop it if it takes too long."""
    result = parse_in_own_process([_CONVERTER, file_format], data, limits.MAX_SECONDS)
    return FileText(text.normalized(clean_text(result["text"])), result["notes"])
