"""NovoGrad (Ginsburg et al., 2019): momentum on gradients that are normalised tensor by tensor."""

from __future__ import annotations

from collections.abc import Iterable

import torch
from torch import Tensor


def _stacked(states: list[dict[str, Tensor]], name: str) -> Tensor:
    return torch.stack([state[name] for state in states])


class NovoGrad(torch.optim.Optimizer):
    def __init__(
        self,
        parameters: Iterable[Tensor],
        *,
        lr: float,
        betas: tuple[float, float] = (0.95, 0.98),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        grad_averaging: bool = False,
        amsgrad: bool = False,
        luc: bool = False,
        luc_trust: float = 1e-3,
        luc_eps: float = 1e-8,
    ) -> None:
        """With `luc`, no update is longer than `luc_trust` times its weight."""
        super().__init__(parameters, {"lr": lr})
        self.betas, self.eps, self.weight_decay, self.amsgrad = betas, eps, weight_decay, amsgrad
        self.gain = 1 - betas[0] if grad_averaging else 1.0
        self.luc, self.luc_trust, self.luc_eps = luc, luc_trust, luc_eps

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            if weights := [weight for weight in group["params"] if weight.grad is not None]:
                self._update(weights, group["lr"])

    def _gains(self, gradients: list[Tensor], states: list[dict[str, Tensor]]) -> Tensor:
        """What each gradient is multiplied by: one over the root of its running squared norm."""
        squares, before = torch.stack(torch._foreach_norm(gradients)).square(), _stacked(states, "square")
        squares = torch.where(before == 0, squares, squares.lerp(before, self.betas[1]))
        torch._foreach_copy_([state["square"] for state in states], squares.unbind())
        if self.amsgrad:
            squares = torch.maximum(_stacked(states, "peak"), squares)
            torch._foreach_copy_([state["peak"] for state in states], squares.unbind())
        return self.gain / (squares.sqrt() + self.eps)

    def _update(self, weights: list[Tensor], lr: float) -> None:
        """All tensors go through each operation together, which spares a GPU thousands of launches."""
        states, gradients = [self.state[weight] for weight in weights], [w.grad for w in weights if w.grad is not None]
        for weight, state in zip(weights, states, strict=True):
            if not state:
                state.update(momentum=torch.zeros_like(weight), square=weight.new_zeros(()), peak=weight.new_zeros(()))
        momenta = [state["momentum"] for state in states]
        torch._foreach_mul_(momenta, self.betas[0])
        torch._foreach_addcmul_(momenta, gradients, self._gains(gradients, states).unbind())
        if self.weight_decay:
            torch._foreach_add_(momenta, weights, alpha=self.gain * self.weight_decay)
        if self.luc:
            sizes, lengths = (torch.stack(torch._foreach_norm(tensors)) for tensors in (weights, momenta))
            rates = (self.luc_trust * sizes / (lengths + self.luc_eps)).clamp(max=lr)
            torch._foreach_addcmul_(weights, momenta, rates.unbind(), value=-1)
        else:
            torch._foreach_sub_(weights, momenta, alpha=lr)
