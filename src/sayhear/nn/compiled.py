"""`torch.compile` for the layers that a model repeats, which compile once for all of their copies."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import nn

_VARIANTS = 64  # of one kind of layer, as its widths and kernels may differ from block to block


class Compilable(nn.Module):
    """A layer whose forward pass is one graph: it reads no tensor's values, and keeps nothing between calls."""

    compiled = False


def why_not_compiling(device: torch.device) -> str | None:
    try:
        torch.compile(lambda x: x.sin() + 1)(torch.ones(8, device=device))
    except Exception as error:  # each missing tool fails in its own way
        return next(iter(str(error).strip().splitlines()), type(error).__name__)
    return None


def _in_training(layer: Compilable) -> Callable[..., Any]:
    """Validation is too short to repay a second compilation."""
    plain, compiled = layer.forward, torch.compile(layer.forward, dynamic=True)
    return lambda *inputs: (compiled if layer.training and torch.is_grad_enabled() else plain)(*inputs)


def compile_layers(model: nn.Module) -> int:
    """Returns how many there are. The tensors keep their names."""
    layers = [layer for layer in model.modules() if isinstance(layer, Compilable)]
    torch._dynamo.config.recompile_limit = max(torch._dynamo.config.recompile_limit, _VARIANTS)
    for layer in layers:
        layer.forward, layer.compiled = _in_training(layer), True
    return len(layers)
