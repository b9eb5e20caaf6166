"""Applying config files one after another, as `nnet3-init` does. A later line replaces one with the same name."""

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
from sayhear.tasks.hybrid.xconfig.components import Fields, Line, Width, line_settings, new_fields, required

Name = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_.-]*$")]

TRANSFORM, SCALE = "lda.mat", "presoftmax_prior_scale.vec"
_NODES = ("input-node", "component-node", "dim-range-node", "output-node")


def _node(kind: str, keys: Section) -> NodeConfig:
    name = required(keys, "name", Name)
    if kind == "input-node":
        return NodeConfig(kind="input", name=name, dim=required(keys, "dim", Width))
    if kind == "dim-range-node":
        source, offset = required(keys, "input-node", Name), required(keys, "dim-offset", NonNegativeInt)
        return NodeConfig(
            kind="dim-range", name=name, input=source, dim=required(keys, "dim", Width), dim_offset=offset
        )
    reads = required(keys, "input", str)
    parse(reads)  # to report a malformed descriptor with its line
    if kind == "component-node":
        return NodeConfig(kind="component", name=name, input=reads, component=required(keys, "component", Name))
    objective = keys.take("objective", Literal["linear", "quadratic"], "linear")
    return NodeConfig(kind="output", name=name, input=reads, objective=objective)


def _part(name: str, kind: str, fields: Fields, estimate: Literal["transform", "scale"] | None = None) -> Part:
    arrays = {tag: value for tag, value in fields.items() if isinstance(value, Tensor)}
    described: Fields = {}
    for tag, value in fields.items():
        if tag in arrays:
            described[tag] = {"shape": value.shape}
        elif value is not None:
            described[tag] = value if isinstance(value, tuple) else (value,)
    return Part(ComponentConfig.model_validate({"name": name, "kind": kind, "fields": described}), arrays, estimate)


class _NetworkBuilder:
    def __init__(self, folder: Path, transform: Line | None, warnings: list[str]) -> None:
        """`transform` is the one fixed affine component that is to be estimated."""
        self._folder, self._transform, self._warnings = folder, transform, warnings
        self._nodes: dict[str, NodeConfig] = {}
        self._lines: dict[str, Line] = {}
        self._parts: dict[str, Part] = {}

    def _width(self, reads: str, depth: int = 0) -> int:
        width = 0
        for name in (block[0].node for block in parse(reads)):
            if (node := self._nodes.get(name)) is None or node.kind == "output" or depth > len(self._nodes):
                raise ValueError(f"its node reads '{name}', which is no node before it; correct the name")
            if node.component:
                width += build_component(self._part_named(node.component, depth + 1).config).outputs
            else:
                width += node.dim
        return width

    def _read_array(self, written: str) -> Tensor:
        places = (Path(written), self._folder / Path(written).name)
        if not (path := next(filter(Path.is_file, places), None)):
            raise ValueError(f"{written} does not exist; restore it, or run in the recipe's folder")
        return torch.from_numpy(Reader(path.read_bytes(), path).array())

    def _fixed(self, name: str, kind: str, keys: Section, line: Line, depth: int) -> Part:
        """A layer whose values are read from a file, or are estimated from the data before training."""
        if not (reads := [node.input for node in self._nodes.values() if node.component == name]):
            raise ValueError(f"no node uses {name}; add a component-node, or remove this line")
        width = self._width(reads[0], depth)
        if kind == "FixedScale":
            file = required(keys, "scales", str)
            estimated = Path(file).name == SCALE or not Path(file).is_file()
            scales = torch.ones(width) if estimated else self._read_array(file).flatten()
            return _part(name, kind, {"Scales": scales}, "scale" if estimated else None)
        file = required(keys, "matrix", str)
        outputs = keys.take("output-dim", Width, width)
        estimated = line is self._transform
        if estimated and outputs > width:
            raise ValueError(f"the transform cannot make {outputs} values of {width}; lower its dim")
        matrix = torch.eye(outputs, width + 1) if estimated else torch.atleast_2d(self._read_array(file))
        fields = {"LinearParams": matrix[:, :-1], "BiasParams": matrix[:, -1]}
        return _part(name, kind, fields, "transform" if estimated else None)

    def _part_named(self, name: str, depth: int = 0) -> Part:
        if name not in self._lines:
            raise ValueError(f"there is no component '{name}'; correct the name")
        if name not in self._parts:
            line = self._lines[name]
            with line_settings(line, self._warnings) as keys:
                required(keys, "name", Name)
                kind = required(keys, "type", str).removesuffix("Component")
                if kind == "FixedScale" or (kind == "FixedAffine" and keys.given("matrix")):
                    self._parts[name] = self._fixed(name, kind, keys, line, depth)
                else:
                    self._parts[name] = _part(name, kind, new_fields(kind, keys))
        return self._parts[name]

    def apply(self, lines: Sequence[Line]) -> Stage:
        for line in lines:
            if line.kind == "component":
                name = line.values.get("name", "")
                self._lines[name] = line
                self._parts.pop(name, None)
            elif line.kind in _NODES:
                with line_settings(line, self._warnings) as keys:
                    node = _node(line.kind, keys)
                    self._nodes[node.name] = node
            else:
                raise SayhearError(
                    f"{line.place}: '{line.kind[:40]}' is unknown; {suggest(line.kind, ('component', *_NODES))}"
                )
        return Stage(tuple(self._nodes.values()), tuple(map(self._part_named, self._lines)))


def build_stages(files: Sequence[Sequence[Line]], folder: Path, warnings: list[str]) -> list[Stage]:
    """The network after each file. A matrix that is not where its line says is looked for in `folder`."""
    fixed = [line for lines in files for line in lines if line.kind == "component" and line.values.get("matrix")]
    named = [line for line in fixed if Path(line.values["matrix"]).name == TRANSFORM]
    builder = _NetworkBuilder(folder, next(iter(named or fixed), None), warnings)
    return [builder.apply(lines) for lines in files]
