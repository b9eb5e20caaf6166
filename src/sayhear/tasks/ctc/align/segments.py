"""A recording as consecutive segments: the passages of its text, and the speech between them that the text lacks."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from sayhear.tasks.ctc.align.hearing import Heard
from sayhear.tasks.ctc.align.placing import Placing

LONGEST_SECONDS = 20.0
_MARK_SECONDS, _SPACE_SECONDS = 0.3, 0.15  # what a written mark and a heard space count as, beside their pause
_BREAK_SECONDS = 0.6  # a pause that no number has inside it
_SURE = 0.5  # the confidence of a word whose edges are trusted
_ENDING_LETTERS = 3  # that a word may be heard to have beyond those written


@dataclass
class Segment:
    words: range | None  # None: speech that the text lacks
    start: int  # frames
    end: int


def shortened(placing: Placing, words: range) -> Iterator[range]:
    """The words in runs that are short enough to train on, parted at the best pauses."""
    waiting, frame_seconds = [(words, placing.found(words))], placing.heard.frame_seconds
    while waiting:
        words, found = waiting.pop()
        if len(found) < 2 or (found[-1][2] - found[0][1]) * frame_seconds <= LONGEST_SECONDS:
            yield words
            continue
        merits = [
            (start - end) * frame_seconds + _MARK_SECONDS * (not placing.words[later - 1][-1].isalnum())
            for (_, _, end), (later, start, _) in itertools.pairwise(found)
        ]
        margin = len(merits) // 5
        cut = margin + int(np.argmax(merits[margin : len(merits) - margin])) + 1
        waiting += [(range(found[cut][0], words.stop), found[cut:]), (range(words.start, found[cut][0]), found[:cut])]


def _pause(heard: Heard, token: int, start: int, end: int) -> float:
    """The seconds between two frames for which nothing is heard before a token. A word's end counts for a little."""
    if token in (0, len(heard.starts)):
        return _MARK_SECONDS  # the recording's edge, where the length of the silence says nothing
    frames = min(heard.starts[token], end) - max(heard.ends[token - 1], start)
    return float(frames * heard.frame_seconds + _SPACE_SECONDS * np.ptp(heard.word_numbers[token - 1 : token + 1]))


def _claim(placing: Placing, inward: range | None, strays: Sequence[int], pauses: Sequence[float]) -> int:
    """How many of the heard tokens beside a passage are its own.

    `inward` are its words from that edge, `strays` the tokens from that edge, and `pauses[n]` follows n of them.
    """
    if inward is None or not strays:
        return 0
    heard, unspelt, doubtful, barrier = placing.heard, 0, 0, _SPACE_SECONDS
    for word in inward:
        spelling = placing.spellings[word]
        unspelt += spelling.unspelt
        doubtful += spelling.length if spelling.sounds and placing.confidence(word) < _SURE else 0
        if placing.frames(word):
            break
        barrier = np.inf if spelling.length or spelling.unspelt else barrier
    letters = np.cumsum(heard.lengths[strays])
    if unspelt and letters[-1] <= unspelt + doubtful and max(pauses[1:-1], default=0) < _BREAK_SECONDS:
        return len(strays)
    reach = int(np.searchsorted(letters, max(unspelt + doubtful, _ENDING_LETTERS), "right"))
    # A word that was found goes on only up to the next space or pause, and a doubtful one up to a longer pause.
    reach = next((count for count in range(reach) if pauses[count] >= barrier * (1 + bool(doubtful))), reach)
    return max(range(bool(unspelt and reach), reach + 1), key=lambda count: pauses[count])


def _share(placing: Placing, earlier: Segment | None, later: Segment | None) -> Segment | None:
    """Give two neighbours what is theirs of the speech between them, and return the rest."""
    heard = placing.heard
    start, end = earlier.end if earlier else 0, later.start if later else len(heard.costs)
    strays = list(placing.heard_between(start, end))
    pauses = [_pause(heard, n, start, end) for n in range(strays[0], strays[-1] + 2)] if strays else []
    first = _claim(placing, earlier.words[::-1] if earlier and earlier.words else None, strays, pauses)
    stop = len(strays) - _claim(placing, later.words if later else None, strays[::-1], pauses[::-1])
    if stop < first:
        inner = [count for count in range(stop, first + 1) if 0 < count < len(strays)]
        first = stop = max(inner or [stop, first], key=lambda count: pauses[count])
    if earlier and first:
        earlier.end = int(heard.ends[strays[first - 1]])
    if later and stop < len(strays):
        later.start = int(heard.starts[strays[stop]])
    rest = strays[first:stop]
    # A lone letter is more often a breath or a click than a word.
    return (
        Segment(None, int(heard.starts[rest[0]]), int(heard.ends[rest[-1]])) if heard.lengths[rest].sum() > 1 else None
    )


def segments(placing: Placing, passages: Sequence[range]) -> list[Segment]:
    """In order of time, without the passages that were not found."""
    spoken = [Segment(words, found[0][1], found[-1][2]) for words in passages if (found := placing.found(words))]
    pairs = itertools.pairwise([None, *spoken, None])
    return [own for earlier, later in pairs for own in (_share(placing, earlier, later), later) if own]
