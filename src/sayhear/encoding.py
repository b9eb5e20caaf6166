"""The one place where the encoding of a user's text is decided."""

from __future__ import annotations

import codecs
import re

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)
_WESTERN_SIGNS = set("‘’“”„«»–—…€£°§\xa0")
_WESTERN_ALPHABETS = ("àâçéèêëîïôùûüœ", "äöüßé", "áéíóúñü¿¡ºª", "áàâãçéêíóôõúºª", "àèéìòù", "åäöé", "åæøé")


def _is_western(content: bytes) -> bool:
    """Whether bytes that are not UTF-8 can only be Windows-1252: sparse letters of one Western language."""
    if not content.decode(errors="ignore").isascii() or re.search(rb"[\xc0-\xff]{4}", content):
        return False
    letters = set(bytes(b for b in set(content) if b > 127).decode("cp1252", "replace").lower())
    return any(letters - _WESTERN_SIGNS <= set(alphabet) for alphabet in _WESTERN_ALPHABETS)


def encoding_of(head: bytes) -> str:
    for mark, encoding in _MARKS:
        if head.startswith(mark):
            return encoding
    # Every listing has some ASCII, and in UTF-16 that puts zeros at every other byte.
    sample = head[:4096].rstrip(b"\0")
    even, odd = sample[::2].count(0), sample[1::2].count(0)
    if max(even, odd) > len(sample) / 40 and min(even, odd) < max(even, odd) / 4:
        return "utf-16-le" if odd > even else "utf-16-be"
    if not head.isascii() and _is_western(head):
        return "cp1252"
    return "utf-8"


def is_code_page(encoding: str) -> bool:
    """Whether this is a legacy encoding, which bytes can suggest but not prove."""
    return not encoding.startswith("utf")


def unicode_encoding_of(content: bytes) -> str:
    """For a text that must be Unicode, as nothing could overrule a guess. A code page then fails to decode."""
    return "utf-8" if is_code_page(encoding := encoding_of(content)) else encoding


def code_page_warnings(name: object, encoding: str) -> list[str]:
    guessed = f"{name}: is not UTF-8, and is read as {encoding}; if its letters come out wrong, save it as UTF-8"
    return [guessed] if is_code_page(encoding) else []
