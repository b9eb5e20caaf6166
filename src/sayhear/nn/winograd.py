"""Convolutions with three or five taps in under half the multiplications (Winograd, 1980; Lavin and Gray, 2016).

Time is cut into tiles. A tile's inputs and the kernel are each mapped to eight points, where convolving is one matrix
product for each point, and the results are mapped back. Five taps then give four frames for 8 products in place of 20.
"""

from __future__ import annotations

import functools
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

KERNELS = (3, 5)
_POINTS = (0, 1, -1, 2, -2, 0.5, -0.5)  # and infinity. Small ones keep the rounding near that of a plain sum
_SIZE = len(_POINTS) + 1


@functools.cache
def _maps(kernel: int, dtype: torch.dtype) -> tuple[Tensor, Tensor, Tensor]:
    """To the points from a tile's inputs, from the taps, and from the gradient of its outputs."""

    def values(terms: int) -> Tensor:
        """Of a polynomial with so many terms, at each point."""
        finite = torch.vander(torch.tensor(_POINTS, dtype=torch.float64), terms, increasing=True)
        return torch.cat([finite, torch.eye(terms, dtype=torch.float64)[-1:]])

    inputs, taps, outputs = values(_SIZE).inverse().T.contiguous(), values(kernel), values(_SIZE + 1 - kernel)
    return inputs.to(dtype), taps.to(dtype), outputs.to(dtype)


def _each(matrix: Tensor, tiles: Tensor, out: Tensor | None = None) -> Tensor:
    return torch.bmm(matrix.expand(len(tiles), -1, -1), tiles, out=out)


def _at_points(rows: Tensor, inputs: Tensor, step: int) -> Tensor:
    """(points, tiles, channels), of all tiles but the last, which is spare."""
    return _each(inputs, rows.unfold(0, _SIZE, step).mT).transpose(0, 1)


def _products(left: Tensor, right: Tensor) -> Tensor:
    """(tiles, points, channels): a product for each point, with a tile's results kept together."""
    result = left.new_empty(left.shape[1], _SIZE, right.shape[2])
    for point in range(_SIZE):
        torch.mm(left[point], right[point], out=result[:, point])
    return result


class _Winograd(torch.autograd.Function):
    """All clips lie end to end, each in whole tiles of its own and a spare one."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        (batch, frames, width), kernel = x.shape, weight.shape[2]
        (inputs, taps, outputs), step = _maps(kernel, x.dtype), _SIZE + 1 - kernel
        rows = F.pad(x, (0, 0, kernel // 2, -frames % step + step - kernel // 2)).reshape(-1, width)
        kernels = (taps @ weight.reshape(-1, kernel).T).view(_SIZE, len(weight), width)
        products = _products(_at_points(rows, inputs, step), kernels.mT)
        products[:, _POINTS.index(1)] += bias  # which every output takes once
        y = x.new_empty(len(rows) // step, step, len(weight))
        _each(outputs.T, products, out=y[:-1])
        ctx.save_for_backward(rows, kernels)
        ctx.kernel = kernel
        return y.view(batch, -1, len(weight))[:, :frames]

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        (rows, kernels), (batch, frames, width), kernel = ctx.saved_tensors, grad.shape, ctx.kernel
        (inputs, taps, outputs), step = _maps(kernel, rows.dtype), _SIZE + 1 - kernel
        tiles = F.pad(grad, (0, 0, 0, len(rows) // batch - frames)).reshape(-1, step, width)[:-1]
        at_points = _each(outputs, tiles).transpose(0, 1)
        grad_kernels = at_points.mT @ _at_points(rows, inputs, step)
        grad_weight = (grad_kernels.flatten(1).T @ taps).view(width, -1, kernel)

        windows = _each(inputs.T, _products(at_points, kernels))
        grad_rows = F.pad(windows[:, :step], (0, 0, 0, 0, 0, 1))
        grad_rows[1:, : kernel - 1] += windows[:, step:]
        grad_x = grad_rows.view(batch, -1, rows.shape[1])[:, kernel // 2 :][:, :frames]
        return grad_x, grad_weight, at_points[_POINTS.index(1)].sum(0)


def winograd(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """A convolution over (batch, time, channels) that keeps the length. Its kernel is one of `KERNELS`."""
    y: Tensor = _Winograd.apply(x, weight, bias)  # type: ignore[no-untyped-call]
    return y
