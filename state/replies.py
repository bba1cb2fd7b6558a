"""Telling a plain yes or no from any other message."""

# ruff: noqa: RUF001 (letters of other scripts are meant)
import re

SHOWN_KEY = "shown_approvals"
"""In a message's metadata: the only approvals that it may answer, if its sender knows that."""

_YES = (
    "y|yes|yeah|yep|yup|ok|okay|sure|confirm|confirmed|approve|go ahead|do it|do it again|please do"
    "|ja|oui|sí|si|sim|sì|tak|evet|да|так|是|是的|好|好的|はい|네|예|نعم|हाँ|👍"
)
_NO = "n|no|nope|nah|nein|non|não|nao|nee|nej|nie|hayır|нет|ні|不|不是|いいえ|아니요|لا|नहीं"
_STOP = "cancel|stop|reject|don't|dont|do not|don't do it|do not do it|never mind|不要|👎"
_COURTESY = "please|thanks|thank you|bitte|danke|merci|gracias|por favor|grazie"
_LONGEST = 60


def _only(words: str) -> re.Pattern[str]:
    return re.compile(rf"(({_COURTESY}) )?({words})( ({words}|{_COURTESY}))*")


_PLAIN_YES = _only(_YES)
_PLAIN_NO = _only(_NO)
_NO_OR_STOP = _only(f"{_NO}|{_STOP}")


def yes_or_no(message: str, *, stop_is_no: bool = True) -> bool | None:
    """True for a plain yes, False for a plain no, and None if it says anything more or else."""
    if len(message) > _LONGEST:
        return None
    words = re.split(r"[\s.,!¡。，！]+", message.casefold().replace("’", "'"))
    text = " ".join(filter(None, words))
    if _PLAIN_YES.fullmatch(text):
        return True
    return False if (_NO_OR_STOP if stop_is_no else _PLAIN_NO).fullmatch(text) else None
