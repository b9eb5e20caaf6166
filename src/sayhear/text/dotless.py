"""The capital I, whose small form is ı in Turkish and Azeri and i everywhere else."""

from __future__ import annotations

import functools
import re
from collections.abc import Sequence

_TURKIC_CODE = re.compile(r"(?:tr|tur|turkish|az|aze|azj|azeri|azerbaijani|crh|gag)(?:$|[-_])", re.IGNORECASE)
_WORD = re.compile(r"\w+")
_TURKIC_LETTER = re.compile("[ıİğĞ]")
_TURKIC_SMALL_WORD = re.compile(r"(?<!\S)[a-zçöşü]*[ığ]")  # no name, which any language may quote
_ENGLISH_WORD = re.compile(r"\b(?:I(?![.\w])|(?i:the|and|you|of|to|is|was|are|that|this|with|for|have|we|my)\b)")
_TEXTS_SAMPLED, _TURKIC_SHARE = 2000, 0.3


@functools.lru_cache(maxsize=256)
def is_turkic(language: str | None) -> bool:
    """Whether this code or name is of a language that has the dotless i."""
    return _TURKIC_CODE.match(language or "") is not None


def looks_turkic(texts: Sequence[str | None]) -> bool:
    """Whether so many of a corpus's texts have ı, İ or ğ that those without are in the same language."""
    sample = [texts[row] or "" for row in range(0, len(texts), len(texts) // _TEXTS_SAMPLED + 1)]
    return sum(_TURKIC_LETTER.search(text) is not None for text in sample) > _TURKIC_SHARE * len(sample)


def _lower_in_turkic_word(word: re.Match[str]) -> str:
    return word[0].replace("I", "ı") if _TURKIC_LETTER.search(word[0]) else word[0]


def lower_dotless(text: str, language: str | None = None, *, turkic_corpus: bool = False) -> str:
    """Composed `text` with each I that stands for ı made small, so that `lower` is right for the rest.

    Without a `language`, the text's own letters or those of its corpus decide, unless it has English words.
    """
    if "I" not in text:
        return text
    if language:
        turkic = is_turkic(language)
    else:
        likely = turkic_corpus or (not text.isascii() and _TURKIC_SMALL_WORD.search(text) is not None)
        turkic = likely and _ENGLISH_WORD.search(text) is None
    if turkic:
        return text.replace("I", "ı")
    return text if text.isascii() else _WORD.sub(_lower_in_turkic_word, text)
