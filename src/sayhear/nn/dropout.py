"""Dropout that is cheap on a CPU."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

Rate = Annotated[float, Field(ge=0, lt=1)]

_LEVELS = 2**16
# For what holds for a whole batch, such as dropped layers, and so for all the processes that share one.
BATCH_DRAWS = torch.Generator()


def dropout(x: Tensor, rate: float, training: bool) -> Tensor:
    """`F.dropout`, following torch's seed.

    On a CPU torch draws one random number per element, which costs a third of a matrix multiply. Here one
    64-bit draw serves four elements, so the rate is rounded to a multiple of 1/65536.
    """
    dropped = min(round(rate * _LEVELS), _LEVELS - 1)
    if not training or dropped == 0:
        return x
    if x.device.type != "cpu" or torch.compiler.is_compiling():
        return F.dropout(x, rate)
    draws = np.random.SFC64(int(torch.randint(2**62, ()))).random_raw((x.numel() + 3) // 4)
    levels = torch.from_numpy(draws.view(np.int16))[: x.numel()].view(x.shape)
    keep = levels.float().ge_(dropped - _LEVELS // 2).mul_(_LEVELS / (_LEVELS - dropped))
    return x * keep.to(x.dtype)


class Scheduled:
    """A module whose dropout a schedule can set."""

    rate: float
    per_frame: bool


class Dropout(nn.Module, Scheduled):
    """On (..., channels). `per_frame` drops all of a frame's channels together."""

    def __init__(self, rate: float) -> None:
        super().__init__()
        self.rate, self.per_frame = rate, False

    if TYPE_CHECKING:

        def __call__(self, x: Tensor) -> Tensor: ...

    def forward(self, x: Tensor) -> Tensor:
        if self.per_frame and self.training:
            return x * dropout(torch.ones_like(x[..., :1]), self.rate, True)
        return dropout(x, self.rate, self.training)
