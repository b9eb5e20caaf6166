"""Putting back a stretch of speech that a search left out.

A language model charges for every word and nothing for silence. Where it knows few of the words and the recogniser is
unsure, the best score can go to a text that skips whole sentences.
"""

from __future__ import annotations

import sys
from bisect import bisect_left
from collections.abc import Sequence

from sayhear.decode.greedy import Tokens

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
