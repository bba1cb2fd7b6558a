"""Telling a plain yes or no from any other message."""

# ruff: noqa: RUF001 (letters of other scripts are meant)
import re
from typing import Literal

SHOWN_KEY = "shown_approvals"
"""In a message's metadata: the only approvals that it may answer, if its sender knows that."""

_YES = (
    "y|yes|yeah|yep|yup|confirm|confirmed|approve|go ahead|do it|do it again|please do"
    "|ja|oui|sí|si|sim|sì|tak|evet|да|так|是|是的|はい|네|예|نعم|हाँ"
)
_ACKNOWLEDGEMENT = "ok|okay|sure|好|好的|👍"
_NO = "n|no|nope|nah|nein|non|não|nao|nee|nej|nie|hayır|нет|ні|不|不是|いいえ|아니요|لا|नहीं"
_STOP = "cancel|stop|reject|don't|dont|do not|don't do it|do not do it|never mind|不要|👎"
_PLEASE = "please|bitte|por favor"
_THANKS = "thanks|thank you|danke|merci|gracias|grazie"
_MAX_CHARACTERS = 60

QuestionKind = Literal["go ahead", "again", "replace"]
"""What the user was asked: whether to go ahead, to repeat a write, or to replace a request."""


def _phrase(words: str, fillers: str) -> re.Pattern[str]:
    """Return a pattern for a text that has one of `words`, and otherwise only those or fillers."""
    return re.compile(rf"(({fillers}) )*({words})( ({words}|{fillers}))*")


_COURTESY = f"{_PLEASE}|{_THANKS}"
_PLAIN_YES = _phrase(_YES, f"{_COURTESY}|{_ACKNOWLEDGEMENT}")
_PLAIN_OK = _phrase(_ACKNOWLEDGEMENT, _PLEASE)
_NO_OR_STOP = _phrase(f"{_NO}|{_STOP}", _COURTESY)
_REPLACE = _phrase(f"{_YES}|replace|replace it", f"{_COURTESY}|{_ACKNOWLEDGEMENT}")
_KEEP_BOTH = _phrase(f"{_NO}|keep both|both", _COURTESY)

# People say "ok" without reading, so it never repeats a write or ends a request, and "ok, thanks"
# agrees to nothing. "No" lets a second request go on beside the first, which "stop" must never do.
_ANSWERS: dict[QuestionKind, list[tuple[re.Pattern[str], bool]]] = {
    "go ahead": [(_PLAIN_YES, True), (_PLAIN_OK, True), (_NO_OR_STOP, False)],
    "again": [(_PLAIN_YES, True), (_NO_OR_STOP, False)],
    "replace": [(_REPLACE, True), (_KEEP_BOTH, False)],
}


def yes_or_no(message: str, question: QuestionKind = "go ahead") -> bool | None:
    """Return True for a plain yes, False for a plain no, and None for any other message."""
    if len(message) > _MAX_CHARACTERS:
        return None
    words = re.split(r"[\s.,!¡。，！]+", message.casefold().replace("’", "'"))
    text = " ".join(filter(None, words))
    for pattern, answer in _ANSWERS[question]:
        if pattern.fullmatch(text):
            return answer
    return None
