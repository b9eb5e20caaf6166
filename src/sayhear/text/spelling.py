"""What counts as case, as punctuation and as a word, in any script. Scoring and training share these rules."""

from __future__ import annotations

import functools
import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence

import regex

# Case and punctuation.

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


# The capital I, whose small form is ı in Turkish and Azeri and i everywhere else.

_TURKIC_CODE = re.compile(r"(?:tr|tur|turkish|az|aze|azj|azeri|azerbaijani|crh|gag)(?:$|[-_])", re.IGNORECASE)
_LETTERS = re.compile(r"\w+")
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
    return text if text.isascii() else _LETTERS.sub(_lower_in_turkic_word, text)


# Words. Without a dictionary those of Chinese, Japanese or Thai cannot be found, so each character with its marks
# stands for a word there. Scores, language models, word times and subtitles all use these units.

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
