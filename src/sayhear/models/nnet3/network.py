"""Running a network over chunks of frames. Each node is computed once, and only at the frames that the output needs.

A set of evenly spaced frames is a `range`, so that reading one set from another is a slice.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import torch
import torch.nn.functional as F
from pydantic import NonNegativeInt
from torch import Tensor, nn

from sayhear.base.schema import Config
from sayhear.models.nnet3.components import Component, ComponentConfig, build_component
from sayhear.models.nnet3.descriptors import Blocks, NodeGroup, Term, node_groups, parse, shifted, terms

INPUT, IVECTOR, OUTPUT = "input", "ivector", "output"


class NodeConfig(Config):
    kind: Literal["input", "component", "dim-range", "output"]
    name: str
    input: str = ""  # a descriptor
    component: str = ""
    dim: NonNegativeInt = 0
    dim_offset: NonNegativeInt = 0
    objective: str = "linear"


class NetworkConfig(Config):
    nodes: tuple[NodeConfig, ...]
    components: tuple[ComponentConfig, ...]


def _spacing(frames: range) -> int:
    return frames.step if len(frames) > 1 else 0


def _moved(frames: range, by: int) -> range:
    return range(frames.start + by, frames.stop + by, frames.step)


def _within(frames: range, start: int, end: int) -> range:
    return frames[len(range(frames.start, start, frames.step)) : len(range(frames.start, end, frames.step))]


def _covering(first: range, second: range) -> range:
    """The smallest set of frames that holds both."""
    if not first or not second:
        return first or second
    step = math.gcd(_spacing(first), _spacing(second), first.start - second.start) or 1
    return range(min(first.start, second.start), max(first[-1], second[-1]) + 1, step)


def _with_history(frames: range, delay: int, start: int, end: int) -> range:
    """Add the frames between `start` and `end` that a recurrence must pass first. A negative delay runs backwards."""
    step = math.gcd(_spacing(frames), delay)
    if delay < 0:
        return range(frames.start, end, step)
    return range(start + (frames.start - start) % step, frames[-1] + 1, step)


@dataclass(frozen=True)
class _NodeValues:
    """A node's (batch, frames, width) values, and the frames of the input that they belong to."""

    values: Tensor
    frames: range

    def at(self, wanted: range) -> Tensor:
        """The values at the `wanted` frames, with zeros before and after the frames that were computed."""
        frames = self.frames
        if wanted == frames:
            return self.values
        if not (known := _within(wanted, frames.start, frames[-1] + 1) if frames else frames):
            return self.values.new_zeros(len(self.values), len(wanted), self.values.shape[2])
        values = self.values[
            :, frames.index(known[0]) : frames.index(known[-1]) + 1 : _spacing(known) // frames.step or 1
        ]
        if len(known) == len(wanted):
            return values
        before = wanted.index(known[0])
        return F.pad(values, (0, 0, before, len(wanted) - before - len(known)))


def _gather(blocks: Blocks, read: Callable[[Term], Tensor]) -> Tensor:
    sums = [
        functools.reduce(operator.add, (read(term) if term.scale == 1 else term.scale * read(term) for term in block))
        for block in blocks
    ]
    return sums[0] if len(sums) == 1 else torch.cat(sums, 2)


class Network(nn.Module):
    """An nnet3 network. The constructor raises ValueError, naming the node, for wiring that cannot be computed."""

    def __init__(self, config: NetworkConfig, components: Sequence[Component] | None = None) -> None:
        """Pass `components` to use existing ones in place of building them from the config."""
        super().__init__()
        self.config = config
        self.nodes = {node.name: node for node in config.nodes}
        built = components or map(build_component, config.components)
        self._components = {component.config.name: component for component in built}
        self.components = nn.ModuleList(self._components.values())
        if len(self.nodes) < len(config.nodes) or len(self._components) < len(config.components):
            raise ValueError("two nodes or two components have one name; rename one")
        if not all(name in self.nodes and self.nodes[name].kind == name for name in (INPUT, OUTPUT)):
            raise ValueError(f"it needs an input node named '{INPUT}' and an output node named '{OUTPUT}'")

        self.wiring = {node.name: self._read_by(node) for node in config.nodes}
        self.groups = node_groups(self.wiring, INPUT, OUTPUT)
        used = [name for group in self.groups for name in group.names]
        for name in used:
            self._check(self.nodes[name])
        self._last_use = {term.node: index for index, group in enumerate(self.groups) for term in group.reads}
        self._cached_plan = functools.lru_cache(16)(self._plan)

        before, after = self.groups[-1].margins
        self.context = (max(int(before), 0), max(int(after), 0))
        self.recurrent = any(group.delay for group in self.groups)
        self.used = {self.nodes[name].component for name in used} - {""}  # the components that the output needs
        self.inputs, self.outputs = self.width(INPUT), self.width(OUTPUT)
        self.ivector_width = self.width(IVECTOR) if IVECTOR in used else 0

    def component_of(self, node: NodeConfig) -> Component:
        return self._components[node.component]

    def _read_by(self, node: NodeConfig) -> Blocks:
        try:
            blocks = [] if node.kind == "input" else parse(node.input)
            if unknown := [term.node for term in terms(blocks) if term.node not in self.nodes]:
                raise ValueError(f"reads '{unknown[0]}', which is no node; correct the name")
            if node.kind != "component":
                return blocks
            if node.component not in self._components:
                raise ValueError(f"has no component '{node.component}'; correct the name")
            return [block for offset in self.component_of(node).offsets for block in shifted(blocks, offset)]
        except ValueError as error:
            raise ValueError(f"{node.name}: {error}") from None

    def width(self, name: str) -> int:
        """The number of values that a node gives for each frame."""
        if (node := self.nodes[name]).kind == "output":
            return sum(self.width(block[0].node) for block in self.wiring[name])
        return self.component_of(node).outputs if node.kind == "component" else node.dim

    def _check(self, node: NodeConfig) -> None:
        blocks = self.wiring[node.name]
        if node.kind == "input" and node.name not in (INPUT, IVECTOR):
            raise ValueError(f"{node.name}: the only inputs that can be given are '{INPUT}' and '{IVECTOR}'")
        for term in terms(blocks):
            if self.nodes[term.node].kind == "output" or term.timeless != (term.node == IVECTOR):
                raise ValueError(
                    f"{node.name}: cannot read {term.node} in this way; use ReplaceIndex for {IVECTOR} alone"
                )
        if any(len({self.width(term.node) for term in block}) > 1 for block in blocks):
            raise ValueError(f"{node.name}: sums nodes of different widths; correct its descriptor")
        given = sum(self.width(block[0].node) for block in blocks)
        if node.kind == "component":
            component = self.component_of(node)
            if given != (needed := component.inputs * len(component.offsets)):
                raise ValueError(f"{node.name}: is given {given} values, but its component takes {needed}; correct one")
        if node.kind == "dim-range" and node.dim_offset + node.dim > given:
            raise ValueError(f"{node.name}: reaches past the {given} values that it reads; correct its range")

    def _apply_node(self, name: str, x: Tensor) -> Tensor:
        if (node := self.nodes[name]).kind == "component":
            x = self.component_of(node)(x)
        return x[:, :, node.dim_offset : node.dim_offset + node.dim] if node.kind == "dim-range" else x

    def _plan(self, length: int, wanted: range) -> list[range]:
        """For each group, the frames at which it must be computed, given an input of `length` frames."""
        needed = {OUTPUT: wanted}
        plan = []
        for group in reversed(self.groups):
            before, after = group.margins
            # A node that has values everywhere is computed as far as any reader can reach.
            start, end = (-length, 2 * length) if group.unbounded else (int(before), length - int(after))
            requested = functools.reduce(_covering, (needed.get(name, range(0)) for name in group.names))
            frames = _within(requested, start, end)
            if group.delay and frames:
                frames = _with_history(frames, group.delay, start, end)
            plan.append(frames)
            for term in group.reads:
                needed[term.node] = _covering(needed.get(term.node, range(0)), _moved(frames, term.offset))
        return plan[::-1]

    def cost(self, length: int, wanted: range) -> int:
        """About how many multiplications it takes to compute the output at the `wanted` frames."""
        return sum(
            len(frames) * max((tensor.numel() for tensor in self.component_of(node).state_dict().values()), default=0)
            for group, frames in zip(self.groups, self._plan(length, wanted), strict=True)
            for node in map(self.nodes.__getitem__, group.names)
            if node.kind == "component"
        )

    def _recur(
        self, group: NodeGroup, frames: range, read_outside: Callable[[Term, range], Tensor], learned: range | None
    ) -> dict[str, _NodeValues]:
        """Run a recurrence in steps that each span its delay. The last step is padded, and cut off again."""
        span = abs(group.delay)
        direction = group.delay // span
        size = span // frames.step
        steps = math.ceil(len(frames) / size)
        first = frames.start if direction > 0 else frames[-1] + frames.step - steps * span
        padded = range(first, first + steps * span, frames.step)
        results: dict[str, list[Tensor]] = {name: [] for name in group.names}
        inputs: dict[Term, tuple[Tensor, ...]] = {
            term: read_outside(term, padded).split(size, 1)[::direction]
            for term in group.reads
            if term.node not in results
        }
        like = next(iter(inputs.values()))[0]

        def read(step: int, term: Term) -> Tensor:
            if term.node not in results:
                return inputs[term][step]
            earlier = step + term.offset // group.delay
            return (
                results[term.node][earlier] if earlier >= 0 else like.new_zeros(len(like), size, self.width(term.node))
            )

        for step, start in enumerate(padded[::size][::direction]):
            learns = learned is None or learned.start - span < start < learned.stop
            with torch.set_grad_enabled(learns and torch.is_grad_enabled()):
                for name in group.names:
                    x = _gather(self.wiring[name], functools.partial(read, step))
                    results[name].append(self._apply_node(name, x))
        joined = {name: _NodeValues(torch.cat(results[name][::direction], 1), padded) for name in group.results}
        return {name: _NodeValues(values.at(frames), frames) for name, values in joined.items()}

    def forward(
        self,
        features: Tensor,
        ivectors: Tensor | None = None,
        wanted: range | None = None,
        learned: range | None = None,
    ) -> Tensor:
        """(batch, frames, inputs), with (batch, width) i-vectors, to the output at the `wanted` frames.

        By default, all frames with enough `context` are wanted. A recurrence passes gradients only within `learned`.
        """
        length = features.shape[1]
        wanted = wanted or range(self.context[0], length - self.context[1])
        computed = {INPUT: _NodeValues(features, range(length))}

        def read(term: Term, frames: range) -> Tensor:
            if not term.timeless:
                return computed[term.node].at(_moved(frames, term.offset))
            assert ivectors is not None
            return ivectors[:, None].expand(-1, len(frames), -1)

        for index, (group, frames) in enumerate(zip(self.groups, self._cached_plan(length, wanted), strict=True)):
            first = group.names[0]
            if first in (INPUT, IVECTOR):
                continue
            if not frames:
                for name in group.names:
                    computed[name] = _NodeValues(features.new_zeros(len(features), 0, self.width(name)), frames)
            elif group.delay:
                computed |= self._recur(group, frames, read, learned)
            else:
                if blocks := self.wiring[first]:
                    x = _gather(blocks, functools.partial(read, frames=frames))
                else:
                    x = features.new_zeros(len(features), len(frames), 0)
                computed[first] = _NodeValues(self._apply_node(first, x), frames)
            computed = {name: values for name, values in computed.items() if self._last_use.get(name, math.inf) > index}
        return computed[OUTPUT].at(wanted)
