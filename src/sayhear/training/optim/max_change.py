"""Limits on how far one update moves each layer and the whole model, whatever the optimizer."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from sayhear.training.config import TrainerConfig
from sayhear.training.optim.summed_sgd import SummedSGD

_LONGEST = 2.0**64  # from here on, a step's square is infinite in float32


class ChangeLimit:
    """It serves one update, and can take that back."""

    def __init__(self, layers: list[tuple[list[Tensor], float]], whole: float) -> None:
        self._layers, self._whole = layers, whole
        self._weights = [weight for weights, _ in layers for weight in weights]
        self._original: list[Tensor] = []

    @classmethod
    def of(
        cls, layers: list[tuple[list[Tensor], float | None]], config: TrainerConfig, fresh: bool, needed: bool
    ) -> ChangeLimit | None:
        """None if nothing is limited, unless one is `needed` anyway."""
        if not (needed or config.max_change or config.max_layer_change or any(own for _, own in layers)):
            return None
        limits = [(weights, min(own or math.inf, config.max_layer_change or math.inf)) for weights, own in layers]
        whole = (config.max_change or math.inf) / (math.sqrt(2) if fresh else 1)
        return cls([(weights, limit) for weights, limit in limits if weights], whole)

    def _factors(self, changes: list[Tensor], size: float) -> list[float] | None:
        """For each weight, what brings `size` times its change within the limits. None if one is not finite."""
        norms = iter(torch.stack(torch._foreach_norm(changes)).tolist())
        lengths = [size * math.hypot(*(next(norms) for _ in weights)) for weights, _ in self._layers]
        if not all(length < _LONGEST for length in lengths):
            return None
        allowed = [min(length, limit) for length, (_, limit) in zip(lengths, self._layers, strict=True)]
        overall = min(1.0, self._whole / (math.hypot(*allowed) or 1.0))
        layers = zip(self._layers, lengths, allowed, strict=True)
        return [overall * own / length if length else 1.0 for (weights, _), length, own in layers for _ in weights]

    @torch.no_grad()
    def step(self, optimizer: torch.optim.Optimizer, stride: float) -> bool:
        """Take `stride` times the optimizer's step, once that is within the limits. False if it is not finite."""
        weights = self._weights
        if isinstance(optimizer, SummedSGD) and stride == 1:  # it tells its step beforehand, which spares a copy
            told = [weight.new_zeros(()) if (own := optimizer.direction(weight)) is None else own for weight in weights]
            factors = self._factors(told, optimizer.lr)
            for weight, direction, factor in zip(weights, told, factors, strict=True) if factors else ():
                weight.sub_(direction, alpha=optimizer.lr * factor)
            return factors is not None
        before = [weight.clone() for weight in weights]
        self._original = self._original or before
        optimizer.step()
        factors = self._factors(changes := list(torch._foreach_sub(weights, before)), 1.0)
        for weight, old, change, factor in zip(weights, before, changes, factors, strict=True) if factors else ():
            if stride * factor != 1:
                torch.add(old, change, alpha=stride * factor, out=weight)
        return factors is not None

    @torch.no_grad()
    def undo(self) -> None:
        if self._original:
            torch._foreach_copy_(self._weights, self._original)
