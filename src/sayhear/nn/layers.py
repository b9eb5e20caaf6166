"""Small layers and helpers that the networks share: padding masks, dropout, batch norm, a gate, and compilation."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeVar

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from sayhear.nn.device import in_float32_on_cpu

if TYPE_CHECKING:
    from sayhear.nn.onnx.graph import Value

# A number of frames or samples: an int, a tensor with one for each clip, or a value in an ONNX graph.
Length = TypeVar("Length", int, Tensor, "Value")


def at_least(count: Length, least: int) -> Length:
    if isinstance(count, Tensor):
        return count.clamp(min=least)
    return max(count, least) if isinstance(count, int) else count.at_least(least)


def frame_mask(lengths: Tensor, frames: int) -> Tensor:
    """(batch, frames, 1): one inside each clip and zero in its padding, ready to multiply by."""
    inside = torch.arange(frames, device=lengths.device) < lengths[:, None]
    return inside[:, :, None].float()


def strided_lengths(lengths: Length, stride: int) -> Length:
    """Lengths after a convolution whose padding makes up for its kernel."""
    return lengths if stride == 1 else (lengths + stride - 1) // stride


def masked_relu_(x: Tensor, mask: Tensor) -> Tensor:
    """`relu(x * mask)`, which may overwrite `x`."""
    if not x.requires_grad or torch.compiler.is_compiling():
        return (x * mask).relu_()
    x.detach().mul_(mask)  # a ReLU passes no gradient where it gives zero, so the mask needs no backward pass
    return x.relu() if x._is_view() else x.relu_()  # changing a view would cost copies in the backward pass


InitMode = Literal[
    "default", "xavier_uniform", "xavier_normal", "kaiming_uniform", "kaiming_normal", "tds_uniform", "tds_normal"
]


def initialize(weight: Tensor, mode: InitMode) -> None:
    """Redraw `weight`; "default" leaves what the layer drew itself."""
    spread = 2 / weight[0].numel() ** 0.5
    if mode == "tds_uniform":
        nn.init.uniform_(weight, -spread, spread)
    elif mode == "tds_normal":
        nn.init.normal_(weight, std=spread)
    elif mode != "default":
        getattr(nn.init, f"{mode}_")(weight)


Rate = Annotated[float, Field(ge=0, lt=1)]

_DROPOUT_LEVELS = 2**16
# Draws the choices that hold for a whole batch, such as dropped layers. All processes that share a batch draw alike.
BATCH_DRAWS = torch.Generator()


def dropout(x: Tensor, rate: float, training: bool) -> Tensor:
    """`F.dropout`, following torch's seed.

    On a CPU torch draws one random number per element, which costs a third of a matrix multiply. Here one
    64-bit draw serves four elements, so the rate is rounded to a multiple of 1/65536.
    """
    dropped = min(round(rate * _DROPOUT_LEVELS), _DROPOUT_LEVELS - 1)
    if not training or dropped == 0:
        return x
    if x.device.type != "cpu" or torch.compiler.is_compiling():
        return F.dropout(x, rate)
    draws = np.random.SFC64(int(torch.randint(2**62, ()))).random_raw((x.numel() + 3) // 4)
    levels = torch.from_numpy(draws.view(np.int16))[: x.numel()].view(x.shape)
    keep = levels.float().ge_(dropped - _DROPOUT_LEVELS // 2).mul_(_DROPOUT_LEVELS / (_DROPOUT_LEVELS - dropped))
    return x * keep.to(x.dtype)


class Scheduled:
    """A module whose dropout rate a schedule can set."""

    rate: float
    per_frame: bool


class Dropout(nn.Module, Scheduled):
    """Dropout on (..., channels). `per_frame` drops all of a frame's channels together."""

    def __init__(self, rate: float) -> None:
        super().__init__()
        self.rate, self.per_frame = rate, False

    if TYPE_CHECKING:

        def __call__(self, x: Tensor) -> Tensor: ...

    def forward(self, x: Tensor) -> Tensor:
        if self.per_frame and self.training:
            return x * dropout(torch.ones_like(x[..., :1]), self.rate, True)
        return dropout(x, self.rate, self.training)


class BatchNorm(nn.BatchNorm1d):
    """Batch norm over the last dimension, whose statistics several processes may share."""

    add_up: Callable[[Tensor], Tensor] | None = None  # sums a tensor over the processes, and passes gradients back

    def forward(self, input: Tensor) -> Tensor:
        rows = input.flatten(0, -2)
        if self.training and self.add_up:
            return self._shared(rows.float(), self.add_up).to(input.dtype).view(input.shape)
        if len(rows) > 1:
            return super().forward(rows).view(input.shape)
        # One frame has no variance to learn from.
        rows = F.batch_norm(rows, self.running_mean, self.running_var, self.weight, self.bias, eps=self.eps)
        return rows.view(input.shape)

    def _shared(self, rows: Tensor, add_up: Callable[[Tensor], Tensor]) -> Tensor:
        assert self.running_mean is not None and self.running_var is not None and self.num_batches_tracked is not None
        variance, mean = (statistic.double() for statistic in torch.var_mean(rows, 0, correction=0))
        count, sums, squares = add_up(len(rows) * torch.stack([torch.ones_like(mean), mean, variance + mean.square()]))
        count = count.detach().clamp(min=1)
        mean = sums / count
        variance = (squares / count - mean.square()).clamp(min=0)
        with torch.no_grad():
            self.running_mean.lerp_(mean.float(), self.momentum or 0)
            self.running_var.lerp_((variance * count / (count - 1).clamp(min=1)).float(), self.momentum or 0)
            self.num_batches_tracked += 1
        rows = (rows - mean.float()) * (variance + self.eps).rsqrt().float()
        return torch.addcmul(self.bias, rows, self.weight) if self.affine else rows


class _Gate(torch.autograd.Function):
    """Computes tanh by a sigmoid. A CPU's tanh is three times slower, and uses one thread on half of a tensor."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        signal, gate = x.chunk(2, -1)
        signal, gate = signal.mul(2).sigmoid_().mul_(2).sub_(1), gate.sigmoid()
        ctx.save_for_backward(signal, gate)
        return signal * gate

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        signal, gate = ctx.saved_tensors
        both = grad.new_empty(*grad.shape[:-1], 2 * grad.shape[-1])
        first, second = both.chunk(2, -1)
        torch.ops.aten.tanh_backward.grad_input(grad * gate, signal, grad_input=first)
        torch.ops.aten.sigmoid_backward.grad_input(grad * signal, gate, grad_input=second)
        return both


def gated(x: Tensor) -> Tensor:
    """WaveNet's gate: the tanh of the first half of the channels, times the sigmoid of the second."""
    if in_float32_on_cpu(x):
        y: Tensor = _Gate.apply(x)  # type: ignore[no-untyped-call]
        return y
    signal, gate = x.chunk(2, -1)
    return signal.tanh() * gate.sigmoid()


_MAX_VARIANTS = 64  # compilations of one kind of layer, whose widths and kernels may differ from block to block


class Compilable(nn.Module):
    """A layer whose forward pass is one graph: it reads no tensor's values, and keeps nothing between calls."""

    compiled = False


def why_not_compiling(device: torch.device) -> str | None:
    """The error that `torch.compile` gives on this device, or None if it works."""
    try:
        torch.compile(lambda x: x.sin() + 1)(torch.ones(8, device=device))
    except Exception as error:  # each missing tool fails in its own way
        return next(iter(str(error).strip().splitlines()), type(error).__name__)
    return None


def _compiled_in_training(layer: Compilable) -> Callable[..., Any]:
    """A forward pass that is compiled in training only. Validation is too short to repay a second compilation."""
    plain, compiled = layer.forward, torch.compile(layer.forward, dynamic=True)
    return lambda *inputs: (compiled if layer.training and torch.is_grad_enabled() else plain)(*inputs)


def compile_layers(model: nn.Module) -> int:
    """Compile the layers that a model repeats, once for all copies, and count them. The tensors keep their names."""
    layers = [layer for layer in model.modules() if isinstance(layer, Compilable)]
    torch._dynamo.config.recompile_limit = max(torch._dynamo.config.recompile_limit, _MAX_VARIANTS)
    for layer in layers:
        layer.forward = _compiled_in_training(layer)
        layer.compiled = True
    return len(layers)
