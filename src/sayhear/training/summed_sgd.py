"""SGD as Kaldi has it."""

from __future__ import annotations

from collections.abc import Iterable

import torch
from torch import Tensor


class SummedSGD(torch.optim.Optimizer):
    """Its rate is for the sum of a batch's losses, not their mean, and momentum does not lengthen its steps."""

    def __init__(self, weights: Iterable[Tensor], *, lr: float, momentum: float = 0.0) -> None:
        super().__init__(weights, {"lr": lr, "momentum": momentum})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for weight in group["params"]:
                if (direction := weight.grad) is None:
                    continue
                if momentum := group["momentum"]:
                    if "momentum" not in (state := self.state[weight]):
                        state["momentum"] = torch.zeros_like(weight)
                    direction = state["momentum"].lerp_(direction, 1 - momentum)
                weight.sub_(direction, alpha=group["lr"])
