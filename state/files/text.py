"""Decoding the bytes of a text file."""

from interlock.state.base.words import normalize
from interlock.state.files.code_pages import WESTERN, doubt_about
from interlock.state.files.limits import MAX_CHARACTERS, UnreadableError, check_characters

# These are in chardet's confidence, from 0 to 1.
_CERTAIN = 0.95  # as of a byte order mark, or a page that declares its encoding
_TOO_CLOSE_TO_TELL = 0.02  # a few accents fit several code pages about equally
_MOST_BYTES_PER_CHARACTER = 4
_WAY_OUT = 'save it as UTF-8 (in Excel, as "CSV UTF-8")'
_NOT_TEXT = f"is not text in UTF-8, UTF-16 or Windows-1252; {_WAY_OUT}"


def decode(data: bytes, *, is_html: bool = False) -> str:
    """Return a text file's text, with a line feed at the end of each line.

    Most of an HTML file's bytes may be markup, so its length says nothing of its text's.
    """
    if not is_html and len(data) > MAX_CHARACTERS * _MOST_BYTES_PER_CHARACTER:
        check_characters(len(data))
    encoding = _encoding_of(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError:
        raise UnreadableError(_NOT_TEXT) from None
    if "\0" in text:
        raise UnreadableError(_NOT_TEXT)
    return normalized(text)


def normalized(text: str) -> str:
    """Return the text with line feeds for line ends, and its accents composed."""
    return normalize("NFC", text.replace("\r\n", "\n").replace("\r", "\n"))


def _encoding_of(data: bytes) -> str:
    """Return an encoding that is certain, or else Windows-1252 if that fits best.

    Failing both it is UTF-8, which refuses the bytes of a code page that is only a guess.
    Raise UnreadableError if a page with other letters fits about as well as Windows-1252.
    """
    import chardet  # slow to import

    guesses = chardet.detect_all(
        data,
        ignore_threshold=True,
        encoding_era=chardet.EncodingEra.MODERN_WEB,
        max_bytes=len(data),
        prefer_superset=True,
        compat_names=False,
        no_match_encoding=None,
    )
    best = guesses[0]
    if best["encoding"] and best["confidence"] >= _CERTAIN:
        return best["encoding"]
    close = best["confidence"] - _TOO_CLOSE_TO_TELL
    if any(guess["encoding"] == WESTERN and guess["confidence"] >= close for guess in guesses):
        if doubt := doubt_about(data):
            raise UnreadableError(f"does not say its encoding, and {doubt}; {_WAY_OUT}")
        return WESTERN
    return "utf-8"
