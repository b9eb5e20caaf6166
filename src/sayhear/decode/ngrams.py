"""A back-off n-gram model, held in 16 bytes an n-gram."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import numpy.typing as npt

START, END, UNKNOWN = "<s>", "</s>", "<unk>"
NEVER = -99.0  # ARPA's log10 of zero

_MIX, _SPREAD, _MASK = 0x7C9BA2733B63F585, 0xF857FD7B1D4F2C6B, 2**64 - 1
_LN_10 = math.log(10)

Context = tuple[int, ...]


@dataclass(frozen=True)
class Grams:
    """All n-grams of one length, with ARPA's base-10 logarithms."""

    words: npt.NDArray[np.int32]  # (count, length)
    log_probs: npt.NDArray[np.float32]
    backoffs: npt.NDArray[np.float32]

    def keys(self) -> npt.NDArray[np.uint64]:
        """A 64-bit hash of each, taken from the last word back so that a look-up can lengthen it."""
        keys = np.zeros(len(self.words), np.uint64)
        for column in self.words.T[::-1]:
            keys = (keys * np.uint64(_MIX)) ^ ((column.astype(np.uint64) + np.uint64(1)) * np.uint64(_SPREAD))
        return keys


class _Table:
    def __init__(self, grams: Grams) -> None:
        order = np.argsort(keys := grams.keys())
        # A memoryview gives plain numbers, several times faster than NumPy gives its scalars.
        self.keys, self.log_probs, self.backoffs = (a[order].data for a in (keys, grams.log_probs, grams.backoffs))

    def row(self, key: int) -> int:
        row = bisect_left(self.keys, key)
        return row if row < len(self.keys) and self.keys[row] == key else -1


class NgramModel:
    """Words are numbered as in `words`, and the unigrams come in that order. Scores are natural logarithms."""

    def __init__(self, words: Sequence[str], orders: Sequence[Grams]) -> None:
        self.words, self.order = words, len(orders)
        self._tables = [_Table(grams) for grams in orders]
        self.unigrams = orders[0].log_probs.astype(np.float64) * _LN_10
        marks = {word.lower(): index for index, word in enumerate(words) if word.lower() in (START, END, UNKNOWN)}
        self.marks = frozenset(marks.values())
        self.start: Context = (marks[START],) if START in marks and self.order > 1 else ()
        self.end = marks.get(END)
        # A closed vocabulary gives an unknown word no chance; here it is as likely as the rarest known one.
        possible = orders[0].log_probs > NEVER
        self.unknown = marks[UNKNOWN] if UNKNOWN in marks and possible[marks[UNKNOWN]] else len(words)
        self._rarest = float(self.unigrams[possible].min(initial=0.0))

    def _rows(self, words: Context) -> list[tuple[_Table, int]]:
        """Where the last word lies, then the last two, and so on."""
        key, rows = 0, []
        for table, word in zip(self._tables, reversed(words), strict=False):
            key = ((key * _MIX) ^ ((word + 1) * _SPREAD)) & _MASK
            rows.append((table, table.row(key)))
        return rows

    def score(self, context: Context, word: int) -> tuple[float, Context]:
        """The log-probability of `word` after `context`, and the context that follows."""
        words = (*context, word)
        log_prob, matched = self._rarest, 0
        for length, (table, row) in enumerate(self._rows(words)):
            if row >= 0:
                log_prob, matched = table.log_probs[row] * _LN_10, length
        backoff = sum(table.backoffs[row] for table, row in self._rows(context)[matched:] if row >= 0)
        return log_prob + backoff * _LN_10, words[1:] if len(words) == self.order else words
