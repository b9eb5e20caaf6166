"""Forced alignment: the cheapest path of a text through a CTC model's frames, where either may have extra parts.

A word is CTC's usual chain of tokens and blanks. Between two words lies a junction, a state that accepts any speech at
a price. From a junction the path may skip words, and whole lines more cheaply. A line is thus taken only if it
explains its frames about as well as arbitrary speech does.

In a long text, only a band of states is searched at each time: the band near the phrases that were clearly recognised.
"""

from __future__ import annotations

import bisect
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import numpy.typing as npt

Indices = npt.NDArray[np.intp]
Scores = npt.NDArray[np.float64]  # whole numbers or infinite, so sums are exact and can be compared
Band = Callable[[int, int], Indices]  # gives the sorted states to search from one frame up to another

NAT = 16  # costs are whole sixteenths of a nat
WORST = 10 * NAT  # no class costs more, so that one overconfident frame cannot decide
BLANK, BETWEEN_LINES, BETWEEN_WORDS = 0, -1, -2  # the labels that are not tokens
SPEECH_BETWEEN_LINES, SPEECH_BETWEEN_WORDS = 4 * NAT, 5 * NAT  # for each frame
# Each frame of waiting costs a little, so that a line does not reach across a pause for a similar sound.
WAIT_BETWEEN_WORDS, WAIT_IN_WORD = 1, 4
UNSAID_IN_WORD, UNSAID_IN_LINE = 6 * NAT, 2 * NAT  # for each token that is skipped
_KEPT_CLASSES = 16
_BLOCK_FRAMES = 256


@dataclass(frozen=True)
class FrameCosts:
    """How far each frame's likeliest classes lie below its best. The size does not depend on the vocabulary."""

    classes: npt.NDArray[np.unsignedinteger]  # (frames, kept)
    costs: npt.NDArray[np.uint8]
    best: npt.NDArray[np.float32]  # the log-probability of each frame's best
    count: int  # the number of classes

    @staticmethod
    def of(log_probs: npt.NDArray[np.float32]) -> FrameCosts:
        best = log_probs.max(axis=1)
        count = log_probs.shape[1]
        kept = np.argpartition(-log_probs, min(_KEPT_CLASSES, count) - 1, axis=1)[:, :_KEPT_CLASSES]
        costs = np.minimum(np.rint(NAT * (best[:, None] - np.take_along_axis(log_probs, kept, axis=1))), WORST)
        return FrameCosts(kept.astype(np.min_scalar_type(count)), costs.astype(np.uint8), best, count)

    @staticmethod
    def joined(parts: Sequence[FrameCosts]) -> FrameCosts:
        classes, costs, best = (
            np.concatenate([getattr(part, name) for part in parts]) for name in ("classes", "costs", "best")
        )
        return FrameCosts(classes, costs, best, parts[0].count)

    def __len__(self) -> int:
        return len(self.best)

    def table(self, first: int, end: int) -> Scores:
        """The (frames, labels) costs from frame `first` up to `end`. Frames past the last are silence."""
        table = np.full((end - first, self.count + 2), float(WORST))
        classes = self.classes[first:end]
        np.put_along_axis(table[: len(classes)], classes, self.costs[first:end], axis=1)
        table[len(classes) :, BLANK] = 0
        table[:, BETWEEN_LINES] = np.minimum(table[:, BLANK], SPEECH_BETWEEN_LINES)
        table[:, BETWEEN_WORDS] = np.minimum(table[:, BLANK], SPEECH_BETWEEN_WORDS) + WAIT_BETWEEN_WORDS
        table[:, BLANK] += WAIT_IN_WORD
        return table

    def of_classes(self, classes: Indices) -> npt.NDArray[np.uint8]:
        """The cost of one class for each frame."""
        costs: npt.NDArray[np.uint8] = np.where(self.classes == classes[:, None], self.costs, np.uint8(WORST)).min(1)
        return costs


def labels_of(lines: Sequence[Sequence[Sequence[int]]]) -> Indices:
    """The label of each state, for lines of words of tokens. Token n of the whole text is state 2n + 1."""
    labels = [BETWEEN_LINES]
    for line in lines:
        for word in filter(None, line):
            for token in word:
                labels += (token, BLANK)
            labels[-1] = BETWEEN_WORDS
        labels[-1] = BETWEEN_LINES
    return np.array(labels, np.intp)


class _Shortcuts:
    """Skips from some junctions to later ones, which take no frame."""

    def __init__(self, states: Indices, chosen: npt.NDArray[np.bool_], token_cost: int) -> None:
        self._places = np.flatnonzero(chosen)
        self._costs = states[self._places] // 2 * float(token_cost)  # of skipping all tokens before each

    def take(self, scores: Scores) -> Scores:
        scores[self._places] = np.minimum.accumulate(scores[self._places] - self._costs) + self._costs
        return scores

    def origin(self, scores: Scores, place: int) -> int:
        """The place from which `take` would reach this one."""
        if place not in self._places:
            return place
        count = np.searchsorted(self._places, place) + 1
        return int(self._places[np.argmin((scores[self._places] - self._costs)[:count])])


class _Block:
    """Some frames, and the states that are searched in them."""

    def __init__(self, labels: Indices, states: Indices, table: Scores) -> None:
        self.states, self._table = states, table
        self._labels = labels = labels[states]
        self._step = np.where(np.diff(states) == 1, 0, np.inf)
        skips_blank = (states[2:] - states[:-2] == 2) & (labels[2:] > 0) & (labels[2:] != labels[:-2])
        self._leap = np.where(skips_blank, 0, np.inf)
        self._words = _Shortcuts(states, labels < 0, UNSAID_IN_WORD)
        self._lines = _Shortcuts(states, labels == BETWEEN_LINES, UNSAID_IN_LINE)

    def skip(self, scores: Scores) -> Scores:
        return self._lines.take(self._words.take(scores))

    def _advance(self, before: Scores, frame: int) -> Scores:
        scores = before.copy()
        np.minimum(scores[1:], before[:-1] + self._step, out=scores[1:])
        np.minimum(scores[2:], before[:-2] + self._leap, out=scores[2:])
        scores += self._table[frame].take(self._labels)
        return scores

    def run(self, scores: Scores) -> list[Scores]:
        """The scores before the first frame and after each."""
        rows = [scores]
        for frame in range(len(self._table)):
            rows.append(self.skip(self._advance(rows[-1], frame)))
        return rows

    def trace(self, scores: Scores, path: Indices) -> int:
        """Fill in a path that ends in the last state, and give the state that it came from."""
        rows = self.run(scores)
        place = len(self.states) - 1

        def best_predecessor(before: Scores, place: int) -> tuple[float, int]:
            ways = [(before[place], place)]
            if place > 0:
                ways.append((before[place - 1] + self._step[place - 1], place - 1))
            if place > 1:
                ways.append((before[place - 2] + self._leap[place - 2], place - 2))
            return min(ways)

        for frame in reversed(range(len(path))):
            before, score = rows[frame], rows[frame + 1][place]
            if best_predecessor(before, place)[0] + self._table[frame, self._labels[place]] != score:
                advanced = self._advance(before, frame)
                place = self._words.origin(advanced, self._lines.origin(self._words.take(advanced.copy()), place))
            path[frame] = self.states[place]
            place = best_predecessor(before, place)[1]
        return int(self.states[place])


def best_path(costs: FrameCosts, labels: Indices, band: Band) -> Indices:
    """The state of each frame. Scores are kept only where a block begins, and found again on the way back.

    The band must begin with the first state, end with the last, and share a junction from each block to the next.
    """
    frames = len(costs) + 1  # the path ends in a junction, so it gets a frame of silence to reach one
    spans = [(first, min(first + _BLOCK_FRAMES, frames)) for first in range(0, frames, _BLOCK_FRAMES)]
    states, scores = np.zeros(1, np.intp), np.zeros(1)
    beginnings = []  # the scores at the start of each block
    for first, end in spans:
        block = _Block(labels, band(first, end), costs.table(first, end))
        _, old, new = np.intersect1d(states, block.states, assume_unique=True, return_indices=True)
        beginning = np.full(len(block.states), np.inf)
        beginning[new] = scores[old]
        beginnings.append(beginning)
        if not first:
            block.skip(beginning)
        if end < frames:
            states, scores = block.states, block.run(beginning)[-1]
    path = np.zeros(frames, np.intp)
    state = len(labels) - 1
    for first, end in reversed(spans):
        states = band(first, end)
        count = int(np.searchsorted(states, state)) + 1
        block = _Block(labels, states[:count], costs.table(first, end))
        state = block.trace(beginnings.pop()[:count], path[first:end])
    return path[:-1]


_MARGIN_SECONDS, _MARGIN_STATES = 10.0, 500
_MAX_BAND_STATES = 6000
_CANDIDATES = 12  # on each side of the likeliest, for a phrase that the text has many times


def _phrases(tokens: Indices, length: int) -> list[bytes]:
    content, size = tokens.tobytes(), tokens.itemsize
    return [content[start * size : (start + length) * size] for start in range(len(tokens) - length + 1)]


def anchors(heard: Indices, written: Indices, length: int) -> tuple[Indices, Indices]:
    """Find the longest chain of phrases of `length` tokens that both sequences have in the same order.

    Returns the places of those phrases in `heard` and in `written`.
    """
    said = _phrases(heard, length)
    totals = Counter(said)
    seen = Counter[bytes]()
    places = defaultdict[bytes, list[int]](list)
    for place, phrase in enumerate(_phrases(written, length)):
        if phrase in totals:
            places[phrase].append(place)
    ends: list[int] = []  # the earliest place in the text at which a chain of each length ends
    chains: list[tuple[int, int, object]] = []  # each chain's last link, which points to the link before
    for position, phrase in enumerate(said):
        seen[phrase] += 1
        found = places.get(phrase)
        if position % (length // 2 + 1) or not found:
            continue
        likeliest = (seen[phrase] - 1) * len(found) // totals[phrase]
        for place in reversed(found[max(likeliest - _CANDIDATES, 0) : likeliest + _CANDIDATES + 1]):
            size = bisect.bisect_left(ends, place)
            if ends[size : size + 1] != [place]:
                ends[size : size + 1] = [place]
                chains[size : size + 1] = [(position, place, chains[size - 1] if size else None)]
    pairs = []
    link = chains[-1] if chains else None
    while isinstance(link, tuple):
        pairs.append(link[:2])
        link = link[2]  # type: ignore[assignment]
    positions, chosen = np.array(pairs[::-1], np.intp).reshape(-1, 2).T
    return positions, chosen


class AnchoredBand:
    """A band of all states between the anchors around some frames or, if those are too many, near each anchor."""

    def __init__(self, labels: Indices, frames: Indices, tokens: Indices, count: int, frame_seconds: float) -> None:
        """Anchor n ties the frame `frames[n]` to the text's token `tokens[n]`. There are `count` frames in all."""
        self._size = len(labels)
        self._junctions = np.flatnonzero(labels < 0)
        self._frames = np.concatenate([[-1], frames, [count + 1]])
        self._states = np.concatenate([[0], 2 * tokens + 1, [len(labels) - 1]])
        self._margin = round(_MARGIN_SECONDS / frame_seconds)

    def _between(self, low: int, high: int) -> Indices:
        """The states from `low` to `high`, and a junction at or beyond each end, so that a path always exists."""
        low, high = max(low, 0), min(high, self._size - 1)
        outer = np.searchsorted(self._junctions, low, "right") - 1, np.searchsorted(self._junctions, high)
        return np.append(np.arange(low, high + 1), self._junctions[list(outer)])

    def __call__(self, first: int, end: int) -> Indices:
        before, after = np.searchsorted(self._frames, (first - self._margin, end + self._margin)).tolist()
        near = self._states[max(before - 1, 0) : after + 1].tolist()
        if near[-1] - near[0] <= _MAX_BAND_STATES:
            return np.unique(self._between(near[0] - _MARGIN_STATES, near[-1] + _MARGIN_STATES))
        even = round(float(np.interp((first + end) / 2, self._frames, self._states)))  # where an even pace would be
        parts = [self._between(state - 2 * _MARGIN_STATES, state + 2 * _MARGIN_STATES) for state in (*near, even)]
        return np.unique(np.concatenate(parts))
