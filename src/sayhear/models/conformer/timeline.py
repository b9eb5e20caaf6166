"""Where a pass through the layers lies in time, and what it has of the frames before it.

A whole clip has nothing before it, and all that follows. One step of a stream has what the step before left, and
nothing of what follows, so a layer that looks ahead answers for older frames than it is given. Frames before a stream's
start and after its end are computed like any others, and masked wherever a layer looks across time. All steps thus have
one shape, whatever their streams' ages, and can be batched.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence

import torch
from torch import Tensor


class Timeline:
    """For whole clips."""

    def __init__(self, lengths: Tensor, start: Tensor | None = None) -> None:
        """Both are (batch,), in encoder frames. `start` is the first frame that this pass is given."""
        self._lengths, self._start = lengths, torch.zeros_like(lengths) if start is None else start
        self.delay = 0  # how far the frames that reach the present layer lag those
        self._known: dict[Hashable, Tensor] = {}
        self.constants = self._known  # what does not depend on the frames

    def real(self, count: int, earlier: int = 0) -> Tensor:
        """(batch, count): which are part of their clip, of the frames from so many before the present layer's first."""
        if (key := ("real", count, earlier + self.delay)) not in self._known:
            self._known[key] = inside(self._start - key[2], count, self._lengths)
        return self._known[key]

    def constant(self, key: Hashable, make: Callable[[], Tensor]) -> Tensor:
        if (found := self.constants.get(key)) is None:
            found = self.constants[key] = make()
        return found


class Step(Timeline):
    """For one step of some streams. `kept` becomes the next step's `caches`; the first step has none."""

    def __init__(
        self, lengths: Tensor, start: Tensor, caches: Sequence[Tensor], constants: dict[Hashable, Tensor]
    ) -> None:
        super().__init__(lengths, start)
        self._caches, self.constants = caches, constants
        self.kept: list[Tensor] = []
        self.growing: list[bool] = []  # which of them hold all frames so far

    def joined(self, x: Tensor, earlier: int | None) -> Tensor:
        """`x` after so many earlier frames, or after all of them."""
        before = self._caches[len(self.kept)] if self._caches else x.new_zeros(len(x), earlier or 0, *x.shape[2:])
        whole = torch.cat([before, x], 1)
        self.kept.append(whole if earlier is None else whole[:, x.shape[1] :])
        self.growing.append(earlier is None)
        return whole

    def delayed(self, x: Tensor, frames: int) -> Tensor:
        """The frames for which a layer answers that looks so far ahead."""
        self.delay += frames
        return self.joined(x, frames)[:, : x.shape[1]] if frames else x


def inside(first: Tensor, count: int, lengths: Tensor) -> Tensor:
    frames = first[:, None] + torch.arange(count, device=first.device)
    return (frames >= 0) & (frames < lengths[:, None])
