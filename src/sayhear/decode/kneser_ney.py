"""Estimating an interpolated, modified Kneser-Ney model (Chen and Goodman, 1998), in arrays."""

from __future__ import annotations

from array import array
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import numpy.typing as npt

from sayhear.decode.ngrams import END, NEVER, START, UNKNOWN, Grams

_Rows = npt.NDArray[np.int64]
_START, _END = 1, 2
_USUAL_DISCOUNTS = (0.5, 1.0, 1.5)


@dataclass(frozen=True)
class Estimate:
    words: list[str]
    orders: list[Grams]
    sentences: int
    running_words: int


@dataclass(frozen=True)
class _Level:
    """The distinct n-grams of one length. Each names two rows of the level below: without its last or first word."""

    words: npt.NDArray[np.int32]
    counts: _Rows
    contexts: _Rows
    suffixes: _Rows


def _levels(text: npt.NDArray[np.int32], size: int, order: int) -> list[_Level]:
    none = np.zeros(size, np.int64)
    levels = [_Level(np.arange(size, dtype=np.int32)[:, None], np.bincount(text, minlength=size), none, none)]
    rows, starts = text.astype(np.int64), np.arange(len(text))  # rows: of the n-gram that starts at each place
    for length in range(2, order + 1):
        if not len(starts := starts[text[starts + length - 2] != _END]):
            break
        keys, first, found, counts = np.unique(
            rows[starts] * size + text[starts + length - 1], return_index=True, return_inverse=True, return_counts=True
        )
        places = starts[first]
        levels.append(_Level(text[places[:, None] + np.arange(length)], counts, keys // size, rows[places + 1]))
        rows[starts] = found
    return levels


def _discounts(counts: _Rows) -> npt.NDArray[np.float64]:
    """For counts of 0, 1, 2, and 3 or more. A text too small to tell them gets the usual ones."""
    n = np.bincount(counts.clip(max=5), minlength=6).tolist()
    if all(n[1:4]):
        ratio = n[1] / (n[1] + 2 * n[2])
        found = [k - (k + 1) * ratio * n[k + 1] / n[k] for k in (1, 2, 3)]
        if min(found) > 0:
            return np.array([0.0, *found])
    return np.array([0.0, *_USUAL_DISCOUNTS])


def estimate(sentences: Iterable[Sequence[str]], order: int) -> Estimate | None:
    """None if there is no word. The order is lower than asked for if no sentence is long enough."""
    ids, text, count = {UNKNOWN: 0, START: _START, END: _END}, array("i"), 0
    for sentence in filter(None, sentences):
        text.extend([_START, *(ids.setdefault(word, len(ids)) for word in sentence), _END])
        count += 1
    if not count:
        return None
    levels = _levels(np.frombuffer(text, np.int32), len(ids), order)
    lower = np.array([1 / (len(ids) - 1)])  # below the unigrams, all words but <s> are alike
    log_probs, backoffs = [], []
    for level, higher in zip(levels, [*levels[1:], None], strict=True):
        counts = level.counts.copy()
        if higher:  # what counts is how many words came before, where any can
            inner = level.words[:, 0] != _START
            counts[inner] = np.bincount(higher.suffixes, minlength=len(counts))[inner]
        counts[never := level.words[:, -1] == _START] = 0
        taken = _discounts(counts)[counts.clip(max=3)]
        totals = np.bincount(level.contexts, counts, len(lower))
        freed = np.divide(np.bincount(level.contexts, taken, len(lower)), totals, np.ones(len(lower)), where=totals > 0)
        lower = (counts - taken) / totals[level.contexts] + freed[level.contexts] * lower[level.suffixes]
        log_probs.append(np.where(never, NEVER, np.log10(lower)).astype(np.float32))
        backoffs.append(np.log10(freed).astype(np.float32))
    backoffs = [*backoffs[1:], np.zeros(len(lower), np.float32)]
    orders = [Grams(level.words, *values) for level, *values in zip(levels, log_probs, backoffs, strict=True)]
    return Estimate(list(ids), orders, count, len(text) - 2 * count)
