"""What each kind of nnet3 component computes on (batch, frames, width)."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np
import torch

from sayhear.models.nnet3 import components as kinds
from sayhear.nn.onnx.graph import Value, concat
from sayhear.nn.onnx.layers import linear, relu

_FUNCTIONS: dict[str, Callable[[Value], Value]] = {
    "RectifiedLinear": relu,
    "Sigmoid": lambda x: x.op("Sigmoid"),
    "Tanh": lambda x: x.op("Tanh"),
    "LogSoftmax": lambda x: x.op("LogSoftmax"),
    "Softmax": lambda x: x.op("Softmax").at_least(1e-20),
}


def _normalize(component: kinds.Normalize, x: Value) -> Value:
    x, target = x.reshape(0, 0, -1, component._block), component.number("TargetRms", 1)
    spread = ((x * x).reduce("Mean", 3) / target**2).at_least(2**-66).op("Sqrt")
    deviation = [spread.op("Log") + math.log(target)] if component.outputs > component.inputs else []
    return concat([x / spread, *deviation], 3).reshape(0, 0, -1)


def _lstm(component: kinds.LstmCell, x: Value) -> Value:
    cells, peep = component.cells, component.array("Params").numpy()
    taking, keeping, news, showing, cell = x[:, :, : 5 * cells].split(5)

    def gate(row: int, given: Value, seen: Value) -> Value:
        opened, mask = (given + seen * given.like(peep[row])).op("Sigmoid"), 5 * cells + row
        return opened * x[:, :, mask : mask + 1] if component.inputs > 5 * cells else opened

    cell = gate(1, keeping, cell) * cell + gate(0, taking, cell) * news.op("Tanh")
    return concat([cell, gate(2, showing, cell) * cell.op("Tanh")], 2)


def apply_component(component: kinds.Component, x: Value, int8: bool) -> Value:
    match component:
        case kinds.Affine():
            bias = component.array("BiasParams").numpy() if component._biased else None
            # A fixed layer whitens features of very different scales, whose small ones eight bits would lose.
            return linear(
                x, component.array(component._matrix).numpy(), bias, int8 and component.config.kind != "FixedAffine"
            )
        case kinds.Function():
            return _FUNCTIONS[component.config.kind](x)
        case kinds.Normalize():
            return _normalize(component, x)
        case kinds.Product():
            return x.reshape(0, 0, -1, component.outputs).reduce("Prod", 2).squeeze(2)
        case kinds.LstmCell():
            return _lstm(component, x)
    # The others scale and shift each value by itself, so the component can be asked by how much.
    shift, at_one = (
        component(torch.full((1, 1, component.inputs), own, dtype=torch.float64)).numpy() for own in (0, 1)
    )
    x = x if np.all(at_one - shift == 1) else x * (at_one - shift)
    return x + shift if shift.any() else x
