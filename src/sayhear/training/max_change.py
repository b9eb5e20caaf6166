"""Limits on how far one update moves each layer and the whole model, whatever the optimizer."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from sayhear.training.config import TrainerConfig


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

    @torch.no_grad()
    def step(self, optimizer: torch.optim.Optimizer, stride: float) -> bool:
        """Take `stride` times the optimizer's step, once that is within the limits. False if it is not finite."""
        before = [weight.clone() for weight in self._weights]
        self._original = self._original or before
        optimizer.step()
        changes = torch._foreach_sub(self._weights, before)
        norms = iter(torch.stack(torch._foreach_norm(changes)).tolist())
        lengths = [math.hypot(*(next(norms) for _ in weights)) for weights, _ in self._layers]
        if not all(map(math.isfinite, lengths)):
            return False
        allowed = [min(length, limit) for length, (_, limit) in zip(lengths, self._layers, strict=True)]
        overall = stride * min(1.0, self._whole / (math.hypot(*allowed) or 1.0))
        moves = zip(before, changes, strict=True)
        for (weights, _), length, own in zip(self._layers, lengths, allowed, strict=True):
            for weight, (old, change) in zip(weights, moves, strict=False):
                if length and (factor := overall * own / length) != 1:
                    torch.add(old, change, alpha=factor, out=weight)
        return True

    @torch.no_grad()
    def undo(self) -> None:
        if self._original:
            torch._foreach_copy_(self._weights, self._original)
