"""The Jasper family's encoder."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from sayhear.nn.onnx.graph import Value
from sayhear.nn.onnx.layers import ACTIVATIONS, Part, conv, frame_mask

if TYPE_CHECKING:
    from sayhear.models.jasper import BlockConfig, JasperConfig


class _Masks:
    """At one frame rate."""

    def __init__(self, lengths: Value, extents: Value, frames: Value, stride: int, config: JasperConfig) -> None:
        lengths, extents, frames = ((own + stride - 1) // stride for own in (lengths, extents, frames))
        self.valid, self.own = frame_mask(lengths, frames), frame_mask(extents, frames)
        self.visible = self.valid if config.mask_padding else self.own


def _group_norm(part: Part, x: Value, own: Value, groups: int) -> Value:
    channels, own = len(part["weight"]), own[:, :, :, None]
    x, count = x.reshape(0, 0, groups, -1), own.reduce("Sum", 1) * (channels // groups)
    x = (x - (x * own).reduce("Sum", 1, 3) / count) * own
    x = x / ((x * x).reduce("Sum", 1, 3) / count + 1e-5).op("Sqrt")
    return x.reshape(0, 0, -1) * part["weight"] + part["bias"]


def _layer(part: Part, x: Value, block: BlockConfig, stride: int, masks: _Masks, config: JasperConfig) -> Value:
    after = block.kernel // 2 if block.look_ahead is None else block.look_ahead
    padding, dilation = (block.dilation * (block.kernel - 1 - after), block.dilation * after), block.dilation
    weight, bias = part["conv.weight"], None
    if block.separable:
        inputs, kernels = weight.shape[1] * block.groups, part["depthwise.weight"]
        x = conv(x, np.tile(kernels, (inputs // len(kernels), 1, 1)), None, padding, stride, dilation, inputs)
        # Only a group norm looks at the frames past a clip's end before they are masked again.
        x, padding, stride, dilation = x * masks.visible if config.norm == "group" else x, (0, 0), 1, 1
    if config.norm == "batch":
        scale, bias = (part / "norm").norm_terms(1e-3)
        weight = weight * scale[:, None, None]
    x = conv(x, weight, bias, padding, stride, dilation, block.groups, part.int8)
    if config.norm == "group":
        x = _group_norm(part / "norm", x, masks.own, config.norm_groups or block.channels)
    return x if block.groups == 1 else x.reshape(0, 0, block.groups, -1).transpose(0, 1, 3, 2).reshape(0, 0, -1)


def encode(part: Part, config: JasperConfig, features: Value, lengths: Value, extents: Value) -> Value:
    activate, rate = ACTIVATIONS[config.activation], 1
    masks = _Masks(lengths, extents, frames := features.size(1), rate, config)
    x, inputs = features * masks.visible, list[tuple[Value, int]]()
    for index, block in enumerate(config.blocks):
        own = part / "blocks" / index
        inputs = [*(inputs if index and config.blocks[index - 1].residual == "dense" else []), (x, rate)]
        for number, stride in enumerate(block.strides):
            x = activate(x * masks.visible) if number else x
            if stride > 1:
                masks = _Masks(lengths, extents, frames, rate := rate * stride, config)
            x = _layer(own / "layers" / number, x, block, stride, masks, config)
        if block.squeeze_ratio:
            squeeze, mean = own.in_float / "squeeze", (masks.valid / masks.valid.reduce("Sum", 1)).transpose(0, 2, 1)
            x = x * (squeeze / "up").linear(activate((squeeze / "down").linear(mean @ x))).op("Sigmoid")
            x = x if config.mask_padding else x * masks.valid
        shortcuts = {"none": [], "input": inputs[-1:], "oldest": inputs[:1], "dense": inputs}[block.residual]
        for number, (shortcut, since) in enumerate(shortcuts):
            added = _layer(own / "residuals" / number, shortcut, block.projection, rate // since, masks, config)
            x = x + added if block.combine == "add" else x.at_least(added)
        x = activate(x * masks.visible)
    return x
