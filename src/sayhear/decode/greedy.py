"""Greedy CTC decoding: the likeliest class of each frame, repeats merged, blanks dropped."""

from __future__ import annotations

from dataclasses import dataclass, field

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
