"""One form for each letter, digit and mark, and numbers as words where espeak-ng would not say them well."""

from __future__ import annotations

import functools
import re
import unicodedata

from unicode_rbnf import RbnfEngine

from sayhear.spelling import is_gap, is_invisible
from sayhear.text.english import cardinal

_ANY_LANGUAGE = dict.fromkeys("’‘ʼ`´", "'") | dict.fromkeys("“”„‟", '"') | dict.fromkeys("‐‑", "-")
_ANY_LANGUAGE |= {"–": "—", "ـ": "", "٪": "%"}
_PERSIAN_FORMS = {"ي": "ی", "ى": "ی", "ك": "ک"}
_LETTERS = {
    "fa": _PERSIAN_FORMS | {"ۀ": "هٔ", "ة": "ه", "ە": "ه"},
    "ur": _PERSIAN_FORMS,
    "ar": {"ی": "ي", "ک": "ك"},
}
_DECIMAL_POINT_LANGUAGES = ("en", "fa", "ar", "ur", "hi", "ja", "ko", "zh", "he", "th", "ms", "sw", "ta")
# Only the titles that cannot also end a sentence.
_TITLES = {"mr": "mister", "mrs": "missus", "ms": "miz", "dr": "doctor", "prof": "professor", "vs": "versus"}
_TITLE = re.compile(rf"\b({'|'.join(_TITLES)})\.", re.IGNORECASE | re.ASCII)
_MONEY = {"$": ("dollar", "cent"), "€": ("euro", "cent"), "£": ("pound", "penny")}
_NUMBER = re.compile(r"([0-9]+)(?:٫([0-9]+))?")
_LONGEST_NUMBER = 15  # digits; anything longer is a code, and is read digit by digit


class _Forms(dict[int, str]):
    def __init__(self, language: str) -> None:
        self._table = _ANY_LANGUAGE | _LETTERS.get(language, {})

    def __missing__(self, code: int) -> str:
        character = chr(code)
        if 0xFB00 <= code <= 0xFDFF or 0xFE70 <= code <= 0xFEFC:  # ligatures and positional shapes
            form = "".join(self._table.get(part, part) for part in unicodedata.normalize("NFKC", character))
        elif character.isdecimal():
            form = str(int(character))
        elif is_invisible(character) or 0xD800 <= code <= 0xDFFF:
            form = ""
        else:
            form = " " if is_gap(character) else self._table.get(character, character)
        self[code] = form
        return form


_forms = functools.cache(_Forms)


def _base(language: str | None) -> str:
    return (language or "").partition("-")[0]


def unify(text: str, language: str | None) -> str:
    """`text` with one form for what people type in several. Zero-width joiners stay inside words."""
    text = unicodedata.normalize("NFC", text).translate(_forms(_base(language)))
    return " ".join(filter(None, (re.sub("\u200c+", "\u200c", word).strip("\u200c") for word in text.split())))


@functools.cache
def _speller(language: str) -> RbnfEngine | None:
    return RbnfEngine.for_language(language) if language in RbnfEngine.get_supported_languages() else None


def _in_words(digits: str, speller: RbnfEngine) -> str:
    one_by_one = len(digits) > _LONGEST_NUMBER or digits[0] == "0"
    words = " ".join(speller.format_number(int(part)).text for part in (digits if one_by_one else [digits]))
    return words.replace("\u00ad", "")


def _sum_of_money(match: re.Match[str]) -> str:
    (unit, hundredth), whole, cents, scale = _MONEY[match[1]], match[2], (match[3] or "").lstrip("0"), match[4]
    if scale or len(match[3] or "00") != 2:
        return f"{match[0][1:]} {unit}s"
    small = f" {cents} {hundredth if cents == '1' else hundredth.replace('penny', 'pence').replace('cent', 'cents')}"
    return f"{whole} {unit}{'s' * (whole != '1')}{small * bool(cents)}"


def _english(text: str) -> str:
    text = _TITLE.sub(lambda match: _TITLES[match[1].lower()], text)
    text = re.sub(r"([$€£])([0-9]+(?:,[0-9]{3})*)(?:\.([0-9]+))?( (?:thousand|[a-z]+illion)\b)?", _sum_of_money, text)
    text = re.sub(r"\b([0-9]{1,2}):00\b", r"\1 o'clock", text)
    return re.sub(
        r"\b([0-9]{1,2}):([0-5][0-9])\b", lambda t: f"{t[1]} {'oh ' * (t[2][0] == '0')}{cardinal(t[2])}", text
    )


def _persian(text: str) -> str:
    text = re.sub(r"\b([0-9]{1,2}):00\b", lambda time: str(int(time[1])), text)
    text = re.sub(r"\b([0-9]{1,2}):([0-5][0-9])\b", lambda time: f"{int(time[1])} و {int(time[2])} دقیقه", text)
    text = re.sub("(?<![0-9.])([0-9]+)[.٫]([0-9]+)(?![0-9]|[.][0-9])", r"\1 ممیز \2", text)
    return re.sub("%([0-9]+)", r"\1%", text).replace("%", " درصد ")


def spoken(text: str, language: str | None, keep_digits: bool) -> str:
    """Unified `text` with sums, times and decimals made plain. Unless espeak-ng is to read them, digits are spelt."""
    language = _base(language)
    text = re.sub("(?<=[0-9])٬(?=[0-9])", "", text)
    text = _english(text) if language == "en" else _persian(text) if language == "fa" else text
    if not keep_digits and (speller := _speller(language)):
        point, comma = ".," if language in _DECIMAL_POINT_LANGUAGES else ",."
        text = re.sub(rf"(?<=[0-9])[{comma}](?=[0-9]{{3}}\b)", "", text)
        text = re.sub(rf"(?<=[0-9])[{point}](?=[0-9])", "٫", text)

        def in_words(number: re.Match[str]) -> str:
            # The rules know the language's word for the point only as part of a number.
            half, zero, five = (speller.format_number(value).text for value in ("0.5", 0, 5))
            point_word = half.removeprefix(zero).removesuffix(five).strip()
            decimals = [point_word, *(_in_words(digit, speller) for digit in number[2])] if number[2] else []
            return " ".join([_in_words(number[1], speller), *decimals])

        text = _NUMBER.sub(in_words, re.sub(r"(?<=[^\W0-9_])(?=[0-9])|(?<=[0-9])(?=[^\W0-9_])", " ", text))
    return " ".join(text.split())
