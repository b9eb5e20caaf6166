"""The layers that all families share, on (batch, time, channels), with a model's tensors found by their names."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from torch import nn

from sayhear.nn.onnx.graph import Array, Size, Value
from sayhear.nn.onnx.int8 import Normed, evened, is_worth_quantizing, quantized_product

HIDDEN = -1e4  # what is added to the score of a frame that attention must not see

ACTIVATIONS: dict[str, Callable[[Value], Value]] = {
    "relu": lambda x: x.op("Relu"),
    "hardtanh": lambda x: x.op("Clip", x.like(-1), x.like(1)),
    "selu": lambda x: x.op("Selu"),
    "silu": lambda x: x * x.op("Sigmoid"),
    "gelu": lambda x: x.op("Gelu"),
    "identity": lambda x: x,
}
relu, silu, gelu = ACTIVATIONS["relu"], ACTIVATIONS["silu"], ACTIVATIONS["gelu"]


def glu(x: Value) -> Value:
    value, gate = x.split(2)
    return value * gate.op("Sigmoid")


def inside(places: Value, lengths: Value) -> Value:
    """(batch, count): which of the places belong to their clip."""
    return (places >= 0) & (places < lengths[:, None])


def frame_mask(lengths: Value, frames: Size) -> Value:
    """(batch, frames, 1), ready to multiply by."""
    return (lengths.graph.arange(frames)[None, :, None] < lengths[:, None, None]).to()


def split_heads(x: Value, heads: int, keys: bool = False) -> Value:
    """(batch, heads, frames, width of a head), of which `keys` have the last two swapped."""
    return x.reshape(0, 0, heads, -1).transpose(*((0, 2, 3, 1) if keys else (0, 2, 1, 3)))


def join_heads(x: Value) -> Value:
    return x.transpose(0, 2, 1, 3).reshape(0, 0, -1)


def windows(x: Value, kernel: int, stride: int = 1, dilation: int = 1) -> Value:
    """(batch, windows, kernel * channels): each whole window's frames side by side."""
    if kernel == 1:
        return x[:, ::stride]
    count = (x.size(1) - dilation * (kernel - 1) - 1) // stride + 1
    return x.take(x.graph.arange(count)[:, None] * stride + np.arange(kernel) * dilation, 1).reshape(0, 0, -1)


def linear(x: Value, weight: Array, bias: Array | None = None, int8: bool = False) -> Value:
    return conv(x, weight[:, :, None], bias, int8=int8)


def image_conv(
    x: Value, weight: Array, bias: Array | None, pads: Sequence[int], strides: Sequence[int], **attributes: object
) -> Value:
    """On (batch, height, width, channels). onnxruntime merges the transposes into its own changes of layout."""
    image, offset = x.transpose(0, 3, 1, 2), None if bias is None else x.like(bias)
    return image.op("Conv", x.like(weight), offset, pads=pads, strides=strides, **attributes).transpose(0, 2, 3, 1)


def _plus(x: Value, bias: Array | None) -> Value:
    return x + bias if bias is not None and bias.any() else x


def conv(
    x: Value,
    weight: Array,
    bias: Array | None = None,
    padding: tuple[int, int] = (0, 0),
    stride: int = 1,
    dilation: int = 1,
    groups: int = 1,
    int8: bool = False,
) -> Value:
    if groups == 1 and int8 and is_worth_quantizing(weight):
        x, taps, shift = evened(x.pad(None, padding, None) if any(padding) else x, weight.transpose(0, 2, 1))
        y = quantized_product(windows(x, weight.shape[2], stride, dilation), taps.reshape(len(taps), -1).T)
        return _plus(y, shift if bias is None else shift + bias)
    if groups == 1 and weight.shape[2] == 1:
        return _plus(x[:, ::stride] @ weight[:, :, 0].T, bias)
    pads = (0, padding[0], 0, padding[1])
    y = image_conv(x[:, None], weight[:, :, None], bias, pads, (1, stride), dilations=(1, dilation), group=groups)
    return y.squeeze(1)


@dataclass(frozen=True)
class Part:
    """The tensors of a model under one name. `part / name` is a part of it, and `part[name]` a tensor."""

    tensors: Mapping[str, Array]
    int8: bool
    prefix: str = ""

    @classmethod
    def of(cls, model: nn.Module, int8: bool) -> Part:
        return cls({name: own.detach().cpu().numpy() for name, own in model.state_dict().items()}, int8)

    def __truediv__(self, name: str | int) -> Part:
        return replace(self, prefix=f"{self.prefix}{name}.")

    def __getitem__(self, name: str) -> Array:
        return self.tensors[self.prefix + name]

    def get(self, name: str) -> Array | None:
        return self.tensors.get(self.prefix + name)

    @property
    def exists(self) -> bool:
        return any(name.startswith(self.prefix) for name in self.tensors)

    @property
    def in_float(self) -> Part:
        return replace(self, int8=False)

    def linear(self, x: Value, scale: float = 1.0) -> Value:
        bias = self.get("bias")
        return linear(x, self["weight"] * scale, None if bias is None else bias * scale, self.int8)

    def layer_norm(self, x: Value, eps: float = 1e-5) -> Value:
        return Normed(x, self["weight"], self["bias"], eps)

    def norm_terms(self, eps: float = 1e-5) -> tuple[Array, Array]:
        """The scale and the shift that a batch norm comes to."""
        weight, bias = self.get("weight"), self.get("bias")
        scale = (1 if weight is None else weight) / np.sqrt(self["running_var"].astype(np.float64) + eps)
        return scale, (0 if bias is None else bias) - self["running_mean"] * scale

    def batch_norm(self, x: Value) -> Value:
        scale, shift = self.norm_terms()
        return x * scale + shift
