"""A reward for phrases, paid out letter by letter and taken back if the phrase breaks off."""

from __future__ import annotations

import unicodedata
from collections.abc import Iterable

from sayhear.decode.spelling import Speller
from sayhear.text.spelling import is_unspaced, split_words

# The text from each word's start that may yet become a phrase.
Matches = tuple[str, ...]


def _is_break(character: str) -> bool:
    return character != "'" and unicodedata.category(character)[0] in "PZC"


def phrase_words(phrase: str) -> list[str]:
    text = unicodedata.normalize("NFC", phrase).replace("’", "'")
    return split_words("".join(" " if _is_break(c) else c for c in text))


class Boost:
    """A whole phrase earns `weight` for each of its words. Case and punctuation do not count."""

    start: Matches = (" ",)

    def __init__(self, phrases: Iterable[list[str]], weight: float, speller: Speller) -> None:
        self._fold = speller.fold
        self._rewards = {
            f" {' '.join(self._matching_form(' '.join(words)).split())} ": weight * len(words) for words in phrases
        }
        self._advances = {" ": 0.0}
        for phrase, reward in self._rewards.items():
            for end in range(2, len(phrase)):
                share = reward * (end - 1) / (len(phrase) - 2)
                self._advances[phrase[:end]] = max(share, self._advances.get(phrase[:end], share), key=abs)

    def _matching_form(self, text: str) -> str:
        """Folded, and with a space around each unspaced character, as a phrase may begin or end at any of them."""
        return "".join(f" {c} " if is_unspaced(c) else c for c in self._fold(text).replace("’", "'"))

    def _advance(self, matches: Matches) -> float:
        return self._advances[matches[0]] if matches else 0.0

    def step(self, matches: Matches, text: str) -> tuple[float, Matches]:
        added = -self._advance(matches)
        for character in self._matching_form(text):
            if not _is_break(character):
                grown = [match + character for match in matches]
            elif matches[-1:] == self.start:
                continue
            else:
                grown = [*(f"{match} " for match in matches), " "]
                added += sum(self._rewards.get(match, 0.0) for match in grown)
            matches = tuple(match for match in grown if match in self._advances)
        return added + self._advance(matches), matches

    def finish(self, matches: Matches) -> float:
        added, matches = self.step(matches, " ")
        return added - self._advance(matches)
