"""Applying config files one after another, as `nnet3-init` does. A name that comes again replaces what it named."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal

import torch
from pydantic import Field, NonNegativeInt
from torch import Tensor

from sayhear.base.errors import SayhearError, suggest
from sayhear.formats.kaldi.stream import Reader
from sayhear.formats.keys import Section
from sayhear.models.nnet3 import ComponentConfig, NodeConfig
from sayhear.models.nnet3.components import build_component
from sayhear.models.nnet3.descriptors import parse
from sayhear.models.nnet3.learner import Part, Stage
from sayhear.tasks.hybrid.xconfig.components import Fields, Line, Width, needed, new_fields, reading

Name = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_.-]*$")]

TRANSFORM, SCALE = "lda.mat", "presoftmax_prior_scale.vec"
_NODES = ("input-node", "component-node", "dim-range-node", "output-node")


def _node(kind: str, keys: Section) -> NodeConfig:
    name = needed(keys, "name", Name)
    if kind == "input-node":
        return NodeConfig(kind="input", name=name, dim=needed(keys, "dim", Width))
    if kind == "dim-range-node":
        source, offset = needed(keys, "input-node", Name), needed(keys, "dim-offset", NonNegativeInt)
        return NodeConfig(kind="dim-range", name=name, input=source, dim=needed(keys, "dim", Width), dim_offset=offset)
    parse(reads := needed(keys, "input", str))
    if kind == "component-node":
        return NodeConfig(kind="component", name=name, input=reads, component=needed(keys, "component", Name))
    objective = keys.take("objective", Literal["linear", "quadratic"], "linear")
    return NodeConfig(kind="output", name=name, input=reads, objective=objective)


def _part(name: str, kind: str, fields: Fields, estimate: Literal["transform", "scale"] | None = None) -> Part:
    arrays = {tag: value for tag, value in fields.items() if isinstance(value, Tensor)}
    described = {
        tag: {"shape": value.shape} if tag in arrays else value if isinstance(value, tuple) else (value,)
        for tag, value in fields.items()
        if value is not None
    }
    return Part(ComponentConfig.model_validate({"name": name, "kind": kind, "fields": described}), arrays, estimate)


class _Network:
    def __init__(self, folder: Path, transform: Line | None, warnings: list[str]) -> None:
        """`transform` is the one fixed affine component that is to be estimated."""
        self._folder, self._transform, self._warnings = folder, transform, warnings
        self._nodes, self._lines, self._parts = dict[str, NodeConfig](), dict[str, Line](), dict[str, Part]()

    def _width(self, reads: str, depth: int = 0) -> int:
        width = 0
        for name in (block[0].node for block in parse(reads)):
            if (node := self._nodes.get(name)) is None or node.kind == "output" or depth > len(self._nodes):
                raise ValueError(f"its node reads '{name}', which is no node before it; correct the name")
            width += (
                build_component(self._built(node.component, depth + 1).config).outputs if node.component else node.dim
            )
        return width

    def _stored(self, written: str) -> Tensor:
        if not (path := next((p for p in (Path(written), self._folder / Path(written).name) if p.is_file()), None)):
            raise ValueError(f"{written} does not exist; restore it, or run in the recipe's folder")
        return torch.from_numpy(Reader(path.read_bytes(), path).array())

    def _fixed(self, name: str, kind: str, keys: Section, line: Line, depth: int) -> Part:
        """A layer whose values lie in a file, or will once they have been measured."""
        if not (reads := [node.input for node in self._nodes.values() if node.component == name]):
            raise ValueError(f"no node uses {name}; add a component-node, or remove this line")
        width = self._width(reads[0], depth)
        if kind == "FixedScale":
            measured = Path(file := needed(keys, "scales", str)).name == SCALE or not Path(file).is_file()
            scales = torch.ones(width) if measured else self._stored(file).flatten()
            return _part(name, kind, {"Scales": scales}, "scale" if measured else None)
        file, outputs = needed(keys, "matrix", str), keys.take("output-dim", Width, width)
        if (measured := line is self._transform) and outputs > width:
            raise ValueError(f"the transform cannot make {outputs} values of {width}; lower its dim")
        matrix = torch.eye(outputs, width + 1) if measured else torch.atleast_2d(self._stored(file))
        fields = {"LinearParams": matrix[:, :-1], "BiasParams": matrix[:, -1]}
        return _part(name, kind, fields, "transform" if measured else None)

    def _built(self, name: str, depth: int = 0) -> Part:
        if name not in self._lines:
            raise ValueError(f"there is no component '{name}'; correct the name")
        if name not in self._parts:
            with reading(line := self._lines[name], self._warnings) as keys:
                needed(keys, "name", Name)
                kind = needed(keys, "type", str).removesuffix("Component")
                if kind == "FixedScale" or (kind == "FixedAffine" and keys.given("matrix")):
                    self._parts[name] = self._fixed(name, kind, keys, line, depth)
                else:
                    self._parts[name] = _part(name, kind, new_fields(kind, keys))
        return self._parts[name]

    def apply(self, lines: Sequence[Line]) -> Stage:
        for line in lines:
            if line.kind == "component":
                self._lines[name := line.values.get("name", "")] = line
                self._parts.pop(name, None)
            elif line.kind in _NODES:
                with reading(line, self._warnings) as keys:
                    node = _node(line.kind, keys)
                    self._nodes[node.name] = node
            else:
                raise SayhearError(
                    f"{line.place}: '{line.kind[:40]}' is unknown; {suggest(line.kind, ('component', *_NODES))}"
                )
        return Stage(tuple(self._nodes.values()), tuple(map(self._built, self._lines)))


def build_stages(files: Sequence[Sequence[Line]], folder: Path, warnings: list[str]) -> list[Stage]:
    """The network after each file. A matrix that is not where its line says is looked for in `folder`."""
    fixed = [line for lines in files for line in lines if line.kind == "component" and line.values.get("matrix")]
    named = [line for line in fixed if Path(line.values["matrix"]).name == TRANSFORM]
    network = _Network(folder, next(iter(named or fixed), None), warnings)
    return [network.apply(lines) for lines in files]
