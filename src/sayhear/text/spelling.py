"""What counts as case and as punctuation, in any script. Scoring and training share these rules."""

from __future__ import annotations

import unicodedata
from collections.abc import Collection

JOINERS = "\u200c\u200d"  # zero-width non-joiner and joiner: spelling in Persian and in Indic scripts
_APOSTROPHES = "'’‘ʼ`´"
_IN_WORD = "'·׳״" + JOINERS  # spelling inside a word (don't, col·lecció), punctuation at its edge
_SPOKEN = "%‰٪％&＆@#§"  # Unicode calls them punctuation, but a speaker says them
_SILENT = "ـ՛՜՞"  # the Arabic stretching stroke and Armenian intonation marks sit inside words


def lower(text: str) -> str:
    """Lower case, without the stray combining dot that `str.lower` makes of a Turkish İ."""
    return text.replace("İ", "i").lower()


def is_said(character: str) -> bool:
    """Whether a speaker says something for this character: a letter, a digit, or a sign such as % or $."""
    return character.isalnum() or character in _SPOKEN + "+=×÷°" or unicodedata.category(character) == "Sc"


def is_invisible(character: str) -> bool:
    """Whether this is a soft hyphen, a direction mark, a byte-order mark or the like."""
    return unicodedata.category(character) == "Cf" and character not in JOINERS and character != "\u200b"


def is_gap(character: str) -> bool:
    return character.isspace() or character == "\u200b" or unicodedata.category(character) == "Cc"


class PunctuationRemover(dict[int, str]):
    """Removes punctuation, except the marks in `keep`. It is its own `str.translate` table, filled on use.

    A mark parts words, so "well-known" becomes two. Marks that are spelling stay inside a word, unless
    `alphabet` is given and lacks them. Spaces are left for the caller to collapse.
    """

    def __init__(self, keep: Collection[str] = (), alphabet: Collection[str] | None = None) -> None:
        self._keep, self._alphabet = keep, alphabet
        self._edges = "".join(mark for mark in _IN_WORD if mark not in keep or mark in JOINERS)
        # A curly quotation mark must not survive as an apostrophe where straight ones are kept.
        self._quotes = [mark for mark in _APOSTROPHES[1:] if mark not in keep] if "'" in keep else []

    def __missing__(self, code: int) -> str:
        self[code] = result = self._replacement(chr(code))
        return result

    def _replacement(self, character: str) -> str:
        if character in self._keep or character in _SPOKEN:
            return character
        if character in _APOSTROPHES or character in _IN_WORD:
            mark = "'" if character in _APOSTROPHES else character
            return mark if self._alphabet is None or mark in self._alphabet else ""
        if character in _SILENT or is_invisible(character):
            return ""
        return " " if is_gap(character) or unicodedata.category(character)[0] == "P" else character

    def __call__(self, text: str) -> str:
        if not text.isascii() or "`" in text:
            for mark in self._quotes:
                if mark in text:
                    text = self._drop_quotation_marks(text, mark)
        text = text.translate(self)
        if any(mark in text for mark in self._edges):
            text = " ".join(word.strip(self._edges) for word in text.split(" "))
        return text

    @staticmethod
    def _drop_quotation_marks(text: str, mark: str) -> str:
        padded = f" {text} "
        return "".join(
            character
            for before, character, after in zip(padded, text, padded[2:], strict=False)
            if character != mark or (before.isalnum() and after.isalnum())
        )
