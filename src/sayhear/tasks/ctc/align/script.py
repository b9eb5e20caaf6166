"""Written words as the sounds of a model, which may lack their capitals, marks, accents and digits."""

from __future__ import annotations

import itertools
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from sayhear.decode.forced import BLANK
from sayhear.tasks.ctc.align.hearing import Ear, Heard, length_of, letters_in
from sayhear.text.english import cardinal, spell_out
from sayhear.text.normalize import Normalizer, TextConfig
from sayhear.text.spelling import lower_dotless
from sayhear.text.verbalize import spoken

_YEAR = re.compile(r"(?<![0-9,.])([0-9]{2})([0-9]{2})(?![0-9]|[,.][0-9])")
_SIGNS_SAID = "%‰٪％&＆@#§+=×÷°$€£¥"
_TWINS = dict(zip("يیكک", "یيکك", strict=True))  # Arabic and Persian
_LETTERS_FOR_SIGN = 12  # the most that a digit or sign takes to say


@dataclass(frozen=True)
class Spelling:
    sounds: tuple[int, ...]  # none for mere punctuation, and for a word that the model cannot spell
    length: int  # in letters
    unspelt: int = 0  # the most letters that may be heard for a word that has no sounds


def _year(digits: re.Match[str]) -> str:
    rest = "hundred" if digits[2] == "00" else "oh " * (digits[2][0] == "0") + cardinal(digits[2])
    return f"{cardinal(digits[1])} {rest}"


def _plainer(character: str) -> str:
    """Without accents, or as another keyboard types it."""
    parts = unicodedata.normalize("NFKD", spell_out(character))
    return _TWINS.get(character) or "".join(part for part in parts if not unicodedata.combining(part))


def _english_readings(word: str) -> Iterator[str]:
    if "." in word or any(c.isdigit() or c in _SIGNS_SAID for c in word):
        yield spell_out(_YEAR.sub(_year, word))
        yield spell_out(word)
        yield spoken(word, "en", keep_digits=False)
        yield re.sub("[0-9]", lambda digit: f" {cardinal(digit[0])} ", word)


class Script(dict[str, Spelling]):
    """The spelling of each written word. Of several ways to say or spell one, it takes one that was heard."""

    def __init__(self, ear: Ear, heard: Heard) -> None:
        self._ear = ear
        self._normalize = Normalizer(TextConfig(punctuation="remove", tags="keep"), ear.tokenizer.alphabet)
        plain = [letters_in(word) for word in heard.words]
        self._transcript = f" {' '.join(plain)} "
        self._heard = defaultdict[str, Counter[tuple[int, ...]]](Counter)
        tokens = zip(heard.word_numbers.tolist(), heard.sounds.tolist(), strict=True)
        for number, own in itertools.groupby(tokens, lambda token: token[0]) if plain else ():
            self._heard[plain[number]][tuple(sound for _, sound in own)] += 1

    def _was_heard(self, text: str) -> bool:
        words = [letters_in(word) for word in self._normalize(text).split()]
        each_was = all(word in self._heard for word in words)
        return each_was and (len(words) == 1 or f" {' '.join(words)} " in self._transcript)

    def _sounds(self, word: str) -> tuple[int, ...] | None:
        """Of a normalised word. A letter that the model lacks loses its accent, or else is left out."""
        tokenizer = self._ear.tokenizer
        if unknown := tokenizer.unknown(word):
            if any(c.isdigit() or c in _SIGNS_SAID for c in "".join(unknown)):
                return None
            bare = {ord(c): self._normalize(_plainer(c)) for c in "".join(unknown)}
            whole, word = word, tokenizer.without_unknown(word.translate(bare))
            if 2 * sum(map(str.isalpha, word)) < sum(map(str.isalpha, whole)):
                return None
        if (letters := letters_in(word)) and letters in self._heard:
            return self._heard[letters].most_common(1)[0][0]
        return tuple(sound for sound in self._ear.sounds[tokenizer.encode(word)].tolist() if sound != BLANK)

    def __missing__(self, word: str) -> Spelling:
        reading = next(
            filter(self._was_heard, itertools.chain([word, lower_dotless(word, "tr")], _english_readings(word))), word
        )
        reading = reading.lower() if reading.isupper() else reading
        parts = [self._sounds(part) for part in self._normalize(reading).split()]
        if None in parts:
            signs = sum(c.isdigit() or c in _SIGNS_SAID for c in word)
            self[word] = Spelling((), length_of(word), 2 * length_of(word) + _LETTERS_FOR_SIGN * signs)
        else:
            self[word] = Spelling(tuple(sound for part in parts for sound in part or ()), length_of(reading))
        return self[word]
