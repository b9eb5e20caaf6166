"""The frames of each written word, and how well a run of words agrees with what was heard."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np
import numpy.typing as npt

from sayhear.base.results import Word
from sayhear.decode.forced import NAT, WORST, AnchoredBand, anchors, best_path, labels_of
from sayhear.tasks.ctc.align.hearing import Ear, Heard, length_of
from sayhear.tasks.ctc.align.script import Script
from sayhear.text.spelling import split_words

_ANCHOR_LETTERS = 10
_LONGEST_WORDS, _PIECE_WORDS = 100, 20  # a longer passage is searched in pieces, of which any may be missing
_WINDOW_LETTERS = 16
_HAIR = 1e-9  # parts one token's end from the next one's start


class Placing:
    """A text on a recording's frames. Words are counted through all passages, and a run of them is a `range`."""

    def __init__(self, ear: Ear, heard: Heard, passages: Sequence[Sequence[str]]) -> None:
        script = Script(ear, heard)
        self.heard, self.words = heard, [word for passage in passages for word in passage]
        self.spellings = [script[word] for word in self.words]
        self._firsts = np.cumsum([0, *(len(spelling.sounds) for spelling in self.spellings)])  # each word's first token
        lines = []
        for passage in passages:
            size = _PIECE_WORDS if len(passage) > _LONGEST_WORDS else _LONGEST_WORDS
            lines += [[script[word].sounds for word in passage[n : n + size]] for n in range(0, len(passage), size)]
        labels = labels_of(lines)
        sounds = labels[1::2]
        self._lengths = ear.lengths[sounds]
        length = max(round(_ANCHOR_LETTERS * len(sounds) / max(self._lengths.sum(), 1)), 3)
        said, written = anchors(heard.sounds, sounds, length)
        band = AnchoredBand(labels, heard.starts[said], written, len(heard.costs), heard.frame_seconds)
        path = best_path(heard.costs, labels, band)

        # Each token's frames. One that was passed over has none, and lies where the path did so.
        states = np.arange(1, len(labels), 2)
        self._starts, self._ends = np.searchsorted(path, states), np.searchsorted(path, states, "right")
        frames = np.flatnonzero(path % 2)
        surprises = heard.costs.of_classes(labels[path]) / NAT - heard.costs.best
        self._surprises = np.full(len(sounds), np.inf)  # in nats, at each token's best frame
        np.minimum.at(self._surprises, path[frames] // 2, surprises[frames])
        taken = np.cumsum(np.append(0, path % 2))
        self._unexplained = taken[heard.ends] == taken[heard.starts]  # of each heard token

    def _tokens(self, words: range) -> slice:
        return slice(self._firsts[words.start], self._firsts[words.stop])

    def frames(self, word: int) -> tuple[int, int] | None:
        """None for a word that has no sounds, or was not found."""
        first, end = self._firsts[word : word + 2]
        found = first < end and self._starts[first] < self._ends[first]
        return (int(self._starts[first]), int(self._ends[end - 1])) if found else None

    def found(self, words: range) -> list[tuple[int, int, int]]:
        """Each word that has frames, with its first and its end."""
        return [(word, *frames) for word in words if (frames := self.frames(word))]

    def confidence(self, word: int) -> float:
        surprises = self._surprises[self._tokens(range(word, word + 1))]
        return round(float(np.exp(-surprises.max())), 4) if len(surprises) else 0.0

    def _agreements(self, words: range) -> npt.NDArray[np.float64]:
        return np.asarray(np.clip(1 - self._surprises[self._tokens(words)] * NAT / WORST, 0, 1), np.float64)

    def agreement(self, words: range) -> float | None:
        """From 0 to 1: how likely the model found their letters, on average. None if it spells none of them."""
        agreements = self._agreements(words)
        return float(agreements.mean()) if len(agreements) else None

    def heard_between(self, start: int, end: int) -> range:
        """The heard tokens that lie wholly between two frames."""
        first = int(np.searchsorted(self.heard.starts, start))
        return range(first, max(int(np.searchsorted(self.heard.ends, end, "right")), first))

    def _holes(self, words: range, start: int, end: int) -> list[tuple[range, range]]:
        """Each run of words without frames, with the heard tokens in its place."""
        found = [(words.start - 1, start, start), *self.found(words), (words.stop, end, end)]
        return [
            (range(word + 1, later), self.heard_between(stop, begin))
            for (word, _, stop), (later, begin, _) in itertools.pairwise(found)
            if later > word + 1
        ]

    def can_judge(self, words: range) -> bool:
        """Whether the model spells at least half of their letters."""
        own = self.spellings[words.start : words.stop]
        return 0 < sum(each.length for each in own if each.sounds) >= sum(each.length for each in own if each.unspelt)

    def score(self, words: range, start: int, end: int) -> float:
        """From 0 to 1: how well these words and frames agree, where they agree least.

        A written letter counts by how likely the model found it, and a heard one that is not written counts
        as 0. The worst few words decide, so that a fault weighs the same in a long sentence as in a short one.
        """
        heard, tokens, span = self.heard, self._tokens(words), self.heard_between(start, end)
        extra = heard.lengths[span.start : span.stop] * self._unexplained[span.start : span.stop]
        for hole, inside in self._holes(words, start, end):
            own = extra[inside.start - span.start : inside.stop - span.start]
            own[np.cumsum(own) <= sum(self.spellings[word].unspelt for word in hole)] = 0
        order = np.argsort(np.append(self._starts[tokens], heard.starts[span.start : span.stop]), kind="stable")
        agreements = np.append(self._agreements(words), np.zeros(len(extra)))
        letters = np.repeat(agreements[order], np.append(self._lengths[tokens], extra)[order])
        if not (window := min(len(letters), _WINDOW_LETTERS)):
            return 0.0
        return round(float(np.convolve(letters, np.ones(window), "valid").min()) / window, 4)

    def timed(self, words: range, start: int, end: int) -> list[Word]:
        """Words without frames share what was heard in their place, or else last no time."""
        spans: dict[int, tuple[float, float]] = {word: (first, stop) for word, first, stop in self.found(words)}
        for hole, inside in self._holes(words, start, end):
            first = last = spans[hole.start - 1][1] if hole.start > words.start else start
            shares = np.cumsum([0, *(self.spellings[word].unspelt or self.spellings[word].length for word in hole)])
            if inside and shares[-1]:
                first, last = self.heard.starts[inside.start], self.heard.ends[inside.stop - 1]
            edges = first + (last - first) * shares / max(shares[-1], 1)
            spans.update(zip(hole, itertools.pairwise(edges.tolist()), strict=True))
        time = self.heard.time
        return [
            Word(text, time(first), time(stop), self.confidence(word))
            for word in words
            for text, first, stop in self._characters(word, *spans[word])
        ]

    def _characters(self, word: int, start: float, end: float) -> list[tuple[str, float, float]]:
        """A run of unspaced characters as its single ones, each with its frames. Any other word stays whole."""
        parts = split_words(self.words[word])
        if len(parts) < 2:
            return [(self.words[word], start, end)]
        shares = np.cumsum([0, *(max(length_of(part), 1) for part in parts)])
        shares = shares / shares[-1]
        if self.frames(word):  # each token's frames are divided among the characters that it spells
            tokens = self._tokens(range(word, word + 1))
            edges = np.cumsum(np.append(0, self._lengths[tokens])) / self._lengths[tokens].sum()
            frames = np.column_stack([self._starts[tokens], self._ends[tokens]]).ravel()
            places = np.column_stack([edges[:-1] + _HAIR, edges[1:] - _HAIR]).ravel()
        else:
            places, frames = np.array([0, 1]), np.array([start, end])
        starts, ends = np.interp(shares[:-1] + _HAIR, places, frames), np.interp(shares[1:] - _HAIR, places, frames)
        return list(zip(parts, starts.tolist(), ends.tolist(), strict=True))
