"""Muon: momentum whose update to each weight matrix is made orthogonal (Jordan et al., 2024)."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

# Odd quintics, each the closest to 1 on the range that the one before leaves. Together they take every
# singular value from 0.02 to 1 into 0.9 to 1.1.
_ROUNDS = ((7.6418, -21.491, 15.4816), (3.1998, -2.3558, 0.4799), (2.2178, -1.5727, 0.3969))


def orthogonalize(matrices: Tensor) -> Tensor:
    """Bring the singular values of (count, rows, columns >= rows) matrices close to one.

    Each Newton-Schulz round multiplies by a polynomial of the Gram matrix. Tracking that small square matrix,
    and touching the wide one only at the start and the end, halves the work for feed-forward layers.
    """
    # The norm below sums fourth powers, which for a faint gradient would underflow and bound nothing.
    matrices = matrices / matrices.abs().amax((1, 2), keepdim=True).clamp(min=1e-30)
    gram = matrices @ matrices.mT
    scale = torch.linalg.matrix_norm(gram, keepdim=True).clamp(min=1e-20)  # bounds the largest eigenvalue
    gram = gram / scale
    total: Tensor | None = None
    for number, (linear, cubic, quintic) in enumerate(_ROUNDS, 1):
        factor = torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic)
        factor.diagonal(dim1=1, dim2=2).add_(linear)
        total = factor * scale.rsqrt() if total is None else factor @ total
        if number < len(_ROUNDS):
            gram = factor @ gram @ factor
    assert total is not None
    return total @ matrices


class Muon(torch.optim.AdamW):
    """Muon for `matrices` and AdamW for the `others`. Updates are scaled so that one rate suits both."""

    def __init__(
        self,
        matrices: Iterable[Tensor],
        others: Iterable[Tensor],
        *,
        lr: float,
        momentum: float = 0.95,
        betas: tuple[float, float] = (0.9, 0.98),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
    ) -> None:
        others = list(others)
        groups: list[dict[str, Any]] = [
            {"params": list(matrices), "momentum": momentum},
            {"params": [p for p in others if p.ndim > 1]},
            {"params": [p for p in others if p.ndim <= 1], "weight_decay": 0.0},
        ]
        super().__init__(groups, lr=lr, betas=betas, eps=eps, weight_decay=weight_decay, fused=True)

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        groups = self.param_groups
        self._update_matrices(groups[0])
        self.param_groups = groups[1:]
        try:
            super().step()
        finally:
            self.param_groups = groups

    def _update_matrices(self, group: dict[str, Any]) -> None:
        by_shape: dict[torch.Size, list[tuple[Tensor, Tensor]]] = defaultdict(list)
        for weight in group["params"]:
            if weight.grad is None:
                continue
            if "momentum" not in (state := self.state[weight]):
                state.update(step=torch.zeros(()), momentum=torch.zeros_like(weight))
            state["momentum"].lerp_(weight.grad, 1 - group["momentum"])
            update = weight.grad.lerp(state["momentum"], group["momentum"]).flatten(1)
            wide = update.T if len(update) > update.shape[1] else update
            by_shape[wide.shape].append((weight, wide))
        for (_, columns), pairs in by_shape.items():
            # An orthogonal matrix's entries have a spread of columns**-0.5, and Adam's updates about 0.2.
            size = group["lr"] * 0.2 * columns**0.5
            for (weight, _), wide in zip(pairs, orthogonalize(torch.stack([w for _, w in pairs])), strict=True):
                update = wide.T if len(weight) > weight[0].numel() else wide
                weight.mul_(1 - group["lr"] * group["weight_decay"]).sub_(update.reshape(weight.shape), alpha=size)
