"""Running out of memory: telling it from other errors, and splitting batches so that it does not happen again."""

from __future__ import annotations

import math
from collections.abc import Sequence

import torch

from sayhear.base import console
from sayhear.training.distributed.messages import TrainingAborted
from sayhear.training.task import B

_SIGNS = ("can't allocate memory", "out of memory", "bad_alloc", "ALLOC_FAILED", "could not create a primitive")


def out_of_memory(error: BaseException) -> bool:
    known = isinstance(error, MemoryError | torch.OutOfMemoryError)
    return known or (isinstance(error, RuntimeError) and any(sign in str(error) for sign in _SIGNS))


def halves_of(batch: B) -> Sequence[B]:
    """Of a batch that has not fitted."""
    if not (halves := batch.halves()):
        raise TrainingAborted(
            f"{batch.names[0]} ({batch.seconds:.1f} s) does not fit the memory even alone; leave such clips out "
            "with max_seconds, or free some memory"
        )
    return halves


class Room:
    """What one process has found out about the batches that fit its device."""

    def __init__(self) -> None:
        self._too_large = math.inf

    def parts(self, batch: B) -> list[B]:
        halves = batch.halves() if batch.size >= self._too_large else []
        return [part for half in halves for part in self.parts(half)] or [batch]

    def overflowed(self, batch: B) -> None:
        """Batches of this size are split from now on."""
        halves_of(batch)
        if self._too_large == math.inf:
            console.warn(
                f"a batch of {batch.seconds:.0f} s does not fit the memory, so such batches are split and their "
                "gradients added up; smaller batches with a higher trainer.accumulate would be quicker"
            )
        self._too_large = min(self._too_large, batch.size)
        if torch.cuda.is_initialized():
            torch.cuda.empty_cache()
