"""Words in any script, including those that put no spaces between words.

Without a dictionary the words of Chinese, Japanese or Thai cannot be found, so each character with its marks
stands for a word there. Scores, language models, word times and subtitles all use these units.
"""

from __future__ import annotations

from collections.abc import Iterable

import regex

_SCRIPTS = (
    "Han Hiragana Katakana Bopomofo Yi Tangut Nushu Thai Lao Khmer Myanmar Tibetan "
    "Tai_Le New_Tai_Lue Tai_Tham Tai_Viet Javanese Balinese Buginese"
)
# Unicode gives these to no one script: 〆, the kana repeat marks, the voicing marks and the long-vowel mark.
_SHARED_LETTERS = r"\u3006\u3031-\u3035\u303c\u3099-\u309c\u30fc\uff70\uff9e\uff9f"
_UNSPACED = "[" + "".join(rf"\p{{Script={script}}}" for script in _SCRIPTS.split()) + _SHARED_LETTERS + "]"
_WIDE_PUNCTUATION = r"[\p{P}&&[\u3000-\u30ff\ufe10-\ufe6f\uff00-\uff65]]"

_GAP = r"[\s\x1c-\x1f\u200b]"
_MARKS = rf"(?:{_GAP}*[\p{{M}}\uff9e\uff9f]|[\u200c\u200d])*"
_OPENING = r"[\p{Ps}\p{Pi}]"
_LETTER = rf"[{_UNSPACED}--\p{{P}}]"
# Khmer, Myanmar and Tai Tham write a consonant under another by putting an invisible sign between them.
_CLUSTER = rf"(?={_LETTER})\X{_MARKS}(?:(?<=[\u17d2\u1039\u1a60]){_LETTER}{_MARKS})*"
_UNSPACED_WORD = rf"\p{{P}}*{_CLUSTER}(?:[\p{{P}}--{_OPENING}]{_MARKS})*"
_SPACED_WORD = rf"(?:(?!{_OPENING}+{_LETTER})[^{_GAP}{_LETTER}]{_MARKS})+"

_WORD = regex.compile(rf"{_UNSPACED_WORD}|{_SPACED_WORD}", regex.V1)
_GAPS = regex.compile(rf"{_GAP}+", regex.V1)
_UNSPACED_CHARACTER = regex.compile(rf"{_UNSPACED}|{_WIDE_PUNCTUATION}", regex.V1)
_OPTIONAL_SPACE = regex.compile(
    rf"(?<=(?:{_UNSPACED}|{_WIDE_PUNCTUATION})[\p{{P}}\p{{M}}]*) +| +(?=\p{{P}}*(?:{_UNSPACED}|{_WIDE_PUNCTUATION}))",
    regex.V1,
)
_STARTS_UNSPACED = regex.compile(rf"\p{{P}}*(?:{_UNSPACED}|{_WIDE_PUNCTUATION})", regex.V1)
_ENDS_UNSPACED = regex.compile(rf"(?:{_UNSPACED}|{_WIDE_PUNCTUATION})[\p{{P}}\p{{M}}\p{{Cf}}]*$", regex.V1)


def is_unspaced(character: str) -> bool:
    """Whether `character` belongs to a script without spaces between words, or is such a script's punctuation."""
    return _UNSPACED_CHARACTER.match(character) is not None


def has_unspaced(text: str) -> bool:
    """Whether any character of `text` is unspaced."""
    return not text.isascii() and _UNSPACED_CHARACTER.search(text) is not None


def without_optional_spaces(text: str) -> str:
    """Without the spaces beside an unspaced character, which writers put in or leave out as they please."""
    return text if text.isascii() else _OPTIONAL_SPACE.sub("", text)


def word_spans(text: str) -> list[tuple[int, int]]:
    """The start and end in `text` of each word that `split_words` gives."""
    return [word.span() for word in _WORD.finditer(text)]


def split_words(text: str) -> list[str]:
    """Split at white space and, in unspaced scripts, between grapheme clusters.

    Latin words and numbers inside Chinese stay whole. Punctuation stays with its word, as it does in spaced text.
    A combining mark belongs to the word before it, even across a space.
    """
    if text.isascii():
        return text.split()
    return [_GAPS.sub("", word) for word in _WORD.findall(text)]


def needs_space(before: str, after: str) -> bool:
    """Whether a space is written between these two words: always, unless both are unspaced where they meet."""
    return not (_STARTS_UNSPACED.match(after) and _ENDS_UNSPACED.search(before))


def join_words(words: Iterable[str]) -> str:
    """Join with spaces, except between two unspaced words."""
    parts: list[str] = []
    for word in words:
        if parts and needs_space(parts[-1], word):
            parts.append(" ")
        parts.append(word)
    return "".join(parts)
