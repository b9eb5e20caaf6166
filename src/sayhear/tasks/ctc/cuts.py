"""Where frames may be cut: between two windows, and into stretches to decode."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Iterable, Iterator

import numpy as np
import numpy.typing as npt

from sayhear.decode.ctc import Tokens, greedy_tokens
from sayhear.tasks.ctc.streaming.track import LogProbs
from sayhear.text.tokenizers import Tokenizer

STRETCH_SECONDS = 30.0
_NEIGHBOURS = 2  # the tokens on each side of a seam that are compared


def _runs(values: npt.NDArray[np.intp], first: int, end: int) -> list[tuple[int, int]]:
    """The middle and the length of each run of equal values from `first` up to `end`."""
    edges = [first, *(first + 1 + np.flatnonzero(np.diff(values[first:end]))).tolist(), end]
    return [((start + stop) // 2, stop - start) for start, stop in itertools.pairwise(edges)]


def _around(tokens: Tokens, frame: int) -> list[int]:
    """The tokens that begin last up to `frame` and first after it, with -1 where there are none."""
    begun, none = bisect.bisect_right(tokens.starts, frame), [-1] * _NEIGHBOURS
    return [*none, *tokens.ids, *none][begun : begun + 2 * _NEIGHBOURS]


def seam(earlier: LogProbs, later: LogProbs, blank: int, margin: int) -> int:
    """The frame from which to take the `later` of two hearings of the same frames.

    They may emit a token at different times, and a seam between those would lose or double it, even where both are
    blank. So first they must agree on the frame and on the tokens around it; of such places, the longest pause wins.
    """
    best, other = earlier.argmax(axis=1), later.argmax(axis=1)
    tokens = greedy_tokens(earlier, blank), greedy_tokens(later, blank)
    margin = min(margin, (len(best) - 1) // 2)

    def merit(run: tuple[int, int]) -> tuple[bool, int, bool, int]:
        frame, length = run
        alike = sum(a == b for a, b in zip(*(_around(own, frame) for own in tokens), strict=True))
        return best[frame] == other[frame], alike, best[frame] == blank, length

    return max(_runs(best * earlier.shape[1] + other, margin, len(best) - margin), key=merit)[0]


def _pause(log_probs: LogProbs, tokenizer: Tokenizer) -> int:
    """The middle of the second half's longest silence, which is one between words if there is any."""
    best, blank = log_probs.argmax(axis=1), len(tokenizer.symbols)
    tokens, in_word = greedy_tokens(log_probs, blank), np.zeros(len(best), bool)
    for _, first, last in tokenizer.words(tokens.ids):
        in_word[tokens.starts[first] : tokens.ends[last]] = True
    runs = _runs(best, len(best) // 2, len(best))
    if len(runs) > 2:
        runs.pop()  # it may lie in a word whose rest is yet to come
    return max(runs, key=lambda run: (not in_word[run[0]], best[run[0]] == blank, run[1]))[0]


def stretches(frames: Iterable[LogProbs], tokenizer: Tokenizer, frame_seconds: float) -> Iterator[LogProbs]:
    """The same frames, in stretches of at most `STRETCH_SECONDS` that end in a pause."""
    longest, held, count = max(round(STRETCH_SECONDS / frame_seconds), 2), list[LogProbs](), 0
    for piece in frames:
        held.append(piece)
        count += len(piece)
        while count > longest:
            joined = np.concatenate(held)
            cut = _pause(joined[:longest], tokenizer)
            yield joined[:cut]
            held, count = [joined[cut:]], count - cut
    if count:
        yield np.concatenate(held)
