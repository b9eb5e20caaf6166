"""SGD as Kaldi has it."""

from __future__ import annotations

import inspect
from collections.abc import Iterable

import torch
from torch import Tensor


class SummedSGD(torch.optim.Optimizer):
    """Its rate is for the sum of a batch's losses, not their mean, and momentum does not lengthen its steps."""

    def __init__(self, weights: Iterable[Tensor], *, lr: float, momentum: float = 0.0) -> None:
        super().__init__(weights, {"lr": lr, "momentum": momentum})

    @property
    def lr(self) -> float:
        return float(self.param_groups[0]["lr"])

    @torch.no_grad()
    def direction(self, weight: Tensor) -> Tensor | None:
        """What the next step takes from `weight`, times the rate. To be asked once for each step."""
        if weight.grad is None or not (momentum := self.param_groups[0]["momentum"]):
            return weight.grad
        if "momentum" not in (state := self.state[weight]):
            state["momentum"] = torch.zeros_like(weight)
        average: Tensor = state["momentum"]
        return average.lerp_(weight.grad, 1 - momentum)

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for weight in self.param_groups[0]["params"]:
            if (direction := self.direction(weight)) is not None:
                weight.sub_(direction, alpha=self.lr)


# torch wraps these to hide them from its compiler, which it imports for that, taking two seconds in each process.
for _name in ("add_param_group", "zero_grad", "state_dict", "load_state_dict"):
    setattr(SummedSGD, _name, inspect.unwrap(getattr(torch.optim.Optimizer, _name)))
