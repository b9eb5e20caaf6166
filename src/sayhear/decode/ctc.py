"""Greedy CTC decoding: the likeliest class of each frame, repeats merged, blanks dropped.

CTC prefix beam search (Hannun et al., 2014): the likeliest token sequences, each summed over its alignments.

Putting back a stretch of speech that a search left out.

A language model charges for every word and nothing for silence. Where it knows few of the words and the recogniser is
unsure, the best score can go to a text that skips whole sentences.
"""

from __future__ import annotations

import itertools
import math
import sys
from bisect import bisect_left
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any, Protocol

import numpy as np
import numpy.typing as npt


@dataclass(frozen=True)
class Tokens:
    """Token i fills the frames from `starts[i]` up to `ends[i]`, and peaks at `probabilities[i]`."""

    ids: list[int] = field(default_factory=list)
    starts: list[int] = field(default_factory=list)
    ends: list[int] = field(default_factory=list)
    probabilities: list[float] = field(default_factory=list)

    def __getitem__(self, part: slice) -> Tokens:
        return Tokens(self.ids[part], self.starts[part], self.ends[part], self.probabilities[part])

    def extend(self, later: Tokens) -> None:
        """Add those of the next frames, of which the first may be the rest of the last one here."""
        if self.ids and later.ids and (self.ids[-1], self.ends[-1]) == (later.ids[0], later.starts[0]):
            self.ends[-1], self.probabilities[-1] = later.ends[0], max(self.probabilities[-1], later.probabilities[0])
            later = later[1:]
        for name, values in vars(later).items():
            getattr(self, name).extend(values)


def greedy_tokens(log_probs: npt.NDArray[np.float32], blank: int, first_frame: int = 0) -> Tokens:
    """Decode one clip's (frames, classes) log-probabilities."""
    best = log_probs.argmax(axis=1)
    starts = np.flatnonzero(np.diff(best, prepend=-1))
    ends = np.append(starts[1:], len(best))
    peaks = np.exp(np.maximum.reduceat(log_probs.max(axis=1), starts))
    spoken = best[starts] != blank
    spans = ((frames[spoken] + first_frame).tolist() for frames in (starts, ends))
    return Tokens(best[starts][spoken].tolist(), next(spans), next(spans), peaks[spoken].tolist())


_NO_CHANCE = -math.inf
_FEWEST_TOKENS = 8  # tried in a frame, however narrow the beam
_RECENT_TOKENS = 6  # two paths that end in the same ones, and in one state, have the same future
_FRAMES_AT_ONCE = 1024

# The tokens so far, last first: the earlier ones, then this one's id, first frame, end frame and peak.
_Trail = tuple[Any, int, int, int, float] | None


class Scorer(Protocol):
    """What is added to the acoustic score, token by token."""

    start: Any  # a state, which must be hashable
    most_gain: float  # about the most that one token can add

    def step(self, state: Any, token: int) -> tuple[float, Hashable]: ...
    def finish(self, state: Any) -> float: ...


@dataclass(frozen=True)
class Hypothesis:
    tokens: Tokens
    score: float


@dataclass(slots=True)
class _Path:
    """A token sequence. Its alignments end in a blank (`rested`) or in its last token (`sounding`)."""

    key: int  # a hash of its tokens, so that a long recording costs no more for each frame than a short one
    recent: tuple[int, ...]
    state: Hashable
    bonus: float
    rested: float
    sounding: float
    rested_trail: _Trail
    sounding_trail: _Trail
    total: float = 0.0
    score: float = 0.0

    @property
    def trail(self) -> _Trail:
        return self.rested_trail if self.rested >= self.sounding else self.sounding_trail


def _add(a: float, b: float) -> float:
    if a < b:
        a, b = b, a
    return a if b == _NO_CHANCE else a + math.log1p(math.exp(b - a))


def _frames(
    log_probs: npt.NDArray[np.float32], blank: int, most: int
) -> Iterator[tuple[memoryview[float], list[int], list[float]]]:
    """Each frame's row, and its `most` likeliest tokens with their log-probabilities, best first."""
    for first in range(0, len(log_probs), _FRAMES_AT_ONCE):
        rows = np.maximum(log_probs[first : first + _FRAMES_AT_ONCE], -1e9, dtype=np.float64, order="C")
        (costs := -rows)[:, blank] = math.inf
        count = min(most, rows.shape[1] - 1)
        tokens = costs.argpartition(count - 1, axis=1)[:, :count]
        tokens = np.take_along_axis(tokens, np.take_along_axis(costs, tokens, 1).argsort(axis=1, kind="stable"), 1)
        yield from zip(
            (row.data for row in rows), tokens.tolist(), np.take_along_axis(rows, tokens, 1).tolist(), strict=True
        )


def _best(paths: list[_Path], width: int, threshold: float, spare: int) -> tuple[list[_Path], bool]:
    """The paths to follow, and whether they fill the beam.

    One that ends like a better one gets only a `spare` place, or the beam would fill with variants of words long past.
    """
    for path in paths:
        path.total = _add(path.rested, path.sounding)
        path.score = path.total + path.bonus
    paths.sort(key=attrgetter("score"), reverse=True)
    floor, kept, endings = paths[0].score - threshold, list[_Path](), set[Hashable]()
    for path in paths:
        if path.score < floor or len(endings) == width:
            break
        if (ending := (path.recent, path.state)) not in endings or len(kept) - len(endings) < spare:
            endings.add(ending)
            kept.append(path)
    return kept, len(endings) == width


def _tokens(trail: _Trail) -> Tokens:
    spans = []
    while trail:
        trail, token, start, end, peak = trail
        spans.append((token, start, end, math.exp(peak)))
    return Tokens(*map(list, zip(*reversed(spans), strict=True)))


def beam_search(
    parts: Iterable[npt.NDArray[np.float32]], blank: int, scorer: Scorer, width: int, threshold: float, spare: int = 0
) -> Iterator[Hypothesis]:
    """Decode one clip's (frames, classes) log-probabilities, which may come in `parts`; best first.

    At most `width` paths are followed, and `spare` more that end like one of them, all within `threshold` of the best.
    """
    paths = [_Path(0, (blank,), scorer.start, 0.0, 0.0, _NO_CHANCE, None, None)]
    step, gain, full = scorer.step, scorer.most_gain, width == 1
    frames = itertools.chain.from_iterable(_frames(part, blank, max(width, _FEWEST_TOKENS)) for part in parts)
    for frame, (row, tokens, chances) in enumerate(frames):
        following: dict[int, _Path] = {}
        silent, scores = row[blank], []
        for path in paths:  # first without a new token, which tells how good one must be to enter the beam
            held, again = path.sounding_trail, row[path.recent[-1]]
            rested, sounding = path.total + silent, path.sounding + again
            held = held and (held[0], held[1], held[2], frame + 1, max(held[4], again))
            following[path.key] = _Path(
                path.key, path.recent, path.state, path.bonus, rested, sounding, path.trail, held
            )
            scores.append(max(rested, sounding) + path.bonus)
        floor = max(max(scores) - threshold, min(scores) if full else _NO_CHANCE)
        for path in paths:
            last = path.recent[-1]
            for token, chance in zip(tokens, chances, strict=True):
                if path.score + chance + gain < floor:
                    break
                sounding = (path.rested if token == last else path.total) + chance
                if sounding == _NO_CHANCE:
                    continue
                before = path.rested_trail if token == last else path.trail
                if (known := following.get(key := hash((path.key, token)))) is not None:
                    if sounding > known.sounding:
                        known.sounding_trail = (before, token, frame, frame + 1, chance)
                    known.sounding = _add(known.sounding, sounding)
                    continue
                added, state = step(path.state, token)
                if (score := sounding + (bonus := path.bonus + added)) >= floor:
                    trail = (before, token, frame, frame + 1, chance)
                    recent = (*path.recent[1 - _RECENT_TOKENS :], token)
                    following[key] = _Path(key, recent, state, bonus, _NO_CHANCE, sounding, None, trail)
                    floor = max(floor, score - threshold)
        paths, full = _best(list(following.values()), width, threshold, spare)
    for path in paths:
        path.score += scorer.finish(path.state)
    for path in sorted(paths, key=attrgetter("score"), reverse=True):
        yield Hypothesis(_tokens(path.trail), path.score)


STRETCH_LETTERS = 8  # fewer may be a cough or a click, which a language model is right to remove


def with_lost_stretches(searched: Tokens, greedy: Tokens, letter_counts: Sequence[int]) -> Tokens:
    """`searched`, with the `greedy` tokens wherever those spell a stretch between two of its letters."""
    whole, taken = Tokens(), 0
    letters = [index for index, token in enumerate(searched.ids) if letter_counts[token]]
    for before, after in zip([-1, *letters], [*letters, len(searched.ids)], strict=True):
        start = searched.ends[before] if before >= 0 else 0
        end = searched.starts[after] if after < len(searched.ids) else sys.maxsize
        first, last = bisect_left(greedy.starts, start), bisect_left(greedy.starts, end)
        if sum(letter_counts[token] for token in greedy.ids[first:last]) >= STRETCH_LETTERS:
            stretch = greedy[first:last]
            stretch.ends[-1] = min(stretch.ends[-1], end)
            whole.extend(searched[taken : before + 1])
            whole.extend(stretch)
            taken = after
    whole.extend(searched[taken:])
    return whole
