"""Decoding CTC log-probabilities to tokens: greedily, or by prefix beam search (Hannun et al., 2014)."""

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
        """Append the tokens of the next frames. Their first token may continue the last one here."""
        if self.ids and later.ids and (self.ids[-1], self.ends[-1]) == (later.ids[0], later.starts[0]):
            self.ends[-1], self.probabilities[-1] = later.ends[0], max(self.probabilities[-1], later.probabilities[0])
            later = later[1:]
        for name, values in vars(later).items():
            getattr(self, name).extend(values)


def greedy_tokens(log_probs: npt.NDArray[np.float32], blank: int, first_frame: int = 0) -> Tokens:
    """Take the likeliest class of each of a clip's (frames, classes), merge repeats and drop blanks."""
    best = log_probs.argmax(axis=1)
    starts = np.flatnonzero(np.diff(best, prepend=-1))
    ends = np.append(starts[1:], len(best))
    peaks = np.exp(np.maximum.reduceat(log_probs.max(axis=1), starts))
    spoken = best[starts] != blank
    return Tokens(
        ids=best[starts][spoken].tolist(),
        starts=(starts[spoken] + first_frame).tolist(),
        ends=(ends[spoken] + first_frame).tolist(),
        probabilities=peaks[spoken].tolist(),
    )


_LOG_ZERO = -math.inf
_MIN_TOKENS = 8  # so many are tried in each frame, however narrow the beam
_RECENT_TOKENS = 6  # two prefixes with so many last tokens and their scorer's state in common have one future
_FRAMES_AT_ONCE = 1024

# A linked list of tokens: the list before the last token, then that token's id, first frame, end frame and peak.
_Trail = tuple[Any, int, int, int, float] | None


class Scorer(Protocol):
    """What is added to the acoustic score, token by token."""

    start: Any  # a state, which must be hashable
    max_gain: float  # roughly the most that one token can add

    def step(self, state: Any, token: int) -> tuple[float, Hashable]: ...
    def finish(self, state: Any) -> float: ...


@dataclass(frozen=True)
class Hypothesis:
    tokens: Tokens
    score: float


@dataclass(slots=True)
class _Prefix:
    """A token sequence, with the log-probabilities of its alignments that end in a blank and in its last token."""

    key: int  # a hash of its tokens, so that a long recording costs no more for each frame than a short one
    recent: tuple[int, ...]
    state: Hashable
    bonus: float
    ends_blank: float
    ends_token: float
    blank_trail: _Trail
    token_trail: _Trail
    total: float = 0.0
    score: float = 0.0

    @property
    def trail(self) -> _Trail:
        return self.blank_trail if self.ends_blank >= self.ends_token else self.token_trail


def _log_add(a: float, b: float) -> float:
    if a < b:
        a, b = b, a
    return a if b == _LOG_ZERO else a + math.log1p(math.exp(b - a))


def _frame_candidates(
    log_probs: npt.NDArray[np.float32], blank: int, most: int
) -> Iterator[tuple[memoryview[float], list[int], list[float]]]:
    """Each frame's row, and its `most` likeliest tokens with their log-probabilities, best first."""
    for first in range(0, len(log_probs), _FRAMES_AT_ONCE):
        rows = np.maximum(log_probs[first : first + _FRAMES_AT_ONCE], -1e9, dtype=np.float64, order="C")
        costs = -rows
        costs[:, blank] = math.inf
        count = min(most, rows.shape[1] - 1)
        tokens = costs.argpartition(count - 1, axis=1)[:, :count]
        tokens = np.take_along_axis(tokens, np.take_along_axis(costs, tokens, 1).argsort(axis=1, kind="stable"), 1)
        yield from zip(
            (row.data for row in rows), tokens.tolist(), np.take_along_axis(rows, tokens, 1).tolist(), strict=True
        )


def _prune(prefixes: list[_Prefix], width: int, threshold: float, spare: int) -> tuple[list[_Prefix], bool]:
    """Choose the prefixes to follow, and tell whether they fill the beam.

    A prefix that ends like a better one gets only one of the `spare` places. The beam would otherwise fill with
    variants of words long past.
    """
    for prefix in prefixes:
        prefix.total = _log_add(prefix.ends_blank, prefix.ends_token)
        prefix.score = prefix.total + prefix.bonus
    prefixes.sort(key=attrgetter("score"), reverse=True)
    floor = prefixes[0].score - threshold
    kept: list[_Prefix] = []
    endings: set[Hashable] = set()
    for prefix in prefixes:
        if prefix.score < floor or len(endings) == width:
            break
        ending = (prefix.recent, prefix.state)
        if ending not in endings or len(kept) - len(endings) < spare:
            endings.add(ending)
            kept.append(prefix)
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

    At most `width` prefixes are followed, and `spare` more that end like one of them. All are within `threshold` of
    the best.
    """
    prefixes = [_Prefix(0, (blank,), scorer.start, 0.0, 0.0, _LOG_ZERO, None, None)]
    step, gain = scorer.step, scorer.max_gain
    full = width == 1
    frames = itertools.chain.from_iterable(_frame_candidates(part, blank, max(width, _MIN_TOKENS)) for part in parts)
    for frame, (row, tokens, log_probs) in enumerate(frames):
        following: dict[int, _Prefix] = {}
        blank_log_prob = row[blank]
        scores = []
        # First extend each prefix without a new token, which tells how good a new token must be to enter the beam.
        for prefix in prefixes:
            held, repeat = prefix.token_trail, row[prefix.recent[-1]]
            ends_blank, ends_token = prefix.total + blank_log_prob, prefix.ends_token + repeat
            held = held and (held[0], held[1], held[2], frame + 1, max(held[4], repeat))
            following[prefix.key] = _Prefix(
                prefix.key, prefix.recent, prefix.state, prefix.bonus, ends_blank, ends_token, prefix.trail, held
            )
            scores.append(max(ends_blank, ends_token) + prefix.bonus)
        floor = max(max(scores) - threshold, min(scores) if full else _LOG_ZERO)
        for prefix in prefixes:
            last = prefix.recent[-1]
            for token, log_prob in zip(tokens, log_probs, strict=True):
                if prefix.score + log_prob + gain < floor:
                    break
                ends_token = (prefix.ends_blank if token == last else prefix.total) + log_prob
                if ends_token == _LOG_ZERO:
                    continue
                before = prefix.blank_trail if token == last else prefix.trail
                key = hash((prefix.key, token))
                known = following.get(key)
                if known is not None:
                    if ends_token > known.ends_token:
                        known.token_trail = (before, token, frame, frame + 1, log_prob)
                    known.ends_token = _log_add(known.ends_token, ends_token)
                    continue
                added, state = step(prefix.state, token)
                bonus = prefix.bonus + added
                score = ends_token + bonus
                if score >= floor:
                    trail = (before, token, frame, frame + 1, log_prob)
                    recent = (*prefix.recent[1 - _RECENT_TOKENS :], token)
                    following[key] = _Prefix(key, recent, state, bonus, _LOG_ZERO, ends_token, None, trail)
                    floor = max(floor, score - threshold)
        prefixes, full = _prune(list(following.values()), width, threshold, spare)
    for prefix in prefixes:
        prefix.score += scorer.finish(prefix.state)
    for prefix in sorted(prefixes, key=attrgetter("score"), reverse=True):
        yield Hypothesis(_tokens(prefix.trail), prefix.score)


STRETCH_LETTERS = 8  # fewer may be a cough or a click, which a language model is right to remove


def with_lost_stretches(searched: Tokens, greedy: Tokens, letter_counts: Sequence[int]) -> Tokens:
    """Put back speech that a search left out, wherever `greedy` spells a stretch between two letters of `searched`.

    A language model charges for every word and nothing for silence. Where it knows few of the words and the
    recogniser is unsure, the best score can go to a text that skips whole sentences.
    """
    whole = Tokens()
    taken = 0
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
