"""Sets of evenly spaced frames. Each is a `range`, so that reading one from another is a slice."""

from __future__ import annotations

import math
from dataclasses import dataclass

import torch.nn.functional as F
from torch import Tensor


def _spacing(frames: range) -> int:
    return frames.step if len(frames) > 1 else 0


def moved(frames: range, by: int) -> range:
    return range(frames.start + by, frames.stop + by, frames.step)


def within(frames: range, start: int, end: int) -> range:
    return frames[len(range(frames.start, start, frames.step)) : len(range(frames.start, end, frames.step))]


def covering(first: range, second: range) -> range:
    """The smallest set that holds both."""
    if not first or not second:
        return first or second
    step = math.gcd(_spacing(first), _spacing(second), first.start - second.start) or 1
    return range(min(first.start, second.start), max(first[-1], second[-1]) + 1, step)


def with_history(frames: range, delay: int, start: int, end: int) -> range:
    """With all between `start` and `end` that a recurrence passes on its way there. A negative delay runs back."""
    step = math.gcd(_spacing(frames), delay)
    if delay < 0:
        return range(frames.start, end, step)
    return range(start + (frames.start - start) % step, frames[-1] + 1, step)


@dataclass(frozen=True)
class Run:
    """A node's (batch, frames, width) values, and the frames of the input that they belong to."""

    values: Tensor
    frames: range

    def at(self, wanted: range) -> Tensor:
        """With zeros before and after the frames that there are."""
        own = self.frames
        if wanted == own:
            return self.values
        if not (known := within(wanted, own.start, own[-1] + 1) if own else own):
            return self.values.new_zeros(len(self.values), len(wanted), self.values.shape[2])
        values = self.values[:, own.index(known[0]) : own.index(known[-1]) + 1 : _spacing(known) // own.step or 1]
        if len(known) == len(wanted):
            return values
        before = wanted.index(known[0])
        return F.pad(values, (0, 0, before, len(wanted) - before - len(known)))
