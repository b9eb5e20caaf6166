"""The search for a known text: against plain enumeration, and banded against full."""

import functools
import itertools

import numpy as np
import pytest

from sayhear.decode import forced
from sayhear.decode.forced import (
    BETWEEN_LINES,
    UNSAID_IN_LINE,
    UNSAID_IN_WORD,
    AnchoredBand,
    FrameCosts,
    anchors,
    best_path,
    labels_of,
)

CLASSES = 20


def full(labels):
    return lambda first, end: np.arange(len(labels))


def anchored(log_probs, labels):
    best = log_probs.argmax(axis=1)
    starts = np.flatnonzero((np.diff(best, prepend=0) != 0) & (best > 0))
    heard, written = anchors(best[starts], labels[1::2], 8)
    return AnchoredBand(labels, starts[heard], written, len(best), 0.04)


def random_lines(rng, count):
    return [
        [rng.integers(1, CLASSES, rng.integers(2, 7)).tolist() for _ in range(rng.integers(4, 12))]
        for _ in range(count)
    ]


def said(lines, rng, errors=0.05):
    """Frames in which each token has one, followed by a blank, and the frame at which each line begins."""
    classes, starts = [], []
    for line in lines:
        starts.append(len(classes))
        classes += [label for word in line for token in word for label in (token, 0)] + [0] * 6
    classes = np.array(classes)
    wrong = (classes > 0) & (rng.random(len(classes)) < errors)
    log_probs = rng.uniform(-14, -7, (len(classes), CLASSES)).astype(np.float32)
    log_probs[np.arange(len(classes)), classes] = -4
    log_probs[np.arange(len(classes)), np.where(wrong, rng.integers(1, CLASSES, len(classes)), classes)] = 0
    return log_probs, starts


def moves(labels):
    """The cost of going from each state to each other between two frames, spelt out from the rules."""

    def passing(first, last):
        if first == last:
            return 0
        if first > last or labels[first] >= 0 or labels[last] >= 0:
            return np.inf
        ways = [last, *(way for way in range(first, last) if labels[way] == BETWEEN_LINES == labels[last])]
        return min(UNSAID_IN_WORD * (way - first) + UNSAID_IN_LINE * (last - way) for way in ways) // 2

    def stepping(first, last):
        leap = last == first + 2 and labels[last] > 0 and labels[last] != labels[first]
        return 0 if last - first in (0, 1) or leap else np.inf

    states = range(len(labels))
    passes, steps = (np.array([[rule(a, b) for b in states] for a in states], float) for rule in (passing, stepping))
    return (passes[:, :, None] + steps[None]).min(axis=1), passes[:, -1]


@pytest.mark.parametrize("seed", range(30))
def test_no_path_is_cheaper(seed, monkeypatch):
    monkeypatch.setattr(forced, "_BLOCK_FRAMES", 4)
    rng = np.random.default_rng(seed)
    labels = labels_of([[rng.integers(1, 4, rng.integers(1, 3)).tolist() for _ in range(2)] for _ in range(3)])
    costs = FrameCosts.of(rng.uniform(-12, 0, (int(rng.integers(1, 20)), 4)).astype(np.float32))
    table, (move, ending) = costs.table(0, len(costs) + 1)[:, labels], moves(labels)
    cheapest = functools.reduce(
        lambda scores, row: (scores[:, None] + move).min(0) + row, table[1:], move[0] + table[0]
    )
    path = best_path(costs, labels, full(labels))
    path_cost = sum(move[a, b] + table[frame, b] for frame, (a, b) in enumerate(itertools.pairwise([0, *path])))
    assert path_cost + (move[path[-1]] + table[-1] + ending).min() == (cheapest + ending).min()


@pytest.mark.parametrize(
    ("spoken", "written"),
    [
        (range(90), range(90)),
        (range(90), [*range(5, 20), *range(60, 85)]),
        ([*range(3, 10), *range(105, 115)], range(120)),
        ([*range(20), *range(40, 60), *range(80, 99)], [*range(40), *range(60, 99)]),
    ],
)
def test_the_band_finds_the_path_of_the_full_search(spoken, written):
    rng = np.random.default_rng(1)
    lines = random_lines(rng, 120)
    log_probs, _ = said([lines[n] for n in spoken], rng)
    costs, labels = FrameCosts.of(log_probs), labels_of([lines[n] for n in written])
    banded, exact = best_path(costs, labels, anchored(log_probs, labels)), best_path(costs, labels, full(labels))
    # Between two lines, it is all one when the missing ones are passed over.
    assert np.array_equal(*(np.where(labels[path] == BETWEEN_LINES, -1, path) for path in (banded, exact)))


def test_an_hour_that_repeats_itself_is_aligned_in_a_narrow_band():
    rng = np.random.default_rng(2)
    lines = random_lines(rng, 30) * 46
    log_probs, starts = said(lines, rng, errors=0)
    assert len(log_probs) * 0.04 > 3600
    costs, labels = FrameCosts.of(log_probs), labels_of(lines)
    band = anchored(log_probs, labels)
    assert max(len(band(first, first + 256)) for first in range(0, len(costs), 256)) < 3000 < len(labels) / 20
    path = best_path(costs, labels, band)
    assert np.searchsorted(path, np.flatnonzero(labels == BETWEEN_LINES)[:-1] + 1).tolist() == starts


def test_the_band_stays_narrow_where_nothing_matches():
    rng = np.random.default_rng(3)
    labels = labels_of(random_lines(rng, 3000))
    band = anchored(said(random_lines(rng, 100), rng)[0], labels)
    assert max(len(band(first, first + 256)) for first in range(0, 6000, 256)) < 8000 < len(labels) / 20
