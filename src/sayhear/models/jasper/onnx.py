"""The ONNX graph of the Jasper family's encoder."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from sayhear.nn.onnx.graph import Value
from sayhear.nn.onnx.layers import ACTIVATIONS, Part, conv, frame_mask

if TYPE_CHECKING:
    from sayhear.models.jasper import BlockConfig, JasperConfig


class _Masks:
    """Where the clips lie at one frame rate. The masks are those of `_Frames` in the encoder."""

    def __init__(self, lengths: Value, extents: Value, frames: Value, stride: int, config: JasperConfig) -> None:
        lengths, extents, frames = ((count + stride - 1) // stride for count in (lengths, extents, frames))
        self.valid, self.padded = frame_mask(lengths, frames), frame_mask(extents, frames)
        self.visible = self.valid if config.mask_padding else self.padded


def _group_norm(part: Part, x: Value, padded: Value, groups: int) -> Value:
    channels = len(part["weight"])
    padded = padded[:, :, :, None]
    x = x.reshape(0, 0, groups, -1)
    count = padded.reduce("Sum", 1) * (channels // groups)
    x = (x - (x * padded).reduce("Sum", 1, 3) / count) * padded
    x = x / ((x * x).reduce("Sum", 1, 3) / count + 1e-5).op("Sqrt")
    return x.reshape(0, 0, -1) * part["weight"] + part["bias"]


def _layer(part: Part, x: Value, block: BlockConfig, stride: int, masks: _Masks, config: JasperConfig) -> Value:
    after = block.kernel // 2 if block.look_ahead is None else block.look_ahead
    dilation = block.dilation
    padding = (dilation * (block.kernel - 1 - after), dilation * after)
    weight, bias = part["conv.weight"], None
    if block.separable:
        inputs = weight.shape[1] * block.groups
        kernels = part["depthwise.weight"]
        x = conv(x, np.tile(kernels, (inputs // len(kernels), 1, 1)), None, padding, stride, dilation, inputs)
        # Only a group norm looks at the frames past a clip's end before they are masked again.
        if config.norm == "group":
            x = x * masks.visible
        padding, stride, dilation = (0, 0), 1, 1  # for the pointwise convolution
    if config.norm == "batch":
        scale, bias = (part / "norm").norm_terms(1e-3)
        weight = weight * scale[:, None, None]
    x = conv(x, weight, bias, padding, stride, dilation, block.groups, part.int8)
    if config.norm == "group":
        x = _group_norm(part / "norm", x, masks.padded, config.norm_groups or block.channels)
    return x if block.groups == 1 else x.reshape(0, 0, block.groups, -1).transpose(0, 1, 3, 2).reshape(0, 0, -1)


def encode(part: Part, config: JasperConfig, features: Value, lengths: Value, extents: Value) -> Value:
    activate = ACTIVATIONS[config.activation]
    frames = features.size(1)
    rate = 1  # the stride so far
    masks = _Masks(lengths, extents, frames, rate, config)
    x = features * masks.visible
    inputs: list[tuple[Value, int]] = []  # those of the current run of dense blocks, each with its rate
    for index, block in enumerate(config.blocks):
        block_part = part / "blocks" / index
        inputs = [*(inputs if index and config.blocks[index - 1].residual == "dense" else []), (x, rate)]
        for number, stride in enumerate(block.strides):
            x = activate(x * masks.visible) if number else x
            if stride > 1:
                rate *= stride
                masks = _Masks(lengths, extents, frames, rate, config)
            x = _layer(block_part / "layers" / number, x, block, stride, masks, config)
        if block.squeeze_ratio:
            squeeze = block_part.in_float / "squeeze"
            mean = (masks.valid / masks.valid.reduce("Sum", 1)).transpose(0, 2, 1)
            x = x * (squeeze / "up").linear(activate((squeeze / "down").linear(mean @ x))).op("Sigmoid")
            x = x if config.mask_padding else x * masks.valid
        shortcuts = {"none": [], "input": inputs[-1:], "oldest": inputs[:1], "dense": inputs}[block.residual]
        for number, (shortcut, shortcut_rate) in enumerate(shortcuts):
            added = _layer(
                block_part / "residuals" / number, shortcut, block.projection, rate // shortcut_rate, masks, config
            )
            x = x + added if block.combine == "add" else x.at_least(added)
        x = activate(x * masks.visible)
    return x
