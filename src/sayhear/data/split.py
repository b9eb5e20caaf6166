"""Holding some of a dataset out for validation.

By default each speaker and each clip draws a number between 0 and 1 from its name, and is held out if that is below the
share. The choice therefore does not change as the corpus grows.
"""

from __future__ import annotations

import math
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import numpy.typing as npt

from sayhear.base.errors import SayhearError
from sayhear.data.corpus import Corpus, Rows
from sayhear.data.dataset import Dataset
from sayhear.data.fingerprints import MAX_CLIPS_DECODED, ClipHistory, CopyFinder, Fingerprinter, Mask, base_name

# With fewer equally large speakers than this, one of them is too much to lose and too odd to judge by.
_ENOUGH_SPEAKERS = 8
_OVERSHOOT = 1.5


Draws = npt.NDArray[np.float64]

_MAX_SPEAKER_SHARE = 0.2


@dataclass(frozen=True)
class HoldOutSize:
    share: float
    max_seconds: float = math.inf
    max_clips: float = math.inf


def _draws(names: Iterable[str], salt: npt.ArrayLike = 0) -> Draws:
    """Each name's checksum, joined with its salt and spread evenly over [0, 1) by SplitMix64."""
    state = np.fromiter((zlib.crc32(name.encode(errors="surrogatepass")) for name in names), np.uint64)
    state = (state | np.asarray(salt, np.uint64) << np.uint64(32)) + np.uint64(0x9E3779B97F4A7C15)
    state = (state ^ state >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ state >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    draws: Draws = (state ^ state >> np.uint64(31)) / 2.0**64
    return draws


def _clip_names(corpus: Corpus) -> Iterator[str]:
    """The pieces of a long recording follow one another under one id, so they are numbered."""
    previous, piece = None, 0
    for clip_id in corpus.ids:
        piece = piece + 1 if clip_id == previous else 0
        previous = clip_id
        yield f"{base_name(clip_id)}#{piece}" if piece else base_name(clip_id)


def _numbered(names: Iterable[str]) -> tuple[Rows, list[str]]:
    """A number for each row, and the name that each number stands for."""
    numbers: dict[str, int] = {}
    return np.fromiter((numbers.setdefault(name, len(numbers)) for name in names), np.int64), list(numbers)


class _Selection:
    """The clips held out so far. A clip comes with its copies, and every stratum keeps a clip to train on."""

    def __init__(self, finder: CopyFinder, strata: Rows, history: ClipHistory, size: HoldOutSize) -> None:
        self._finder, self._strata, self._history, self._size = finder, strata, history, size
        self._left = Counter(dict(enumerate(np.bincount(strata).tolist())))
        self._seconds, self.clips = 0.0, 0
        self.held: Mask = np.zeros(len(strata), bool)

    @property
    def is_full(self) -> bool:
        return self._seconds >= self._size.max_seconds or self.clips >= self._size.max_clips

    def with_copies(self, rows: Rows) -> Rows:
        return np.union1d(rows, self._finder.copies_of(self._finder.corpus.select(rows)))

    def was_trained_on(self, rows: Rows) -> bool:
        trained = self._history.trained
        return bool(len(trained) and self._finder.fingerprints(rows.tolist()).found_in(trained).any())

    def take(self, rows: Rows) -> None:
        rows = rows[~self.held[rows]]
        taken = Counter(self._strata[rows].tolist())
        seconds = float(self._finder.corpus.seconds[rows].sum())
        empties_a_stratum = any(count >= self._left[stratum] for stratum, count in taken.items())
        if empties_a_stratum or self.was_trained_on(rows):
            return
        self.held[rows] = True
        self._left -= taken
        self._seconds += seconds
        self.clips += len(rows)


def _take_speakers(selection: _Selection, corpus: Corpus, size: HoldOutSize) -> bool:
    """Hold out whole speakers, and return whether the corpus had any to spare.

    If none draws below the share, the speaker of ordinary size with the lowest draw is taken.
    """
    numbers, names = _numbered(corpus.speaker_groups)
    seconds = np.bincount(numbers, corpus.seconds)
    named = np.array(list(map(bool, names)))
    if not named.any() or round(seconds[named].sum() ** 2 / np.square(seconds[named]).sum()) < _ENOUGH_SPEAKERS:
        return False
    draws, usual_seconds = _draws(names), np.median(seconds[named])
    eligible = named & (seconds <= min(size.max_seconds, _MAX_SPEAKER_SHARE * seconds.sum()))
    for speaker in np.argsort(draws, kind="stable").tolist():
        if selection.is_full or (selection.clips and draws[speaker] >= size.share):
            break
        if eligible[speaker] and (draws[speaker] < size.share or seconds[speaker] >= usual_seconds / 2):
            rows = np.flatnonzero(numbers == speaker)
            if not selection.was_trained_on(rows[:1]):
                selection.take(selection.with_copies(rows))
    return bool(selection.clips and eligible.any())


def _take_clips(selection: _Selection, corpus: Corpus, size: HoldOutSize) -> None:
    """Hold out single clips. If none draws below the share, the one with the lowest draw is taken."""
    draws = _draws(_clip_names(corpus), np.rint(corpus.seconds * 10))
    seen = selection.held.copy()
    for tried, row in enumerate(np.argsort(draws, kind="stable")):
        enough = selection.clips or tried >= MAX_CLIPS_DECODED
        if selection.is_full or (enough and draws[row] >= size.share):
            return
        if not seen[row]:
            rows = selection.with_copies(np.array([row]))
            seen[rows] = True
            if draws[row] * len(rows) < size.share or not selection.clips:  # copies would multiply its chance
                selection.take(rows)


def hold_out(
    dataset: Dataset, size: HoldOutSize, history: ClipHistory, fingerprinter: Fingerprinter, *, whole_speakers: bool
) -> Mask:
    """Which clips validate the run: never one that `history` has trained on, and all that it has held out.

    With `whole_speakers` the score is for unheard voices where there are enough; without, every speaker is trained on.
    """
    corpus, strata = dataset.corpus, dataset.source_index.astype(np.int64)
    if not whole_speakers:
        strata += _numbered(corpus.speakers)[0] * (strata.max() + 1)
    finder = CopyFinder(corpus, fingerprinter)
    selection = _Selection(finder, strata, history, size)
    if len(history.held_out) and len(corpus) <= MAX_CLIPS_DECODED:
        selection.take(finder.rows_among(history.held_out))
    if not (whole_speakers and _take_speakers(selection, corpus, size)):
        _take_clips(selection, corpus, size)
    return selection.held


# A shuffled share, as Coqui holds out and as runs with `hold_out.rule=shuffled` do.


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
            held[row] = True
            count -= 1
            left[groups[row]] -= 1
    return dataset.select(~held), dataset.select(held)


def _speaker_numbers(dataset: Dataset) -> npt.NDArray[np.int64] | None:
    """A number for each row's speaker, or None if there are too few. A nameless clip counts as a speaker."""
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
    held = np.zeros(len(dataset), bool)
    total, shortest = 0.0, unit_seconds.min()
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
