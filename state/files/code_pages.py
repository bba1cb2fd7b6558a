"""Whether bytes that look like Windows-1252 could as well be in another Windows code page.

Nothing in such a file says which it is in. This never picks another page: it only finds the doubt.
"""

import re
from collections.abc import Iterator

WESTERN = "cp1252"
# The other pages in which Windows saves Latin letters, with the alphabets that each is for.
_ALPHABETS = {
    "cp1250": ("áéíóöőúüű", "áčďéěíňóřšťúůýž", "áäčďéíĺľňóôŕšťúýž", "ąćęłńóśźż", "ćčđšž", "ăâîşţ"),
    "cp1254": ("âçğîıöşûü",),
    "cp1257": ("ąčęėįšųūž", "āčēģīķļņšūž"),
}
# From what share of chardet's confidence in Windows-1252 another page is a doubt. It takes more if
# no one language has all the letters that the page would give, as in "Renée, Müller, Peńa".
_DOUBT_IN_ONE_ALPHABET = 0.9
_DOUBT_IN_SEVERAL = 1.3
_CONTEXT_BYTES = 32
_MOST_EXCERPTS = 2000
_SIGN_INSIDE_WORD = re.compile("[A-Za-z][£¥ª¯³¹º¼¾¿][A-Za-z]")


def _letters_that_differ(page: str) -> bytes:
    """Return the bytes that are a letter in this page, and something else in Windows-1252."""
    upper_half = bytes(range(128, 256))
    readings = (upper_half.decode(page, "replace"), upper_half.decode(WESTERN, "replace"))
    return bytes(
        byte
        for byte, letter, western in zip(upper_half, *readings, strict=True)
        if letter.isalpha() and letter != western
    )


def _in_a_word(letters: bytes) -> re.Pattern[bytes]:
    """Return a pattern for these bytes in a word or as an initial, so not for the sign in £12."""
    return re.compile(rb"[%b](?:(?<=[A-Za-z\x80-\xff].)|(?=[A-Za-z\x80-\xff.]))" % letters)


_DIFFERS_IN = {page: _in_a_word(_letters_that_differ(page)) for page in _ALPHABETS}
_DIFFERS_IN_ANY = _in_a_word(b"".join(map(_letters_that_differ, _ALPHABETS)))


def doubt_about(data: bytes) -> str | None:
    """Return, in words, a letter that another code page may as well give. None if there is none."""
    import chardet  # slow to import

    excerpts = b" ".join(_excerpts(data))
    if not excerpts:
        return None
    # chardet knows few words in capitals. These pages have most capitals where Latin-1 does.
    guesses = chardet.detect_all(
        excerpts.decode("latin-1").lower().encode("latin-1"),
        ignore_threshold=True,
        include_encodings=(WESTERN, *_ALPHABETS),
        compat_names=False,
    )
    fits = {guess["encoding"]: guess["confidence"] for guess in guesses}
    is_garbled = _SIGN_INSIDE_WORD.search(excerpts.decode(WESTERN, "replace"))
    rivals = [page for page in _ALPHABETS if page in fits]
    for page in sorted(rivals, key=fits.__getitem__, reverse=True):
        found = _DIFFERS_IN[page].search(excerpts)
        share = _DOUBT_IN_ONE_ALPHABET if _is_one_alphabet(excerpts, page) else _DOUBT_IN_SEVERAL
        if found and (is_garbled or fits[page] >= share * fits.get(WESTERN, 0)):
            return (
                f"what is {found[0].decode(WESTERN, 'replace')} in Windows-1252 may be "
                f"{found[0].decode(page)} in Windows-{page.removeprefix('cp')}"
            )
    return None


def _excerpts(data: bytes) -> Iterator[bytes]:
    """Yield the text around the letters on which the pages differ. The rest would drown them."""
    end = 0
    for _ in range(_MOST_EXCERPTS):
        found = _DIFFERS_IN_ANY.search(data, end)
        if found is None:
            return
        start = max(end, found.start() - _CONTEXT_BYTES)
        end = found.end() + _CONTEXT_BYTES
        yield data[start:end]


def _is_one_alphabet(data: bytes, page: str) -> bool:
    """Return whether some language of the page has all the letters that the bytes are in it."""
    characters = set(data.decode(page, "replace").lower())
    letters = {letter for letter in characters if letter.isalpha() and not letter.isascii()}
    return any(letters <= set(alphabet) for alphabet in _ALPHABETS[page])
