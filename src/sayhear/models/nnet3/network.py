"""Running a network over chunks of frames. Each node is computed once, at the frames that the output needs.

The order in which a network's nodes can be computed, and the frames for which each has a value.

Sets of evenly spaced frames. Each is a `range`, so that reading one from another is a slice.
"""

from __future__ import annotations

import functools
import graphlib
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import torch
import torch.nn.functional as F
from pydantic import NonNegativeInt
from torch import Tensor, nn

from sayhear.base.schema import Config
from sayhear.models.nnet3.components import Component, ComponentConfig, build_component
from sayhear.models.nnet3.descriptors import Blocks, Term, parse, shifted


def _spacing(frames: range) -> int:
    return frames.step if len(frames) > 1 else 0


def moved(frames: range, by: int) -> range:
    return range(frames.start + by, frames.stop + by, frames.step)


def within(frames: range, start: int, end: int) -> range:
    return frames[len(range(frames.start, start, frames.step)) : len(range(frames.start, end, frames.step))]


def covering(first: range, second: range) -> range:
    """The smallest set that holds both."""
    if not first or not second:
        return first or second
    step = math.gcd(_spacing(first), _spacing(second), first.start - second.start) or 1
    return range(min(first.start, second.start), max(first[-1], second[-1]) + 1, step)


def with_history(frames: range, delay: int, start: int, end: int) -> range:
    """With all between `start` and `end` that a recurrence passes on its way there. A negative delay runs back."""
    step = math.gcd(_spacing(frames), delay)
    if delay < 0:
        return range(frames.start, end, step)
    return range(start + (frames.start - start) % step, frames[-1] + 1, step)


@dataclass(frozen=True)
class Run:
    """A node's (batch, frames, width) values, and the frames of the input that they belong to."""

    values: Tensor
    frames: range

    def at(self, wanted: range) -> Tensor:
        """With zeros before and after the frames that there are."""
        own = self.frames
        if wanted == own:
            return self.values
        if not (known := within(wanted, own.start, own[-1] + 1) if own else own):
            return self.values.new_zeros(len(self.values), len(wanted), self.values.shape[2])
        values = self.values[:, own.index(known[0]) : own.index(known[-1]) + 1 : _spacing(known) // own.step or 1]
        if len(known) == len(wanted):
            return values
        before = wanted.index(known[0])
        return F.pad(values, (0, 0, before, len(wanted) - before - len(known)))


Wiring = Mapping[str, Blocks]  # what each node reads; the network's inputs read nothing
Margins = tuple[float, float]  # frames that a node loses at the start and at the end of the input


def terms(blocks: Blocks) -> list[Term]:
    return [term for block in blocks for term in block]


def _sorted(needs: Mapping[str, set[str]]) -> list[str]:
    try:
        return list(graphlib.TopologicalSorter({name: sorted(own) for name, own in needs.items()}).static_order())
    except graphlib.CycleError as error:
        raise ValueError(f"{error.args[1][0]} depends on itself; a recurrence needs IfDefined(Offset(...))") from None


def _sources(wiring: Wiring, name: str) -> set[str]:
    found, waiting = set[str](), [name]
    while waiting:
        new = {term.node for term in terms(wiring[waiting.pop()])} - found
        found |= new
        waiting += new
    return found


def stages(wiring: Wiring, output: str) -> list[list[str]]:
    """All that `output` needs, in order. Nodes that feed one another across time are one stage."""
    sources = {name: _sources(wiring, name) for name in sorted(_sources(wiring, output) | {output})}
    leader = {name: min([name, *(other for other in own if name in sources[other])]) for name, own in sources.items()}
    needs: dict[str, set[str]] = {first: set() for first in leader.values()}
    now: dict[str, dict[str, set[str]]] = {first: {} for first in needs}
    for name, first in leader.items():
        read = terms(wiring[name])
        needs[first] |= {leader[term.node] for term in read} - {first}
        now[first][name] = {term.node for term in read if leader[term.node] == first and not term.offset}
    return [_sorted(now[first]) for first in _sorted(needs)]


def margins(wiring: Wiring, names: list[str], input_name: str) -> dict[str, Margins]:
    """A node that needs no frame of the input has a value everywhere, so it loses minus infinity."""
    required = {name: [t for t in terms(wiring[name]) if not (t.optional or t.timeless)] for name in names}
    found: dict[str, Margins] = {}
    for name in _sorted({name: {term.node for term in own} for name, own in required.items()}):
        least = 0 if name == input_name else -math.inf
        found[name] = (
            max([least, *(found[term.node][0] - term.offset for term in required[name])]),
            max([least, *(found[term.node][1] + term.offset for term in required[name])]),
        )
    return found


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


def _gather(blocks: Blocks, read: Callable[[Term], Tensor]) -> Tensor:
    sums = [
        functools.reduce(operator.add, (read(term) if term.scale == 1 else term.scale * read(term) for term in block))
        for block in blocks
    ]
    return sums[0] if len(sums) == 1 else torch.cat(sums, 2)


class Network(nn.Module):
    """Building one raises ValueError, with the node's name, for wiring that cannot be computed."""

    def __init__(self, config: NetworkConfig, components: Sequence[Component] | None = None) -> None:
        """`components` are those of the config, if they exist already."""
        super().__init__()
        self.config = config
        self._nodes = {node.name: node for node in config.nodes}
        self._components = {own.config.name: own for own in components or map(build_component, config.components)}
        self.components = nn.ModuleList(self._components.values())
        if len(self._nodes) < len(config.nodes) or len(self._components) < len(config.components):
            raise ValueError("two nodes or two components have one name; rename one")
        if not all(name in self._nodes and self._nodes[name].kind == name for name in (INPUT, OUTPUT)):
            raise ValueError(f"it needs an input node named '{INPUT}' and an output node named '{OUTPUT}'")
        self._wiring = {node.name: self._read_by(node) for node in config.nodes}
        self._stages = stages(self._wiring, OUTPUT)
        used = [name for stage in self._stages for name in stage]
        self._margins = margins(self._wiring, used, INPUT)
        if INPUT not in used or -math.inf in self._margins[OUTPUT]:
            raise ValueError(f"its output does not need its {INPUT}; correct the descriptors")
        for name in used:
            self._check(self._nodes[name])
        self._steps = [self._step_of(stage) for stage in self._stages]
        self._last_use = {
            term.node: index
            for index, stage in enumerate(self._stages)
            for name in stage
            for term in terms(self._wiring[name])
        }
        self._read_later = {
            term.node
            for stage in self._stages
            for name in stage
            for term in terms(self._wiring[name])
            if term.node not in stage
        }
        self._cached_plan = functools.lru_cache(16)(self._plan)

        self.recurrent = any(self._steps)
        self.used = {self._nodes[name].component for name in used} - {""}  # components that the output needs
        self.context = (max(int(self._margins[OUTPUT][0]), 0), max(int(self._margins[OUTPUT][1]), 0))
        self.inputs, self.outputs = self._width(INPUT), self._width(OUTPUT)
        self.ivector_width = self._width(IVECTOR) if IVECTOR in used else 0

    def _component(self, node: NodeConfig) -> Component:
        return self._components[node.component]

    def _read_by(self, node: NodeConfig) -> Blocks:
        try:
            blocks = [] if node.kind == "input" else parse(node.input)
            if unknown := [term.node for term in terms(blocks) if term.node not in self._nodes]:
                raise ValueError(f"reads '{unknown[0]}', which is no node; correct the name")
            if node.kind != "component":
                return blocks
            if node.component not in self._components:
                raise ValueError(f"has no component '{node.component}'; correct the name")
            return [block for offset in self._component(node).offsets for block in shifted(blocks, offset)]
        except ValueError as error:
            raise ValueError(f"{node.name}: {error}") from None

    def _width(self, name: str) -> int:
        if (node := self._nodes[name]).kind == "output":
            return sum(self._width(block[0].node) for block in self._wiring[name])
        return self._component(node).outputs if node.kind == "component" else node.dim

    def _check(self, node: NodeConfig) -> None:
        blocks = self._wiring[node.name]
        if node.kind == "input" and node.name not in (INPUT, IVECTOR):
            raise ValueError(f"{node.name}: the only inputs that can be given are '{INPUT}' and '{IVECTOR}'")
        for term in terms(blocks):
            if self._nodes[term.node].kind == "output" or term.timeless != (term.node == IVECTOR):
                raise ValueError(
                    f"{node.name}: cannot read {term.node} in this way; use ReplaceIndex for {IVECTOR} alone"
                )
        if any(len({self._width(term.node) for term in block}) > 1 for block in blocks):
            raise ValueError(f"{node.name}: sums nodes of different widths; correct its descriptor")
        given = sum(self._width(block[0].node) for block in blocks)
        if node.kind == "component" and given != (
            needed := self._component(node).inputs * len(self._component(node).offsets)
        ):
            raise ValueError(f"{node.name}: is given {given} values, but its component takes {needed}; correct one")
        if node.kind == "dim-range" and node.dim_offset + node.dim > given:
            raise ValueError(f"{node.name}: reaches past the {given} values that it reads; correct its range")

    def _step_of(self, stage: list[str]) -> int:
        """How many frames a recurrence can take at once; negative if it runs backwards, and 0 for a plain node."""
        delays = {-term.offset for name in stage for term in terms(self._wiring[name]) if term.node in stage} - {0}
        bounded = {self._margins[name] for name in stage} - {(-math.inf, -math.inf)}
        if delays and (min(delays) * max(delays) < 0 or len(bounded) != 1):
            raise ValueError(f"{stage[0]}: this recurrence is not supported; it must run one way, over the same frames")
        return math.gcd(*delays) * (-1 if min(delays, default=0) < 0 else 1)

    def _apply_node(self, name: str, x: Tensor) -> Tensor:
        if (node := self._nodes[name]).kind == "component":
            x = self._component(node)(x)
        return x[:, :, node.dim_offset : node.dim_offset + node.dim] if node.kind == "dim-range" else x

    def _plan(self, frames: int, wanted: range) -> list[range]:
        """For each stage, the frames of an input of this length at which it must be computed."""
        needed, plan = {OUTPUT: wanted}, []
        for stage, step in zip(reversed(self._stages), reversed(self._steps), strict=True):
            lost = max(self._margins[name] for name in stage)
            # A node that has values everywhere is computed as far as any reader can reach.
            start, end = (int(lost[0]), frames - int(lost[1])) if lost[0] > -math.inf else (-frames, 2 * frames)
            own = within(functools.reduce(covering, (needed.get(name, range(0)) for name in stage)), start, end)
            plan.append(own := with_history(own, step, start, end) if step and own else own)
            for term in (term for name in stage for term in terms(self._wiring[name])):
                needed[term.node] = covering(needed.get(term.node, range(0)), moved(own, term.offset))
        return plan[::-1]

    def cost(self, frames: int, wanted: range) -> int:
        """About how many multiplications it takes to compute the output at the `wanted` frames."""
        return sum(
            len(own) * max((tensor.numel() for tensor in self._component(node).state_dict().values()), default=0)
            for stage, own in zip(self._stages, self._plan(frames, wanted), strict=True)
            for node in map(self._nodes.__getitem__, stage)
            if node.kind == "component"
        )

    def _recur(
        self,
        stage: list[str],
        step: int,
        frames: range,
        outside: Callable[[Term, range], Tensor],
        learned: range | None,
    ) -> dict[str, Run]:
        """Frames are taken `step` at a time. A last piece that runs past the end is cut off again."""
        size, order = abs(step) // frames.step, step // abs(step)
        pieces = math.ceil(len(frames) / size)
        first = frames.start if step > 0 else frames[-1] + frames.step - pieces * abs(step)
        padded = range(first, first + pieces * abs(step), frames.step)
        done: dict[str, list[Tensor]] = {name: [] for name in stage}
        given: dict[Term, tuple[Tensor, ...]] = {
            term: outside(term, padded).split(size, 1)[::order]
            for name in stage
            for term in terms(self._wiring[name])
            if term.node not in done
        }
        like = next(iter(given.values()))[0]

        def read(piece: int, term: Term) -> Tensor:
            if term.node not in done:
                return given[term][piece]
            earlier = piece + term.offset // step
            return done[term.node][earlier] if earlier >= 0 else like.new_zeros(len(like), size, self._width(term.node))

        for piece, start in enumerate(padded[::size][::order]):
            learns = learned is None or learned.start - abs(step) < start < learned.stop
            with torch.set_grad_enabled(learns and torch.is_grad_enabled()):
                for name in stage:
                    x = _gather(self._wiring[name], functools.partial(read, piece))
                    done[name].append(self._apply_node(name, x))
        used = [name for name in stage if name in self._read_later]
        return {name: Run(Run(torch.cat(done[name][::order], 1), padded).at(frames), frames) for name in used}

    def forward(
        self,
        features: Tensor,
        ivectors: Tensor | None = None,
        wanted: range | None = None,
        learned: range | None = None,
    ) -> Tensor:
        """(batch, frames, inputs), with (batch, width) i-vectors, to the output at the `wanted` frames.

        Those are by default all that have their `context`. A recurrence passes gradients only within `learned`.
        """
        length = features.shape[1]
        wanted = wanted or range(self.context[0], length - self.context[1])
        runs = {INPUT: Run(features, range(length))}

        def read(term: Term, frames: range) -> Tensor:
            if not term.timeless:
                return runs[term.node].at(moved(frames, term.offset))
            assert ivectors is not None
            return ivectors[:, None].expand(-1, len(frames), -1)

        plan = self._cached_plan(length, wanted)
        for index, (stage, step, frames) in enumerate(zip(self._stages, self._steps, plan, strict=True)):
            if (name := stage[0]) in (INPUT, IVECTOR):
                continue
            if not frames:
                runs |= {own: Run(features.new_zeros(len(features), 0, self._width(own)), frames) for own in stage}
            elif step:
                runs |= self._recur(stage, step, frames, read, learned)
            elif blocks := self._wiring[name]:
                runs[name] = Run(
                    self._apply_node(name, _gather(blocks, functools.partial(read, frames=frames))), frames
                )
            else:
                runs[name] = Run(self._apply_node(name, features.new_zeros(len(features), len(frames), 0)), frames)
            runs = {name: run for name, run in runs.items() if self._last_use.get(name, math.inf) > index}
        return runs[OUTPUT].at(wanted)
