"""Convolutions over time on (batch, time, channels), each routed to the kernel that is quickest for it."""

from __future__ import annotations

from typing import Annotated, Any

import torch
import torch.nn.functional as F
from pydantic import AfterValidator, Field
from torch import Tensor, nn

from sayhear.nn.device import cpu_capabilities, in_float32_on_cpu
from sayhear.nn.image_conv import image_conv
from sayhear.nn.winograd import KERNELS, winograd

_LARGE_WEIGHT = 2**16  # values
_MANY_FRAMES = 300  # from here on, transforming a kernel pays


def _odd(kernel: int) -> int:
    if kernel % 2 == 0:
        raise ValueError(f"must be odd; use {kernel + 1}")
    return kernel


KernelSize = Annotated[int, Field(gt=0, le=4095), AfterValidator(_odd)]


def plain_conv(
    x: Tensor, weight: Tensor, padding: tuple[int, int], stride: int = 1, dilation: int = 1, groups: int = 1
) -> Tensor:
    """Stock `conv1d`: the reference for every kernel below."""
    x = F.pad(x.transpose(1, 2), padding)
    return F.conv1d(x, weight, None, stride, 0, dilation, groups).transpose(1, 2)


def along_width(
    x: Tensor,
    weight: Tensor,
    padding: int,
    stride: int = 1,
    groups: int = 1,
    bias: Tensor | None = None,
    dilation: int = 1,
) -> Tensor:
    """(batch, time, channels) already is a channels-last image one row high, so nothing is copied."""
    image = x.unsqueeze(1).permute(0, 3, 1, 2)
    y = image_conv(image, weight.unsqueeze(2), bias, (1, stride), (0, padding), (1, dilation), groups)
    return y.permute(0, 2, 3, 1).squeeze(1)


def _suits_onednn(weight: Tensor) -> bool:
    return weight.numel() >= _LARGE_WEIGHT and _convolving_is_quicker()


def _convolving_is_quicker() -> bool:
    """MKL, which multiplies matrices, leaves AVX-512 unused on AMD's CPUs. oneDNN, which convolves, uses it."""
    return "AMD" in str(cpu_capabilities().get("cpu_name")) and bool(cpu_capabilities().get("avx512_f"))


def pointwise(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear` on (batch, time, channels)."""
    if in_float32_on_cpu(x) and _suits_onednn(weight):
        return along_width(x.contiguous(), weight[:, :, None], 0, bias=bias)
    return F.linear(x, weight, bias)


class Pointwise(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return pointwise(input, self.weight, self.bias)


class _ByTaps(torch.autograd.Function):
    """A convolution as one matrix product for each tap, over all clips laid end to end with zeros between them.

    oneDNN builds a new kernel for every new batch shape, which for a narrow layer takes as long as using it.
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, dilation: int) -> Tensor:
        reach = dilation * (weight.shape[2] - 1)
        rows, taps = F.pad(x, (0, 0, reach // 2, reach - reach // 2)).flatten(0, 1), weight.mT.contiguous()
        y, count = x.new_empty(len(rows), len(weight)), len(rows) - reach
        y[:count] = bias
        for tap in range(weight.shape[2]):
            y[:count].addmm_(rows[tap * dilation :][:count], taps[:, tap].T)
        ctx.save_for_backward(rows, taps)
        ctx.dilation, ctx.reach = dilation, reach
        return y.view(len(x), -1, len(weight))[:, : x.shape[1]]

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, Tensor, None]:
        (rows, taps), (batch, frames, _) = ctx.saved_tensors, grad.shape
        count = len(rows) - ctx.reach
        grad = F.pad(grad, (0, 0, 0, ctx.reach)).flatten(0, 1)[:count]
        grad_rows, grad_taps = torch.zeros_like(rows), []
        for tap in range(taps.shape[1]):
            grad_rows[tap * ctx.dilation :][:count].addmm_(grad, taps[:, tap])
            grad_taps.append(grad.T @ rows[tap * ctx.dilation :][:count])
        grad_x = grad_rows.view(batch, frames + ctx.reach, -1)[:, ctx.reach // 2 :][:, :frames]
        return grad_x, torch.stack(grad_taps, 2), grad.sum(0), None


def same_length(x: Tensor, weight: Tensor, bias: Tensor, dilation: int = 1, groups: int = 1) -> Tensor:
    """A convolution with a bias that keeps the length. An even kernel looks further ahead than back."""
    reach = dilation * (weight.shape[2] - 1)
    if not reach and groups == 1:
        return pointwise(x, weight.squeeze(2), bias)
    if groups == 1 and in_float32_on_cpu(x) and not _suits_onednn(weight):
        # Only in training, so that a clip's result never depends on which kernel its batch's size chose.
        large = weight.numel() >= _LARGE_WEIGHT and len(x) * x.shape[1] >= _MANY_FRAMES
        if large and dilation == 1 and weight.shape[2] in KERNELS and weight.requires_grad and torch.is_grad_enabled():
            return winograd(x, weight, bias)
        y: Tensor = _ByTaps.apply(x, weight, bias, dilation)  # type: ignore[no-untyped-call]
        return y
    x = F.pad(x, (0, 0, 0, 1)) if reach % 2 else x.contiguous()
    return along_width(x, weight, reach // 2, 1, groups, bias, dilation)


class _Depthwise(torch.autograd.Function):
    """Depthwise convolution with an odd kernel that keeps the length.

    oneDNN has vectorised code for long depthwise kernels, but each direction only in one layout. The output
    is quick with time along an image's width, and so is the input's gradient, which is the same convolution
    with the kernel reversed. The weight's gradient is quick only with time along the height.
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight)
        return along_width(x, weight, weight.shape[2] // 2, groups=len(weight))

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, Tensor | None]:
        x, weight = ctx.saved_tensors
        channels, _, kernel = weight.shape
        grad = grad.contiguous()
        grad_x = grad_weight = None
        if ctx.needs_input_grad[0]:
            grad_x = along_width(grad, weight.flip(2), kernel // 2, groups=channels)
        if ctx.needs_input_grad[1]:
            if (missing := kernel - x.shape[1]) > 0:  # and only for clips as long as the kernel; zeros add nothing
                x, grad = (F.pad(t, (0, 0, 0, missing)) for t in (x, grad))
            x_column, grad_column = (t.unsqueeze(2).permute(0, 3, 1, 2) for t in (x, grad))
            grad_weight = torch.ops.aten.convolution_backward(
                grad_column, x_column, weight.unsqueeze(3), None, (1, 1), (kernel // 2, 0), (1, 1),
                False, (0, 0), channels, (False, True, False),
            )[1].reshape(weight.shape)  # fmt: skip
        return grad_x, grad_weight


def _depthwise(x: Tensor, weight: Tensor, padding: tuple[int, int], stride: int, dilation: int) -> Tensor:
    """Reduce any depthwise convolution to the one case that `_Depthwise` serves."""
    batch, frames, channels = x.shape
    # Uneven padding is a shift in time, and dilation is the same kernel on interleaved sequences.
    shift = (padding[0] - padding[1]) // 2
    late, early = max(shift, 0), max(-shift, 0)
    fill = -(frames + abs(shift)) % dilation
    if shift or fill:
        x = F.pad(x, (0, 0, late, early + fill))
    if dilation > 1:
        weight = weight.repeat(dilation, 1, 1)
    y: Tensor = _Depthwise.apply(x.contiguous().view(batch, -1, dilation * channels), weight)  # type: ignore[no-untyped-call]
    y = y.reshape(batch, -1, channels)
    return y[:, early : early + frames : stride] if shift or fill or stride > 1 else y


def conv(
    x: Tensor, weight: Tensor, padding: tuple[int, int], stride: int = 1, dilation: int = 1, groups: int = 1
) -> Tensor:
    """`plain_conv` for an odd kernel whose `padding` (before, after) adds up to its reach."""
    if weight.shape[2] == 1 and groups == 1:
        return pointwise(x if stride == 1 else x[:, ::stride], weight.squeeze(2))
    if x.device.type == "cpu":
        if groups == len(weight) == x.shape[2]:
            with torch.autocast("cpu", enabled=False):  # it has too little arithmetic to gain from half precision
                return _depthwise(x.to(weight.dtype), weight, padding, stride, dilation)
        if dilation == 1 and padding[0] == padding[1]:
            return along_width(x.contiguous(), weight, padding[0], stride, groups)
    return plain_conv(x, weight, padding, stride, dilation, groups)


class TimeConv(nn.Module):
    """A convolution without bias that gives ceil(time / stride) frames. Its input's padding must be zero."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        kernel: int = 1,
        *,
        stride: int = 1,
        dilation: int = 1,
        groups: int = 1,
        look_ahead: int | None = None,
        shared_kernels: int | None = None,
    ) -> None:
        """`look_ahead` counts the taps after the present one (default: half). With `shared_kernels`, a
        depthwise convolution has only that many kernels, and channel c takes kernel c % shared_kernels."""
        super().__init__()
        after = kernel // 2 if look_ahead is None else look_ahead
        self.padding = (dilation * (kernel - 1 - after), dilation * after)
        self.stride, self.dilation, self.groups = stride, dilation, groups
        self.copies = outputs // (shared_kernels or outputs)
        self.weight = nn.Parameter(torch.empty(outputs // self.copies, inputs // groups, kernel))
        nn.init.kaiming_uniform_(self.weight, a=5**0.5)

    def forward(self, x: Tensor) -> Tensor:
        weight = self.weight if self.copies == 1 else self.weight.repeat(self.copies, 1, 1)
        return conv(x, weight, self.padding, self.stride, self.dilation, self.groups)
