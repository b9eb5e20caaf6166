"""Matrix products in eight bits, with one scale for each output's weights and one for each frame's values.

Scales by frame need no calibration data, and a frame's result depends neither on its batch nor on its stream's chunks.
"""

from __future__ import annotations

import functools

import numpy as np

from sayhear.nn.onnx.graph import Array, Value

_FEWEST_WEIGHTS, _NARROWEST = 2**14, 64  # below either, quantising the frames takes longer than it saves
_MOST, _MOST_IN_A_PAIR, _MIDDLE = 127, 128, 128
_ROTATED_BITS = 5  # channels are rotated in groups of two to this power


class Normed(Value):
    """The output of a layer norm, whose gain and shift tell how large each channel is."""

    def __init__(self, x: Value, gain: Array, shift: Array, eps: float) -> None:
        self._source, self._eps, self.gain, self.shift = x, eps, gain, shift
        super().__init__(x.graph, self.rescaled(gain, shift).name, x.dtype)

    def rescaled(self, gain: Array, shift: Array | None = None) -> Value:
        x = self._source
        return x.op("LayerNormalization", x.like(gain), x.like(0 * gain if shift is None else shift), epsilon=self._eps)


def is_worth_quantizing(weight: Array) -> bool:
    return weight.size >= _FEWEST_WEIGHTS and min(len(weight), weight[0].size) >= _NARROWEST


def quantized_weights(matrix: Array) -> tuple[Array, Array]:
    """An (inputs, outputs) matrix as whole numbers, and each column's scale.

    Without VNNI, an x86 CPU adds the products of two neighbouring inputs in 16 bits, where they saturate. The usual
    remedy gives up a bit of every weight. It is enough that two neighbours add up to at most 128, which costs less.
    """
    pairs = np.pad(matrix, ((0, len(matrix) % 2), (0, 0))).reshape(-1, 2, matrix.shape[1]).sum(1)
    # Rounding adds less than one to a pair's sum.
    scale = np.maximum(np.abs(matrix).max(0) / _MOST, np.abs(pairs).max(0) / (_MOST_IN_A_PAIR - 0.5))
    scale = np.maximum(scale, 1e-20).astype(np.float32)
    return np.rint(matrix / scale).astype(np.int8), scale


def _rotation() -> Array:
    """Hadamard's, which is its own inverse."""
    return np.asarray(functools.reduce(np.kron, [np.array([[1, 1], [1, -1]]) / 2**0.5] * _ROTATED_BITS))


def evened(x: Value, weight: Array) -> tuple[Value, Array, Array]:
    """The frames, the (outputs, taps, channels) weight and a bias whose product is the same, but easier to quantise.

    A few channels are far larger than the rest, and would leave those with few levels. Where a layer norm says which,
    they share that with their weights. Then groups of channels are rotated, which spreads whatever still stands out.
    """
    bias, rotation = np.zeros(len(weight), np.float32), _rotation().astype(np.float32)
    if isinstance(x, Normed):
        spread = np.abs(x.gain) + 0.1 * np.abs(x.gain).mean()
        sizes = np.sqrt(np.square(weight).mean((0, 1)))
        share = np.sqrt((spread + 1e-12) / (sizes + 0.01 * sizes.mean() + 1e-12))
        bias = weight.sum(1) @ x.shift
        x, weight = x.rescaled(x.gain / share), weight * share
    if weight.shape[2] % len(rotation) == 0:
        x = (x.reshape(-1, len(rotation)) @ rotation).op("Reshape", x.shape())
        weight = (weight.reshape(-1, len(rotation)) @ rotation).reshape(weight.shape)
    return x, weight, bias


def quantized_product(x: Value, matrix: Array) -> Value:
    graph, (weights, scale), rows = x.graph, quantized_weights(matrix), x.reshape(-1, len(matrix))
    steps = rows.reduce("Max", 1).at_least(-rows.reduce("Min", 1)).at_least(1e-20) / _MOST
    middle = graph.constant(np.array(_MIDDLE, np.uint8))
    levels = rows.op("QuantizeLinear", steps.squeeze(1), middle.expand(rows.size(0)), axis=0, dtype=np.uint8)
    sums = levels.op("MatMulInteger", graph.constant(weights), middle, dtype=np.int32)
    return (sums.to() * scale * steps).reshape(x.shape()[:-1], matrix.shape[1])
