"""Naming a language as espeak-ng does, and telling one from transcripts where that is safe."""

from __future__ import annotations

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable

from sayhear.text.espeak import espeak

_ALIASES = {"en": "en-us", "zh": "cmn", "zh-cn": "cmn", "zh-tw": "cmn", "zh-hk": "yue", "fas": "fa", "pes": "fa"}
# Scripts that one language all but owns.
_BY_SCRIPT = {"GREEK": "el", "GEORGIAN": "ka", "ARMENIAN": "hy", "HANGUL": "ko", "TAMIL": "ta", "TELUGU": "te"}
_BY_SCRIPT |= {"KANNADA": "kn", "MALAYALAM": "ml", "GUJARATI": "gu", "GURMUKHI": "pa", "SINHALA": "si"}
# Frequent words that the language's neighbours in the same script do not share, and the share that settles it.
_BY_WORDS = {
    "en-us": ("LATIN", {"the", "and", "you", "your", "that", "with", "this", "have", "which", "from", "are"}),
    "fa": ("ARABIC", {"را", "است", "این", "از", "برای", "شد", "بود", "آن", "کرد"}),
    "ar": ("ARABIC", {"في", "على", "إلى", "هذا", "التي", "الذي", "كان", "أن"}),
}
_ENOUGH_SHARE = 0.03
# The languages that espeak-ng reads in another script than Latin. It spells out the letters of any further script.
_READERS: dict[str, tuple[str, ...]] = {script: (language,) for script, language in _BY_SCRIPT.items()} | {
    "ARABIC": ("ar", "fa", "ur", "sd", "ug"),
    "ARMENIAN": ("hy", "hyw"),
    "BENGALI": ("as", "bn", "bpy"),
    "CHEROKEE": ("chr",),
    "CJK": ("cmn", "zh", "yue", "hak"),
    "CYRILLIC": (
        "ba",
        "be",
        "bg",
        "bs",
        "cv",
        "hbs",
        "hr",
        "kk",
        "ky",
        "lfn",
        "mk",
        "nog",
        "ru",
        "sr",
        "tt",
        "uk",
        "uz",
    ),
    "DEVANAGARI": ("hi", "kok", "mr", "ne"),
    "ETHIOPIC": ("am", "ti"),
    "HEBREW": ("he",),
    "HIRAGANA": ("ja",),
    "KATAKANA": ("ja",),
    "KATAKANA-HIRAGANA": ("ja",),
    "MYANMAR": ("my", "shn"),
    "ORIYA": ("or",),
    "SHAVIAN": ("en",),
    "THAI": ("th",),
}
_READ_BY_ALL = ("LATIN", "GREEK", "MODIFIER", "FULLWIDTH", "FEMININE", "MASCULINE", "MICRO")


def base_language(language: str | None) -> str:
    return (language or "").partition("-")[0]


def _script(character: str) -> str:
    return unicodedata.name(character, "?").split()[0]


def is_foreign(character: str, language: str) -> bool:
    """Whether this is a letter that espeak-ng cannot read in that language."""
    if character.isascii() or not character.isalpha() or (script := _script(character)) in _READ_BY_ALL:
        return False
    return base_language(language) not in _READERS.get(script, ())


def espeak_language(code: str) -> str | None:
    """The language for a code such as "fa", "fa_IR" or "pt-BR", or None if espeak-ng lacks it."""
    code = code.strip().lower().replace("_", "-")
    known = espeak().languages
    forms = (_ALIASES.get(form, form) for form in (code, code.partition("-")[0]))
    return next((form for form in forms if form in known), None)


def guess_language(texts: Iterable[str]) -> str | None:
    words = Counter(re.findall(r"[^\W\d_]+", " ".join(texts).lower()))
    scripts: Counter[str] = Counter()
    for word, count in words.items():
        scripts[_script(word[0])] += count
    if not scripts:
        return None
    [(script, total)] = scripts.most_common(1)
    shares = {
        language: sum(words[word] for word in frequent) / total
        for language, (own_script, frequent) in _BY_WORDS.items()
        if own_script == script
    }
    likely = [language for language, share in shares.items() if share >= _ENOUGH_SHARE]
    return likely[0] if len(likely) == 1 else _BY_SCRIPT.get(script)
