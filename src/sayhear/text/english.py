"""Written English as spoken words, in the ways that NeMo's `en` parser and Coqui's cleaners have it.

Models trained there have learned the oddities ("one dollars", "misess", "main saint"), so they are kept.
"""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Callable
from typing import Literal

_SMALL = (  # noqa: SIM905
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen "
    "sixteen seventeen eighteen nineteen"
).split()
_TENS = ("", "", "twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety")
_SCALES = ("", " thousand", *(f" {stem}illion" for stem in ("m", "b", "tr", "quadr", "quint", "sext")))
_IRREGULAR_ORDINALS = {
    "one": "first",
    "two": "second",
    "three": "third",
    "five": "fifth",
    "eight": "eighth",
    "nine": "ninth",
    "twelve": "twelfth",
}

# Each word is abbreviated to the part before its bar; "=" marks one that is no prefix of its word.
_ABBREVIATED = (
    "apr|il aug|ust ave|nue capt|ain co|mpany col|onel dec|ember dr=doctor drs=doctors etc=et_cetera "
    "feb|ruary gen|eral hon|orable jan|uary jr=junior jul|y jun|e lb=pounds lt=lieutenant maj|or mar|ch "
    "messrs=messeurs mr=mister mrs=misess ms=miss nov|ember oct|ober prof|essor rep|resentative rev|erend "
    "sep|tember sgt=sergeant sr=senior st=saint"
)
_NEMO_ABBREVIATIONS = {
    re.split("[|=]", entry)[0]: entry.rpartition("=")[2].replace("|", "").replace("_", " ")
    for entry in _ABBREVIATED.split()
}
_ABBREVIATION = re.compile(rf"\b({'|'.join(_NEMO_ABBREVIATIONS)})\.")

# What Unicode's own decomposition does not bring down to ASCII.
_ASCII = str.maketrans(
    {"ß": "ss", "æ": "ae", "œ": "oe", "þ": "th", "ð": "d", "đ": "d", "ø": "o", "ł": "l", "ı": "i"}
    | {"ħ": "h", "—": "--", "⁄": "/", "×": "x"}
    | dict.fromkeys("‘’ʼ′´", "'")
    | dict.fromkeys("“”„«»", '"')
    | dict.fromkeys("‐‑‒–−", "-")
)
_SIGNS = str.maketrans({"+": " plus ", "&": " and ", "%": " percent "})

_DIGIT = re.compile("[0-9]")
_CLOCK = re.compile(r"(?P<hour>[0-9]{1,2}):(?P<minute>[0-9]{2})(?P<half>[ap]m)?")
_ORDINAL = re.compile(r"([0-9]+)(?:st|nd|rd|th)")
_THOUSANDS_GROUP = re.compile(r"[0-9]{3}(?:[.,][0-9]{1,2})?[.!?]?")
_FRACTION = re.compile(r"(?P<whole>.*)[.,](?P<fraction>[0-9]{1,2})")
_DIGIT_RUN = re.compile(r"[0-9][0-9,]*")


def _below_thousand(number: int) -> str:
    hundreds, rest = divmod(number, 100)
    if hundreds:
        return f"{_SMALL[hundreds]} hundred" + (f" and {_below_thousand(rest)}" if rest else "")
    if rest < len(_SMALL):
        return _SMALL[rest]
    return _TENS[rest // 10] + (f"-{_SMALL[rest % 10]}" if rest % 10 else "")


def _digit_by_digit(digits: str) -> str:
    return " ".join(_SMALL[int(digit)] for digit in digits)


def cardinal(written: str) -> str:
    """The whole number whose digits are in `written`, in words, with the British "and"."""
    digits = "".join(_DIGIT.findall(written)).lstrip("0")
    if len(digits) > 3 * len(_SCALES):
        return _digit_by_digit(digits)
    groups = [int(group) for group in f"{int(digits or 0):,}".split(",")]
    words = ""
    for place, group in zip(reversed(range(len(groups))), groups, strict=True):
        if group:
            link = " and " if place == 0 and group < 100 else ", "
            words += (link if words else "") + _below_thousand(group) + _SCALES[place]
    return words or _SMALL[0]


def two_digits(digits: str) -> str:
    """The minutes of a time or the end of a year, such as "oh five"."""
    return f"oh {cardinal(digits)}" if digits[0] == "0" else cardinal(digits)


def ordinal(digits: str) -> str:
    words = cardinal(digits)
    last = re.split("[ -]", words)[-1]
    return words.removesuffix(last) + _IRREGULAR_ORDINALS.get(last, re.sub("y$", "ie", last) + "th")


def _amount(written: str) -> str:
    """A word with digits in it: a sum of dollars, a decimal, or digit runs among other characters."""
    parts = _FRACTION.fullmatch(written)
    whole, fraction = (parts["whole"], parts["fraction"]) if parts else (written, "")
    if written.startswith("$"):
        return f"{cardinal(whole)} dollars" + (f" and {cardinal(fraction)} cents" if fraction else "")
    if fraction:
        sign = "minus " if whole.startswith("-") else ""
        before = f"{cardinal(whole)} " if _DIGIT.search(whole) else ""
        return f"{sign}{before}point {_digit_by_digit(fraction)}"
    return _DIGIT_RUN.sub(lambda run: f" {cardinal(run[0])} ", whole.replace(".", ""))


def _spell_numbers(words: list[str]) -> list[str]:
    spoken, leading_groups = [], ""
    for word, following in zip(words, [*words[1:], ""], strict=True):
        if not _DIGIT.search(word):
            spoken.append(word)
        elif not leading_groups and (clock := _CLOCK.match(word)):
            minute = cardinal(clock["minute"]) if int(clock["minute"]) else ""
            spoken += [cardinal(clock["hour"]), minute, clock["half"] or ""]
        elif not leading_groups and (rank := _ORDINAL.match(word)):
            spoken.append(ordinal(rank[1]))
        elif _THOUSANDS_GROUP.fullmatch(following):  # as in "12 500"
            leading_groups += word
        else:
            spoken.append(_amount(leading_groups + word))
            leading_groups = ""
    return spoken


def _to_ascii(text: str) -> str:
    """Latin letters without their accents. Other scripts stay, to be reported as unknown symbols."""
    pieces = []
    for character in text.translate(_ASCII):
        parts = unicodedata.normalize("NFKD", character).lower().translate(_ASCII)
        bare = "".join(part for part in parts if not unicodedata.combining(part))
        pieces.append(bare if bare.isascii() else character)
    return "".join(pieces)


def spell_out(text: str) -> str:
    """Lower-case `text` with numbers, dotted abbreviations and + & % in words. Punctuation stays."""
    text = text.lower()
    if not text.isascii():
        text = _to_ascii(text)
    if _DIGIT.search(text):
        text = " ".join(_spell_numbers(text.split()))
    text = _ABBREVIATION.sub(lambda match: _NEMO_ABBREVIATIONS[match[1]], text)
    return " ".join(text.translate(_SIGNS).split())


# Coqui's cleaners.

Cleaner = Literal[
    "basic", "turkish", "portuguese", "english", "phoneme", "multilingual", "multilingual_phoneme", "none"
]

_TITLES = (
    "capt=captain co=company col=colonel dr=doctor drs=doctors esq=esquire ft=fort gen=general hon=honorable "
    "jr=junior lt=lieutenant ltd=limited maj=major mr=mister mrs=misess rev=reverend sgt=sergeant st=saint"
)
ABBREVIATIONS = dict(entry.split("=") for entry in _TITLES.split())
_TITLE = re.compile(rf"\b({'|'.join(ABBREVIATIONS)})\.", re.IGNORECASE | re.ASCII)
# One and several of the whole unit, then of its hundredth.
_MONEY = {
    "$": ("dollar", "dollars", "cent", "cents"),
    "£": ("pound sterling", "pounds sterling", "penny", "pence"),
    "¥": ("yen", "yen", "sen", "sen"),
}
_TIME_OF_DAY = re.compile(r"\b([01]?[0-9]|2[0-3]):([0-5][0-9])\s*([ap]m)?\b")
_SIMPLER_SIGNS = str.maketrans(";:-", ",, ", '<>()[]"')


def _clock(match: re.Match[str]) -> str:
    hour, minute = int(match[1]), int(match[2])
    half = match[3] or ("am" if 0 < hour < 12 else "pm")
    words = [cardinal(str(hour % 12 or 12))]
    if minute:
        words.append(two_digits(match[2]))
    return " ".join([*words, *half])


def _money(match: re.Match[str]) -> str:
    names = _MONEY[match[1]]
    whole, _, hundredths = match[2].replace(",", "").partition(".")
    if "." in hundredths:
        return f"{match[2]} {names[1]}"
    amounts = ((whole.lstrip("0"), names[:2]), (hundredths.lstrip("0"), names[2:]))
    parts = [f"{count} {one if count == '1' else several}" for count, (one, several) in amounts if count]
    return " ".join(parts) or f"zero {names[1]}"


def _whole_number(match: re.Match[str]) -> str:
    sign, digits = match[1], match[2].lstrip("0")
    if not sign and len(digits) == 4 and 1000 < int(digits) < 3000 and not 2000 <= int(digits) < 2010:  # a year
        rest = "hundred" if digits[2:] == "00" else two_digits(digits[2:])
        return f"{cardinal(digits[:2])} {rest}"
    words = cardinal(digits).replace(" and ", " ")
    return f"minus {words}" if sign and digits else words


def _english_words(text: str) -> str:
    text = re.sub("[0-9][0-9,]+[0-9]", lambda number: number[0].replace(",", ""), text)
    text = re.sub(r"([$£¥])([0-9,.]*[0-9])", _money, text)
    text = re.sub(r"([0-9]+)\.([0-9]+)", r"\1 point \2", text)
    text = re.sub("([0-9]+)(?:st|nd|rd|th)", lambda number: ordinal(number[1]), text)
    text = re.sub("(-?)([0-9]+)", _whole_number, text)
    return _TITLE.sub(lambda match: ABBREVIATIONS[match[1].lower()], text).replace("&", " and ")


def _simplify_signs(text: str) -> str:
    return text.translate(_SIMPLER_SIGNS)


_CLEANER_STEPS: dict[Cleaner, tuple[Callable[[str], str], ...]] = {
    "basic": (str.lower,),
    "turkish": (lambda text: text.replace("I", "ı"), str.lower),
    "portuguese": (str.lower, lambda text: text.replace("&", " e "), _simplify_signs),
    "english": (str.lower, lambda text: _TIME_OF_DAY.sub(_clock, text), _english_words, _simplify_signs),
    "phoneme": (_english_words, _simplify_signs),
    "multilingual": (str.lower, _simplify_signs),
    "multilingual_phoneme": (_simplify_signs,),
}


def clean(text: str, cleaner: Cleaner) -> str:
    if cleaner == "none":
        return text.replace("\n", "")
    text = unicodedata.normalize("NFC", text)
    for step in _CLEANER_STEPS[cleaner]:
        text = step(text)
    return " ".join(text.split())
