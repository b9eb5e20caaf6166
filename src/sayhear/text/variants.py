"""One form for spellings that differ by keyboard or by habit, and not in what is said."""

from __future__ import annotations

import functools
import re
import unicodedata

# Arabic vowel and recitation signs (not hamza and madda, which spell), Hebrew points and accents, Syriac vowels.
_VOWEL_POINTS = re.compile(
    "[\u0610-\u061a\u064b-\u0652\u0656\u0670\u06d6-\u06dc\u06df-\u06e8\u06ea-\u06ed"
    "\u0591-\u05bd\u05bf\u05c1\u05c2\u05c4\u05c5\u05c7\u0730-\u074a]"
)
_POINTS_ARE_LETTERS = ("yi", "yid", "ks", "kas")  # Yiddish and Kashmiri
# The stress mark of Cyrillic vowels, selectors of a glyph, and the dot that `str.lower` leaves of İ.
_OTHER_OPTIONAL_MARKS = re.compile(
    "(?<=[аеёиоуыэюяєіїАЕЁИОУЫЭЮЯЄІЇ])\u0301|[\ufe00-\ufe0f\U000e0100-\U000e01ef]|(?<=i)\u0307"
)
_SHAPES = ("<wide>", "<narrow>", "<initial>", "<medial>", "<final>", "<isolated>")
_LIGATURES = "ﬀﬁﬂﬃﬄﬅﬆĲĳĿŀǄǅǆǇǈǉǊǋǌևﬓﬔﬕﬖﬗװױײ"
_TWINS = str.maketrans("كيٱşŞţŢ׳", "کیاșȘțȚ'")
_TWINS_BY_LANGUAGE = {
    **dict.fromkeys(("fa", "fas", "pes", "prs", "ur", "urd"), _TWINS | {ord("ى"): ord("ی")}),
    **dict.fromkeys(("ps", "pus"), _TWINS | {ord("ي"): ord("ي")}),  # in Pashto the two yehs are two letters
}
_SEQUENCES = {"ۀ": "ه\u0654", "եւ": "եվ", "Եւ": "Եվ", "ԵՒ": "ԵՎ", "\u0e4d\u0e32": "\u0e33", "\u0ecd\u0eb2": "\u0eb3"}

_MINUS = re.compile(r"(?<![^\s(\[\"“«=:,，\u0e00-\u0eff\u3000-\u9fff])[-‐‑–－](?=[$€£¥]?\.?\d)")
_GROUPED = re.compile(r"(?<![\d.,])[1-9]\d{0,2}(?:[,٬]\d{3})+(?!,?\d)")
_DECIMAL_MARK = re.compile(r"(?<=\d)[.,٫．](?=\d)|(?<![^\s−])\.(?=\d)")
MINUS_SIGN, DECIMAL_SIGN = "−", "⎖"  # to Unicode these are symbols, not punctuation


@functools.cache
def _plain_shape(character: str) -> str:
    if character.isdecimal():
        return str(int(character))
    if character in _LIGATURES or unicodedata.decomposition(character).startswith(_SHAPES):
        return unicodedata.normalize("NFKC", character)
    return character


def unify_spelling(text: str, language: str = "") -> str:
    """Without optional marks, and with one form of each letter and digit. Marks that spell, as Thai's do, stay."""
    if text.isascii():
        return text
    code = re.split("[-_]", language.lower())[0]
    text = unicodedata.normalize("NFC", "".join(map(_plain_shape, text)))
    if code not in _POINTS_ARE_LETTERS:
        text = _VOWEL_POINTS.sub("", text)
    text = _OTHER_OPTIONAL_MARKS.sub("", text).translate(_TWINS_BY_LANGUAGE.get(code, _TWINS))
    for variant, form in _SEQUENCES.items():
        text = text.replace(variant, form)
    return text


def with_number_signs(text: str) -> str:
    """With the minus of -5 and the point of 3.5 or 3,5 as signs that outlast punctuation, and 1,000 as 1000."""
    text = _GROUPED.sub(lambda number: re.sub(r"\D", "", number[0]), text)
    return _DECIMAL_MARK.sub(DECIMAL_SIGN, _MINUS.sub(MINUS_SIGN, text))
