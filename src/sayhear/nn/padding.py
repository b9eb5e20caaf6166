"""Which frames of a batch are real."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

# A number of frames or samples: an int, a tensor with one for each clip, or a value in an ONNX graph.
Count = Any


def at_least(count: Count, least: int) -> Count:
    if isinstance(count, Tensor):
        return count.clamp(min=least)
    return max(count, least) if isinstance(count, int) else count.at_least(least)


def frame_mask(lengths: Tensor, frames: int) -> Tensor:
    """(batch, frames, 1): one inside each clip and zero in its padding, ready to multiply by."""
    inside = torch.arange(frames, device=lengths.device) < lengths[:, None]
    return inside[:, :, None].float()


def strided_lengths(lengths: Count, stride: int) -> Count:
    """Lengths after a convolution whose padding makes up for its kernel."""
    return lengths if stride == 1 else (lengths + stride - 1) // stride


def masked_relu_(x: Tensor, mask: Tensor) -> Tensor:
    """`relu(x * mask)`, which may overwrite `x`."""
    if not x.requires_grad or torch.compiler.is_compiling():
        return (x * mask).relu_()
    x.detach().mul_(mask)  # a ReLU passes no gradient where it gives zero, so the mask needs no backward pass
    return x.relu() if x._is_view() else x.relu_()  # changing a view would cost copies in the backward pass
