"""An nnet3 network, with each node computed only at the frames that the output needs, and recurrences as scans.

What each kind of nnet3 component computes on (batch, frames, width).
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from sayhear.models.hybrid import HybridModel
from sayhear.models.nnet3 import components as kinds
from sayhear.models.nnet3.descriptors import Term
from sayhear.models.nnet3.network import INPUT, IVECTOR, OUTPUT, Network, terms
from sayhear.nn.onnx.graph import Graph, Value, WeightsFile, concat
from sayhear.nn.onnx.layers import linear, relu
from sayhear.runtime.exported_folder import WEIGHTS_FILE, graph_file
from sayhear.tasks.hybrid.exported import describe_hybrid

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


Read = Callable[[Term], Value]


@dataclass(frozen=True)
class _Run:
    """A node's (batch, frames, width) values at every `step`th frame of the input from `first` on."""

    values: Value
    first: Value
    step: int


class _Writer:
    def __init__(self, network: Network, features: Value, ivector: Value | None, int8: bool) -> None:
        self._network, self._features, self._ivector, self._int8 = network, features, ivector, int8
        self._graph = features.graph
        self._runs = {INPUT: _Run(features, self._graph.sizes(0), 1)}

    def _grids(self, step: int) -> list[tuple[int, int]]:
        """For each stage, the spacing of the frames that are needed of it, and one's distance from an output's."""
        network, needed, grids = self._network, {OUTPUT: [(step, 0)]}, []
        for stage, delay in zip(reversed(network._stages), reversed(network._steps), strict=True):
            wanted = [grid for name in stage for grid in needed.get(name, [])]
            phase = wanted[0][1]
            grids.append((spacing := math.gcd(delay, *(math.gcd(own, at - phase) for own, at in wanted)), phase))
            for term in (term for name in stage for term in terms(network._wiring[name])):
                needed.setdefault(term.node, []).append((spacing, phase + term.offset))
        return grids[::-1]

    def _node(self, name: str, read: Read, rows: Callable[[], tuple[Value, Value | int]]) -> Value:
        """`rows` gives the batch's size and the frames, for a node that reads nothing."""
        network, node = self._network, self._network._nodes[name]
        sums = [
            functools.reduce(operator.add, (read(own) if own.scale == 1 else own.scale * read(own) for own in block))
            for block in network._wiring[name]
        ]
        x = concat(sums, 2) if sums else self._graph.full(0, *rows(), 1)
        if node.kind == "component":
            return apply_component(network._component(node), x, self._int8)
        return x[:, :, node.dim_offset : node.dim_offset + node.dim] if node.kind == "dim-range" else x

    def _at(self, name: str, frames: Value) -> Value:
        return self._node(name, lambda term: self._read(term, frames), lambda: (self._features.size(0), frames.size(0)))

    def _read(self, term: Term, frames: Value) -> Value:
        if term.timeless:
            assert self._ivector is not None
            return self._ivector[:, None].expand(1, frames.size(0), 1)
        if (run := self._runs.get(term.node)) is None:  # it has values everywhere, so it is computed where it is read
            return self._at(term.node, frames + term.offset)
        places, count = (frames + (term.offset - run.first)) // run.step, run.values.size(1)
        if not term.optional:
            return run.values.take(places, 1)
        return run.values.pad(None, (0, 1), None).take(places.where((places >= 0) & (places < count), count), 1)

    def _recur(self, stage: list[str], frames: Value, spacing: int, backwards: bool) -> dict[str, Value]:
        network, batch = self._network, self._features.size(0)
        read = list(dict.fromkeys(term for name in stage for term in terms(network._wiring[name])))
        outside = [term for term in read if term.node not in stage]
        ages = {name: max([abs(own.offset) // spacing for own in read if own.node == name] or [0]) for name in stage}
        states = [(name, age) for name in stage for age in range(1, ages[name] + 1)]
        results = [name for name in stage if name in network._read_later]

        def one_frame(given: list[Value]) -> list[Value]:
            known, rows = dict(zip(states, given, strict=False)), dict(zip(outside, given[len(states) :], strict=True))

            def read_now(term: Term) -> Value:
                return rows[term] if term in rows else known[term.node, abs(term.offset) // spacing]

            for name in stage:
                known[name, 0] = self._node(name, read_now, lambda: (batch, 1))
            return [*(known[name, age - 1] for name, age in states), *(known[name, 0] for name in results)]

        zeros = [self._graph.full(0, batch, 1, network._width(name)) for name, _ in states]
        by_frame = [self._read(term, frames).transpose(1, 0, 2)[:, :, None] for term in outside]
        scanned = self._graph.scan(zeros, by_frame, one_frame, backwards)
        return {name: own.squeeze(2).transpose(1, 0, 2) for name, own in zip(results, scanned, strict=True)}

    def outputs(self, first: Value, step: int) -> Value:
        """At every `step`th frame from `first` on that has its context."""
        network, length = self._network, self._features.size(1)

        def frames_from(start: Value, lost: int, spacing: int) -> Value:
            return start + spacing * self._graph.arange(-((start + lost - length) // spacing))

        for stage, delay, (spacing, phase) in zip(network._stages, network._steps, self._grids(step), strict=True):
            lost = max(network._margins[name] for name in stage)
            if stage[0] in (INPUT, IVECTOR, OUTPUT) or lost[0] == -math.inf:
                continue
            start = (first + (phase - int(lost[0]))) % spacing + int(lost[0])
            frames = frames_from(start, int(lost[1]), spacing)
            found = self._recur(stage, frames, spacing, delay < 0) if delay else {stage[0]: self._at(stage[0], frames)}
            self._runs |= {name: _Run(values, start, spacing) for name, values in found.items()}
        return self._at(OUTPUT, frames_from(first, network.context[1], step))


def write_hybrid(folder: Path, model: HybridModel, int8: bool) -> None:
    graph, network = Graph(WeightsFile(folder / WEIGHTS_FILE)), model.network
    features = graph.input("features", ("batch", "frames", network.inputs))
    ivector = graph.input("ivector", ("batch", network.ivector_width)) if network.ivector_width else None
    first = graph.input("extra_left", (1,), np.int64) + network.context[0]
    outputs = _Writer(network, features, ivector, int8).outputs(first, model.config.subsampling)
    shape = ("batch", "output_frames", network.outputs)
    graph.output("outputs", outputs, shape)
    graph.output("log_likelihoods", outputs + model.likelihoods(model.priors.new_zeros(1)).numpy(), shape)
    graph.save(folder / graph_file("model"))
    describe_hybrid(folder, model, int8)
