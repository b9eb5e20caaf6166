"""Which part of a long text is worth searching at each time: that near the phrases that were plainly heard."""

from __future__ import annotations

import bisect
from collections import Counter, defaultdict

import numpy as np

from sayhear.decode.forced import Indices

_MARGIN_SECONDS, _MARGIN_STATES = 10.0, 500
_WIDEST_STATES = 6000
_CANDIDATES = 12  # on each side of the likeliest, for a phrase that the text has many times


def _phrases(tokens: Indices, length: int) -> list[bytes]:
    content, size = tokens.tobytes(), tokens.itemsize
    return [content[start * size : (start + length) * size] for start in range(len(tokens) - length + 1)]


def anchors(heard: Indices, written: Indices, length: int) -> tuple[Indices, Indices]:
    """The places in each of the longest chain of shared phrases of `length` tokens that is in order in both."""
    said, places = _phrases(heard, length), defaultdict[bytes, list[int]](list)
    totals, seen = Counter(said), Counter[bytes]()
    for place, phrase in enumerate(_phrases(written, length)):
        if phrase in totals:
            places[phrase].append(place)
    ends: list[int] = []  # the earliest place in the text at which a chain of each length ends
    chains: list[tuple[int, int, object]] = []  # their last links, each with the one before
    for position, phrase in enumerate(said):
        seen[phrase] += 1
        if position % (length // 2 + 1) or not (found := places.get(phrase)):
            continue
        likeliest = (seen[phrase] - 1) * len(found) // totals[phrase]
        for place in reversed(found[max(likeliest - _CANDIDATES, 0) : likeliest + _CANDIDATES + 1]):
            size = bisect.bisect_left(ends, place)
            if ends[size : size + 1] != [place]:
                ends[size : size + 1] = [place]
                chains[size : size + 1] = [(position, place, chains[size - 1] if size else None)]
    pairs, link = [], chains[-1] if chains else None
    while isinstance(link, tuple):
        pairs.append(link[:2])
        link = link[2]  # type: ignore[assignment]
    positions, chosen = np.array(pairs[::-1], np.intp).reshape(-1, 2).T
    return positions, chosen


class AnchoredBand:
    """All states between the anchors before and after some frames. Where those are too many, the ones near each."""

    def __init__(self, labels: Indices, frames: Indices, tokens: Indices, count: int, frame_seconds: float) -> None:
        """Anchor n ties `frames[n]` of `count` to the text's token `tokens[n]`."""
        self._size, self._junctions = len(labels), np.flatnonzero(labels < 0)
        self._frames = np.concatenate([[-1], frames, [count + 1]])
        self._states = np.concatenate([[0], 2 * tokens + 1, [len(labels) - 1]])
        self._margin = round(_MARGIN_SECONDS / frame_seconds)

    def _between(self, low: int, high: int) -> Indices:
        """With a junction at or beyond each end, by which the path can always pass."""
        low, high = max(low, 0), min(high, self._size - 1)
        outer = np.searchsorted(self._junctions, low, "right") - 1, np.searchsorted(self._junctions, high)
        return np.append(np.arange(low, high + 1), self._junctions[list(outer)])

    def __call__(self, first: int, end: int) -> Indices:
        before, after = np.searchsorted(self._frames, (first - self._margin, end + self._margin)).tolist()
        near = self._states[max(before - 1, 0) : after + 1].tolist()
        if near[-1] - near[0] <= _WIDEST_STATES:
            return np.unique(self._between(near[0] - _MARGIN_STATES, near[-1] + _MARGIN_STATES))
        even = round(float(np.interp((first + end) / 2, self._frames, self._states)))  # where an even pace would be
        parts = [self._between(state - 2 * _MARGIN_STATES, state + 2 * _MARGIN_STATES) for state in (*near, even)]
        return np.unique(np.concatenate(parts))
