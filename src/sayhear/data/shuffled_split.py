"""Holding out a shuffled share of a dataset, as Coqui does and as runs with `hold_out.rule=shuffled` do."""

from __future__ import annotations

from collections import Counter

import numpy as np
import numpy.typing as npt

from sayhear.base.errors import SayhearError
from sayhear.data.dataset import Dataset

# With fewer equally large speakers than this, one of them is too much to lose and too odd to judge by.
_ENOUGH_SPEAKERS = 8
_OVERSHOOT = 1.5


def shuffled_by_seconds(dataset: Dataset, share: float, max_seconds: float, seed: int) -> tuple[Dataset, Dataset]:
    """Split off about `share` of the audio, at most `max_seconds`, and at least one clip: (train, valid).

    Whole speakers are held out where there are enough, so that the score is for unheard voices.
    """
    seconds = dataset.corpus.seconds
    target = min(share * float(seconds.sum()), max_seconds)
    limit = min(target * _OVERSHOOT, max_seconds)
    rng = np.random.default_rng(seed % 2**64)

    held = np.zeros(len(dataset), bool)
    if (speakers := _speaker_numbers(dataset)) is not None:
        held = _choose(dataset, speakers, target, limit, rng)
    if not held.any() or seconds[held].sum() < target / 2:
        held = _choose(dataset, np.arange(len(dataset)), target, limit, rng)
    if not held.any():
        spare = np.flatnonzero(np.bincount(dataset.source_index)[dataset.source_index] > 1)
        if not len(spare):
            raise SayhearError(
                f"{dataset.corpus.name}: has too few clips to hold one out for validation; add clips or give --valid"
            )
        held[spare[seconds[spare].argmin()]] = True
    return dataset.select(~held), dataset.select(held)


def shuffled_by_count(dataset: Dataset, count: int) -> tuple[Dataset, Dataset]:
    """Split off up to `count` clips, leaving one of every speaker and source: (train, valid).

    They are the same in every run and, for one speaker, those that Coqui holds out of the same listing.
    """
    groups = list(zip(dataset.corpus.speakers, dataset.source_index.tolist(), strict=True))
    left, held = Counter(groups), np.zeros(len(dataset), bool)
    for row in np.random.RandomState(0).permutation(len(dataset)).tolist():
        if count and left[groups[row]] > 1:
            held[row], count = True, count - 1
            left[groups[row]] -= 1
    return dataset.select(~held), dataset.select(held)


def _speaker_numbers(dataset: Dataset) -> npt.NDArray[np.int64] | None:
    """A number for each row's speaker, or None if there are too few. A clip without one is its own."""
    known: dict[str, int] = {}
    names = dataset.corpus.speakers
    numbers = np.fromiter((known.setdefault(name, len(known)) if name else -1 for name in names), np.int64)
    nameless = numbers < 0
    totals = np.bincount(numbers[~nameless], dataset.corpus.seconds[~nameless])
    if not known or round(totals.sum() ** 2 / np.square(totals).sum()) < _ENOUGH_SPEAKERS:
        return None
    numbers[nameless] = len(known) + np.arange(nameless.sum())
    return numbers


def _choose(
    dataset: Dataset, units: npt.NDArray[np.int64], target: float, limit: float, rng: np.random.Generator
) -> npt.NDArray[np.bool_]:
    """A mask of whole units, drawn until they reach `target` seconds without passing `limit`."""
    unit_seconds = np.bincount(units, dataset.corpus.seconds)
    rows_by_unit = np.argsort(units, kind="stable")
    edges = np.concatenate([[0], np.bincount(units).cumsum()])
    left = np.bincount(dataset.source_index)
    held, total, shortest = np.zeros(len(dataset), bool), 0.0, unit_seconds.min()
    for unit in rng.permutation(len(unit_seconds)):
        if total >= target or total + shortest > limit:
            break
        if total + unit_seconds[unit] > limit:
            continue
        rows = rows_by_unit[edges[unit] : edges[unit + 1]]
        taken = np.bincount(dataset.source_index[rows], minlength=len(left))
        if np.all((taken < left) | (taken == 0)):
            held[rows] = True
            left -= taken
            total += unit_seconds[unit]
    return held
