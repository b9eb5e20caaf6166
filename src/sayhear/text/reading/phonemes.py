"""Text to IPA. espeak-ng drops punctuation, so the text is cut at the marks, which are then put back."""

from __future__ import annotations

import re

from sayhear.text.espeak import espeak

LATIN_MARKS = ';:,.!?¡¿—…"«»“”'
MARKS = LATIN_MARKS + "()[]{}،؛؟۔。、，！？：；「」（）।॥።፣፤፧։။၊។"

_LATIN_RUN = re.compile(rf"((?:\s*[{re.escape(LATIN_MARKS)}]+\s*)+)")
# A mark between digits belongs to the number, and a hyphen is a mark only where it stands alone.
_RUN = re.compile(rf"((?:\s*(?:(?!(?<=[0-9])[.,:][0-9])[{re.escape(MARKS)}]|(?<!\S)-+(?!\S))\s*)+)")
_LANGUAGE_TAG = re.compile(r"\([a-z0-9-]+\)")
_VOWEL = re.compile("(?:^|(?<=[_ ]))[aeiouyæøœɐɑɒɔɘəɚɛɜɝɞɤɨɪɯɵɶʉʊʌʏᵻ]")


def _stressed(clause: str) -> str:
    """espeak-ng's program gives every clause a main stress when it lays the melody, which the library call skips."""
    if "ˈ" in clause:
        return clause
    if "ˌ" in clause:
        return "ˈ".join(clause.rsplit("ˌ", 1))
    starts = [vowel.start() for vowel in _VOWEL.finditer(clause)]
    return f"{clause[: starts[-1]]}ˈ{clause[starts[-1] :]}" if starts else clause


def phonemes(text: str, language: str, literal: bool = False) -> str:
    """With `literal`, only Latin marks survive: any other is lost, and the words around it run together."""
    parts = (_LATIN_RUN if literal else _RUN).split(text)
    for index in range(0, len(parts), 2):
        if part := parts[index]:
            clauses = (_stressed(_LANGUAGE_TAG.sub("", clause)) for clause in espeak().phonemes(part, language))
            parts[index] = ("" if literal else " ").join(clause.replace("_", "").strip() for clause in clauses)
    return "".join(parts)
