"""Matrix products in eight bits, with one scale for each output's weights and one for each frame's values.

Scales by frame need no calibration data, and a frame's result depends neither on its batch nor on its stream's chunks.
"""

from __future__ import annotations

import numpy as np

from sayhear.formats.onnx.graph import Array, Value

_FEWEST_WEIGHTS, _NARROWEST = 2**14, 64  # below either, quantising the frames takes longer than it saves
_MOST, _MOST_IN_A_PAIR, _MIDDLE = 127, 128, 128


def is_worth_quantizing(matrix: Array) -> bool:
    return matrix.size >= _FEWEST_WEIGHTS and min(matrix.shape) >= _NARROWEST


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


def quantized_product(x: Value, matrix: Array) -> Value:
    graph, (weights, scale) = x.graph, quantized_weights(matrix)
    peak = x.reduce("Max", -1).at_least(-x.reduce("Min", -1)).at_least(1e-20)
    middle = graph.constant(np.array(_MIDDLE, np.uint8))
    levels = (x * (1 / peak)).op("QuantizeLinear", x.like(1 / _MOST), middle, dtype=np.uint8)
    sums = levels.op("MatMulInteger", graph.constant(weights), middle, dtype=np.int32)
    return sums.to() * (scale / _MOST) * peak
