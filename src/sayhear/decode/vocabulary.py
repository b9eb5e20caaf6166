"""A language model's words as a recogniser writes them: in its case, with its punctuation, and half spelt."""

from __future__ import annotations

import functools
from bisect import bisect_left
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from sayhear.decode.ngrams import Context, NgramModel
from sayhear.decode.spelling import Speller, parts_words, without_punctuation
from sayhear.text.spelling import has_unspaced, is_unspaced

_REMEMBERED = 1 << 17
_UNKNOWN_MARK = "⁇"  # SentencePiece's
# An unknown word is spelt at this cost a letter. Were it free, running words together would save penalties.
_LETTER = -1.0


class Cost(NamedTuple):
    """What the weights multiply."""

    log_prob: float
    words: int
    unknown: int


_NOTHING = Cost(0.0, 0, 0)


def _breaks(text: str) -> list[int]:
    """Where a word may end without a space: after punctuation, and on both sides of an unspaced character."""
    if text.isalnum() and not has_unspaced(text):
        return []
    return [
        end
        for end in range(1, len(text) + 1)
        if parts_words(text[end - 1]) or is_unspaced(text[end - 1]) or is_unspaced(text[end : end + 1])
    ]


class Vocabulary:
    """`extra` words are as likely as an unknown one, but do not count as unknown."""

    def __init__(self, model: NgramModel, speller: Speller, extra: Collection[str] = ()) -> None:
        self.model, self._has_case, self._fold = model, speller.has_case, speller.fold
        self._ids: dict[str, list[int]] = {}
        for index, word in enumerate(model.words):
            if index not in model.marks:
                self._ids.setdefault(self._fold(word), []).append(index)
        self._ids |= {word: [model.unknown] for word in map(self._fold, extra) if word not in self._ids}
        self._unknown = model.score((), model.unknown)[0]
        self._sorted, unigrams = sorted(self._ids), [*model.unigrams.tolist(), self._unknown]
        self._unigrams = np.array([max(unigrams[index] for index in self._ids[word]) for word in self._sorted])
        self.cut = functools.lru_cache(_REMEMBERED)(self._cut)
        self.ended = functools.lru_cache(_REMEMBERED)(self._ended)
        self.begun = functools.lru_cache(_REMEMBERED)(self._begun)

    def _starting_with(self, start: str) -> tuple[int, int]:
        folded = self._fold(start)
        return bisect_left(self._sorted, folded), bisect_left(self._sorted, folded + "\U0010ffff")

    def _may_grow(self, start: str) -> bool:
        """Whether a longer word starts so."""
        first, end = self._starting_with(start)
        return any(word != self._fold(start) for word in self._sorted[first : min(first + 2, end)])

    def _word(self, written: str) -> str:
        """With its punctuation only if the model knows it so. Empty for punctuation alone."""
        if written.isalnum() or written == _UNKNOWN_MARK or self._fold(written) in self._ids:
            return written
        return without_punctuation(written)

    def _cut(self, text: str, finished: bool) -> tuple[tuple[str, ...], str]:
        """The words that have ended in `text`, which has no spaces, and the rest. Each is the longest that is known.

        A word is ended as soon as it can be. Its cost would otherwise pile up with those of the next words, until
        no token could pay for them all, and the search would stay silent from there on.
        """
        words = []
        while text:
            ends = _breaks(text)
            if not finished and (not ends or self._may_grow(text)):
                break
            if finished:
                ends.append(len(text))
            end = next((end for end in reversed(ends) if self._fold(self._word(text[:end])) in self._ids), ends[0])
            words.append(self._word(text[:end]))
            text = text[end:]
        return tuple(filter(None, words)), text

    def _ended(self, context: Context, word: str) -> tuple[Cost, Context]:
        """A word that the model has in several cases takes the likeliest, unless the recogniser chose one of them."""
        model = self.model
        if not (ids := self._ids.get(self._fold(word))):
            log_prob, context = model.score(context, model.unknown)
            return Cost(log_prob + _LETTER * len(word), 1, 1), context
        if self._has_case and len(ids) > 1:
            ids = [index for index in ids if model.words[index] == word] or ids
        log_prob, context = max(model.score(context, index) for index in ids)
        return Cost(log_prob, 1, 0), context

    def _begun(self, written: str) -> Cost:
        """An estimate for a word that starts so, which lets it compete fairly with those that have ended."""
        if not written or not (word := self._word(written)):
            return _NOTHING
        for start in (written, word):
            first, end = self._starting_with(start)
            if first < end:
                return Cost(float(self._unigrams[first:end].max()), 1, 0)
        return Cost(self._unknown + _LETTER * len(word), 1, 1)
