"""A language model's words as a recogniser writes them: in its case, with its punctuation, and half spelt."""

from __future__ import annotations

import functools
from bisect import bisect_left
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from sayhear.decode.ngrams import Context, NgramModel
from sayhear.decode.spelling import folded
from sayhear.metrics import scoring_form

_REMEMBERED = 1 << 17
_UNKNOWN_MARK = "⁇"  # SentencePiece's
# An unknown word is spelt at this cost a letter. Were it free, running words together would save penalties.
_LETTER = -1.0


class Cost(NamedTuple):
    """What the weights multiply."""

    log_prob: float
    words: int
    unknown: int


class Vocabulary:
    """`extra` words, which are folded, are as likely as an unknown one, but do not count as unknown."""

    def __init__(self, model: NgramModel, has_case: bool, extra: Collection[str] = ()) -> None:
        self.model, self._has_case = model, has_case
        self._ids: dict[str, list[int]] = {}
        for index, word in enumerate(model.words):
            if index not in model.marks:
                self._ids.setdefault(folded(word), []).append(index)
        self._ids |= {word: [model.unknown] for word in extra if word not in self._ids}
        self._unknown = model.score((), model.unknown)[0]
        self._sorted, unigrams = sorted(self._ids), [*model.unigrams.tolist(), self._unknown]
        self._unigrams = np.array([max(unigrams[index] for index in self._ids[word]) for word in self._sorted])
        self.ended = functools.lru_cache(_REMEMBERED)(self._ended)
        self.begun = functools.lru_cache(_REMEMBERED)(self._begun)

    def _parts(self, written: str) -> list[str]:
        """The words in it, where the model does not know it with its punctuation."""
        return [written] if written.isalnum() or written == _UNKNOWN_MARK else scoring_form(written, case=True).split()

    def _ended(self, context: Context, written: str) -> tuple[Cost, Context]:
        """A word that the model has in several cases takes the likeliest, unless the recogniser chose one of them."""
        model, total, unknown = self.model, 0.0, 0
        parts = [written] if folded(written) in self._ids else self._parts(written)
        for word in parts:
            if not (ids := self._ids.get(folded(word))):
                ids, total, unknown = [model.unknown], total + _LETTER * len(word), unknown + 1
            elif self._has_case and len(ids) > 1:
                ids = [index for index in ids if model.words[index] == word] or ids
            log_prob, context = max(model.score(context, index) for index in ids)
            total += log_prob
        return Cost(total, len(parts), unknown), context

    def _likeliest(self, start: str) -> float | None:
        first, last = (bisect_left(self._sorted, folded(start) + end) for end in ("", "\U0010ffff"))
        return float(self._unigrams[first:last].max()) if first < last else None

    def _begun(self, written: str) -> Cost:
        """An estimate for a word that starts so, which lets it compete fairly with those that have ended."""
        if not written:
            return Cost(0.0, 0, 0)
        if (best := self._likeliest(written)) is not None:
            return Cost(best, 1, 0)
        found = [(part, self._likeliest(part)) for part in self._parts(written)]
        total = sum(self._unknown + _LETTER * len(part) if best is None else best for part, best in found)
        return Cost(total, len(found), sum(best is None for _, best in found))
