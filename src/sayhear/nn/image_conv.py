"""Two-dimensional convolution of channels-last images, with a quicker gradient for its weights."""

from __future__ import annotations

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from sayhear.nn.device import cpu_capabilities, in_float32_on_cpu

Pair = tuple[int, int]

_MANY_CHANNELS = 64  # below this, laying the windows out costs more than it saves
_WINDOW_VALUES_AT_ONCE = 2**21


def _weight_gradient(image: Tensor, grad: Tensor, weight: Tensor, stride: Pair, padding: Pair) -> Tensor:
    outputs, inputs, height, width = weight.shape
    clips = max(_WINDOW_VALUES_AT_ONCE // (grad[0, 0].numel() * weight[0].numel()), 1)
    total = weight.new_zeros(outputs, height * width * inputs)
    for x, own in zip(image.permute(0, 2, 3, 1).split(clips), grad.permute(0, 2, 3, 1).split(clips), strict=True):
        if any(padding):
            x = F.pad(x, (0, 0, padding[1], padding[1], padding[0], padding[0]))
        windows = x.unfold(1, height, stride[0]).unfold(2, width, stride[1]).permute(0, 1, 2, 4, 5, 3)
        total.addmm_(own.reshape(-1, outputs).T, windows.reshape(-1, total.shape[1]))
    return total.view(outputs, height, width, inputs).permute(0, 3, 1, 2)


class _WeightsByProduct(torch.autograd.Function):
    """Without AVX-512, oneDNN takes from twice to ten times as long for the weights' gradient as a matrix product."""

    @staticmethod
    def forward(ctx: Any, image: Tensor, weight: Tensor, bias: Tensor | None, stride: Pair, padding: Pair) -> Tensor:
        ctx.save_for_backward(image, weight)
        ctx.stride, ctx.padding = stride, padding
        return F.conv2d(image, weight, bias, stride, padding)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        image, weight = ctx.saved_tensors
        grad_image = torch.ops.aten.convolution_backward(
            grad, image, weight, None, ctx.stride, ctx.padding, (1, 1), False, (0, 0), 1, (True, False, False)
        )[0] if ctx.needs_input_grad[0] else None  # fmt: skip
        grad_bias = grad.sum((0, 2, 3)) if ctx.needs_input_grad[2] else None
        return grad_image, _weight_gradient(image, grad, weight, ctx.stride, ctx.padding), grad_bias, None, None


def _product_is_quicker() -> bool:
    return bool(cpu_capabilities().get("avx2")) and not cpu_capabilities().get("avx512_f")


def image_conv(
    image: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Pair,
    padding: Pair = (0, 0),
    dilation: Pair = (1, 1),
    groups: int = 1,
) -> Tensor:
    """`F.conv2d`."""
    learns = weight.requires_grad and torch.is_grad_enabled()
    suits = groups == 1 and dilation == (1, 1) and weight.shape[1] >= _MANY_CHANNELS
    if learns and suits and in_float32_on_cpu(image) and _product_is_quicker():
        y: Tensor = _WeightsByProduct.apply(image, weight, bias, stride, padding)  # type: ignore[no-untyped-call]
        return y
    return F.conv2d(image, weight, bias, stride, padding, dilation, groups)
