"""The arithmetic that this machine can do, and that which a piece of work asks of it."""

import math
import time
from contextlib import nullcontext

import torch
import torch.nn.functional as F
from torch.utils.flop_counter import FlopCounterMode

_SIZE, _TRIES = 2048, 12


def matrix_peak(device: str) -> float:
    """FLOP/s of the best float32 matrix product, as such or as a 1x1 convolution, which another library computes."""
    size = _SIZE * (4 if device == "cuda" else 1)
    left, right = torch.randn(2, size, size, device=device)
    image = left.view(1, 1, size, size).permute(0, 3, 1, 2)
    best = math.inf
    for multiply in (lambda: left @ right, lambda: F.conv2d(image, right[:, :, None, None])) * _TRIES:
        started = time.perf_counter()
        float(multiply().flatten(1)[0, 0])  # which waits for a GPU
        best = min(best, time.perf_counter() - started)
    return 2 * size**3 / best


def _product_in_place(_, left, right, *rest, **named) -> int:
    return 2 * math.prod(left) * right[-1]


def _convolution_backward(gradient, _, weight, *rest, **named) -> int:
    """torch's own formula leaves the groups out."""
    return 2 * math.prod(gradient) * math.prod(weight[1:]) * sum(rest[-1][:2])


def _attention(query, key, *rest, **named) -> int:
    return 4 * math.prod(query) * key[-2]


class _NoModules(nullcontext):
    """In place of torch's tally for each module, whose hooks fail under `autograd.grad`."""

    parents = ("Global",)


def flop_counter() -> FlopCounterMode:
    """Counts products and convolutions, with those on padding."""
    aten = torch.ops.aten
    formulas = {
        aten.addmm_: _product_in_place,
        aten.convolution_backward: _convolution_backward,
        aten._scaled_dot_product_flash_attention_for_cpu: _attention,
        aten._scaled_dot_product_flash_attention_for_cpu_backward: lambda _, *rest, **named: 2 * _attention(*rest),
    }
    counter = FlopCounterMode(display=False, custom_mapping=formulas)
    counter.mod_tracker = _NoModules()
    return counter
