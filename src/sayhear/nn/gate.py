"""WaveNet's gate: the tanh of the first half of the channels, times the sigmoid of the second."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from sayhear.nn.device import in_float32_on_cpu


class _Gate(torch.autograd.Function):
    """A CPU's tanh takes three times as long as a sigmoid, and only one thread on half of a tensor."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        signal, opening = x.chunk(2, -1)
        signal, opening = signal.mul(2).sigmoid_().mul_(2).sub_(1), opening.sigmoid()
        ctx.save_for_backward(signal, opening)
        return signal * opening

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        (signal, opening), both = ctx.saved_tensors, grad.new_empty(*grad.shape[:-1], 2 * grad.shape[-1])
        first, second = both.chunk(2, -1)
        torch.ops.aten.tanh_backward.grad_input(grad * opening, signal, grad_input=first)
        torch.ops.aten.sigmoid_backward.grad_input(grad * signal, opening, grad_input=second)
        return both


def gated(x: Tensor) -> Tensor:
    if in_float32_on_cpu(x):
        y: Tensor = _Gate.apply(x)  # type: ignore[no-untyped-call]
        return y
    signal, opening = x.chunk(2, -1)
    return signal.tanh() * opening.sigmoid()
