"""Rewritings that voices from Coqui were trained with. They have learned the oddities, so those are kept."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Callable
from typing import Literal

from sayhear.text.english import cardinal, ordinal

Cleaner = Literal[
    "basic", "turkish", "portuguese", "english", "phoneme", "multilingual", "multilingual_phoneme", "none"
]

_TITLES = (
    "capt=captain co=company col=colonel dr=doctor drs=doctors esq=esquire ft=fort gen=general hon=honorable "
    "jr=junior lt=lieutenant ltd=limited maj=major mr=mister mrs=misess rev=reverend sgt=sergeant st=saint"
)
ABBREVIATIONS = dict(entry.split("=") for entry in _TITLES.split())
_ABBREVIATION = re.compile(rf"\b({'|'.join(ABBREVIATIONS)})\.", re.IGNORECASE | re.ASCII)
# One and several of the whole unit, then of its hundredth.
_MONEY = {
    "$": ("dollar", "dollars", "cent", "cents"),
    "£": ("pound sterling", "pounds sterling", "penny", "pence"),
    "¥": ("yen", "yen", "sen", "sen"),
}
_CLOCK = re.compile(r"\b([01]?[0-9]|2[0-3]):([0-5][0-9])\s*([ap]m)?\b")
_SIGNS = str.maketrans(";:-", ",, ", '<>()[]"')


def _clock(match: re.Match[str]) -> str:
    hour, minute = int(match[1]), int(match[2])
    half = match[3] or ("am" if 0 < hour < 12 else "pm")
    minutes = ["oh"] * (0 < minute < 10) + [cardinal(match[2])] * (minute > 0)
    return " ".join([cardinal(str(hour % 12 or 12)), *minutes, *half])


def _money(match: re.Match[str]) -> str:
    names, (whole, _, hundredths) = _MONEY[match[1]], match[2].replace(",", "").partition(".")
    if "." in hundredths:
        return f"{match[2]} {names[1]}"
    counts = (whole.lstrip("0"), hundredths.lstrip("0"))
    parts = [f"{count} {names[2 * place + (count != '1')]}" for place, count in enumerate(counts) if count]
    return " ".join(parts) or f"zero {names[1]}"


def _whole_number(match: re.Match[str]) -> str:
    sign, digits = match[1], match[2].lstrip("0")
    if not sign and len(digits) == 4 and 1000 < int(digits) < 3000 and not 2000 <= int(digits) < 2010:  # a year
        rest = "hundred" if digits[2:] == "00" else "oh " * (digits[2] == "0") + cardinal(digits[2:])
        return f"{cardinal(digits[:2])} {rest}"
    return "minus " * bool(sign and digits) + cardinal(digits).replace(" and ", " ")


def _english_words(text: str) -> str:
    text = re.sub("[0-9][0-9,]+[0-9]", lambda number: number[0].replace(",", ""), text)
    text = re.sub(r"([$£¥])([0-9,.]*[0-9])", _money, text)
    text = re.sub(r"([0-9]+)\.([0-9]+)", r"\1 point \2", text)
    text = re.sub("([0-9]+)(?:st|nd|rd|th)", lambda number: ordinal(number[1]), text)
    text = re.sub("(-?)([0-9]+)", _whole_number, text)
    return _ABBREVIATION.sub(lambda match: ABBREVIATIONS[match[1].lower()], text).replace("&", " and ")


def _signs(text: str) -> str:
    return text.translate(_SIGNS)


_STEPS: dict[Cleaner, tuple[Callable[[str], str], ...]] = {
    "basic": (str.lower,),
    "turkish": (lambda text: text.replace("I", "ı"), str.lower),
    "portuguese": (str.lower, lambda text: text.replace("&", " e "), _signs),
    "english": (str.lower, lambda text: _CLOCK.sub(_clock, text), _english_words, _signs),
    "phoneme": (_english_words, _signs),
    "multilingual": (str.lower, _signs),
    "multilingual_phoneme": (_signs,),
}


def clean(text: str, cleaner: Cleaner) -> str:
    if cleaner == "none":
        return text.replace("\n", "")
    text = unicodedata.normalize("NFC", text)
    for step in _STEPS[cleaner]:
        text = step(text)
    return " ".join(text.split())
