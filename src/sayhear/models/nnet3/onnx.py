"""An nnet3 network as an ONNX graph. Nodes are computed only at the frames needed, and recurrences are scans."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch

from sayhear.models.hybrid import HybridModel
from sayhear.models.nnet3 import components as kinds
from sayhear.models.nnet3.descriptors import NodeGroup, Term
from sayhear.models.nnet3.network import INPUT, IVECTOR, OUTPUT, Network
from sayhear.nn.onnx.graph import Graph, Value, WeightsFile, concat
from sayhear.nn.onnx.layers import linear, relu

_FUNCTIONS: dict[str, Callable[[Value], Value]] = {
    "RectifiedLinear": relu,
    "Sigmoid": lambda x: x.op("Sigmoid"),
    "Tanh": lambda x: x.op("Tanh"),
    "LogSoftmax": lambda x: x.op("LogSoftmax"),
    "Softmax": lambda x: x.op("Softmax").at_least(1e-20),
}


def _normalize(component: kinds.Normalize, x: Value) -> Value:
    x = x.reshape(0, 0, -1, component.block)
    target = component.number("TargetRms", 1)
    spread = ((x * x).reduce("Mean", 3) / target**2).at_least(2**-66).op("Sqrt")
    deviation = [spread.op("Log") + math.log(target)] if component.outputs > component.inputs else []
    return concat([x / spread, *deviation], 3).reshape(0, 0, -1)


def _lstm(component: kinds.LstmCell, x: Value) -> Value:
    peepholes = component.array("Params").numpy()
    masks_from = 5 * component.cells
    input_gate, forget_gate, candidate, output_gate, cell = x[:, :, :masks_from].split(5)

    def gate(row: int, logits: Value, state: Value) -> Value:
        opened = (logits + state * logits.like(peepholes[row])).op("Sigmoid")
        return opened * x[:, :, masks_from + row : masks_from + row + 1] if component.inputs > masks_from else opened

    cell = gate(1, forget_gate, cell) * cell + gate(0, input_gate, cell) * candidate.op("Tanh")
    return concat([cell, gate(2, output_gate, cell) * cell.op("Tanh")], 2)


def _apply_component(component: kinds.Component, x: Value, int8: bool) -> Value:
    match component:
        case kinds.Affine():
            bias = component.array("BiasParams").numpy() if component.has_bias else None
            # A fixed layer whitens features of very different scales, whose small ones eight bits would lose.
            return linear(x, component.matrix.numpy(), bias, int8 and component.config.kind != "FixedAffine")
        case kinds.Function():
            return _FUNCTIONS[component.config.kind](x)
        case kinds.Normalize():
            return _normalize(component, x)
        case kinds.Product():
            return x.reshape(0, 0, -1, component.outputs).reduce("Prod", 2).squeeze(2)
        case kinds.LstmCell():
            return _lstm(component, x)
    # The other components scale and shift each value independently, so their outputs at 0 and 1 describe them.
    shift, at_one = (
        component(torch.full((1, 1, component.inputs), value, dtype=torch.float64)).numpy() for value in (0, 1)
    )
    x = x if np.all(at_one - shift == 1) else x * (at_one - shift)
    return x + shift if shift.any() else x


Read = Callable[[Term], Value]


@dataclass(frozen=True)
class _NodeValues:
    """A node's (batch, frames, width) values at every `step`th frame of the input from `first` on."""

    values: Value
    first: Value
    step: int


class _Writer:
    def __init__(self, network: Network, features: Value, ivector: Value | None, int8: bool) -> None:
        self._network, self._features, self._ivector, self._int8 = network, features, ivector, int8
        self._graph = features.graph
        self._computed = {INPUT: _NodeValues(features, self._graph.sizes(0), 1)}

    def _grids(self, step: int) -> list[tuple[int, int]]:
        """For each group, the spacing of the frames at which it is needed, and their offset from the output's."""
        needed = {OUTPUT: [(step, 0)]}
        grids = []
        for group in reversed(self._network.groups):
            wanted = [grid for name in group.names for grid in needed.get(name, [])]
            phase = wanted[0][1]
            spacing = math.gcd(group.delay, *(math.gcd(every, offset - phase) for every, offset in wanted))
            grids.append((spacing, phase))
            for term in group.reads:
                needed.setdefault(term.node, []).append((spacing, phase + term.offset))
        return grids[::-1]

    def _node(self, name: str, read: Read, rows: Callable[[], tuple[Value, Value | int]]) -> Value:
        """`rows` gives the batch's size and the frames, for a node that reads nothing."""
        network = self._network
        node = network.nodes[name]
        sums = [
            functools.reduce(
                operator.add, (read(term) if term.scale == 1 else term.scale * read(term) for term in block)
            )
            for block in network.wiring[name]
        ]
        x = concat(sums, 2) if sums else self._graph.full(0, *rows(), 1)
        if node.kind == "component":
            return _apply_component(network.component_of(node), x, self._int8)
        return x[:, :, node.dim_offset : node.dim_offset + node.dim] if node.kind == "dim-range" else x

    def _at(self, name: str, frames: Value) -> Value:
        return self._node(name, lambda term: self._read(term, frames), lambda: (self._features.size(0), frames.size(0)))

    def _read(self, term: Term, frames: Value) -> Value:
        if term.timeless:
            assert self._ivector is not None
            return self._ivector[:, None].expand(1, frames.size(0), 1)
        source = self._computed.get(term.node)
        if source is None:  # the node has values everywhere, so it is computed where it is read
            return self._at(term.node, frames + term.offset)
        places = (frames + (term.offset - source.first)) // source.step
        count = source.values.size(1)
        if not term.optional:
            return source.values.take(places, 1)
        return source.values.pad(None, (0, 1), None).take(places.where((places >= 0) & (places < count), count), 1)

    def _recur(self, group: NodeGroup, frames: Value, spacing: int) -> dict[str, Value]:
        """A scan whose states are each node's values at the earlier steps that the group reads."""
        batch = self._features.size(0)
        reads = list(dict.fromkeys(group.reads))
        outside = [term for term in reads if term.node not in group.names]
        history = {
            name: max((abs(term.offset) // spacing for term in reads if term.node == name), default=0)
            for name in group.names
        }
        states = [(name, age) for name in group.names for age in range(1, history[name] + 1)]

        def one_frame(arguments: list[Value]) -> list[Value]:
            known = dict(zip(states, arguments, strict=False))
            inputs = dict(zip(outside, arguments[len(states) :], strict=True))

            def read(term: Term) -> Value:
                return inputs[term] if term in inputs else known[term.node, abs(term.offset) // spacing]

            for name in group.names:
                known[name, 0] = self._node(name, read, lambda: (batch, 1))
            return [*(known[name, age - 1] for name, age in states), *(known[name, 0] for name in group.results)]

        zeros = [self._graph.full(0, batch, 1, self._network.width(name)) for name, _ in states]
        by_frame = [self._read(term, frames).transpose(1, 0, 2)[:, :, None] for term in outside]
        scanned = self._graph.scan(zeros, by_frame, one_frame, group.delay < 0)
        return {name: values.squeeze(2).transpose(1, 0, 2) for name, values in zip(group.results, scanned, strict=True)}

    def outputs(self, first: Value, step: int) -> Value:
        """The network's output at every `step`th frame from `first` on, as far as there is enough context."""
        length = self._features.size(1)

        def frames_from(start: Value, margin: int, spacing: int) -> Value:
            return start + spacing * self._graph.arange(-((start + margin - length) // spacing))

        for group, (spacing, phase) in zip(self._network.groups, self._grids(step), strict=True):
            node = group.names[0]
            if node in (INPUT, IVECTOR, OUTPUT) or group.unbounded:
                continue
            before, after = map(int, group.margins)
            start = (first + (phase - before)) % spacing + before
            frames = frames_from(start, after, spacing)
            results = self._recur(group, frames, spacing) if group.delay else {node: self._at(node, frames)}
            self._computed |= {name: _NodeValues(values, start, spacing) for name, values in results.items()}
        return self._at(OUTPUT, frames_from(first, self._network.context[1], step))


def hybrid_graph(model: HybridModel, weights: WeightsFile, int8: bool) -> Graph:
    graph = Graph(weights)
    network = model.network
    features = graph.input("features", ("batch", "frames", network.inputs))
    ivector = graph.input("ivector", ("batch", network.ivector_width)) if network.ivector_width else None
    first = graph.input("extra_left", (1,), np.int64) + network.context[0]
    outputs = _Writer(network, features, ivector, int8).outputs(first, model.config.subsampling)
    shape = ("batch", "output_frames", network.outputs)
    graph.output("outputs", outputs, shape)
    graph.output("log_likelihoods", outputs + model.likelihoods(model.priors.new_zeros(1)).numpy(), shape)
    return graph
