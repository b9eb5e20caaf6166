"""One layer of an xconfig while it is being spelt out as components and nodes."""

from __future__ import annotations

from typing import Any

from pydantic import NonNegativeFloat

from sayhear.formats.keys import Section
from sayhear.tasks.hybrid.xconfig.lines import Line, pairs


class Layer:
    """`output` and `width` are those of the latest node, which the next component reads unless it is told another."""

    def __init__(self, line: Line, keys: Section, name: str, reads: str, width: int) -> None:
        self.kind, self.keys, self.name, self.output, self.width = line.kind, keys, name, reads, width
        self.lines: list[Line] = []
        self._place = line.place

    def line(self, kind: str, **values: Any) -> None:
        self.lines.append(Line(kind, {key.replace("_", "-"): value for key, value in values.items()}, self._place))

    def passed_on(self, *names: str) -> dict[str, Any]:
        """Settings that go to a component as they are, to be checked there."""
        return {name: self.keys.values[name] for name in names if self.keys.given(name)}

    def options(self, name: str, default: str = "") -> dict[str, Any]:
        """A setting that holds further settings."""
        return pairs(self.keys.take(name, str, default), self._place)

    def updatable(self, max_change: float = 0.75) -> dict[str, Any]:
        own = {"max-change": self.keys.take("max-change", NonNegativeFloat, max_change)}
        return own | self.passed_on("l2-regularize", "learning-rate-factor")

    def named(self, part: str) -> str:
        return f"{self.name}.{part}" if part else self.name

    def component(self, part: str, kind: str, more: dict[str, Any] | None = None, **values: Any) -> None:
        self.line("component", **(more or {}) | {"name": self.named(part), "type": f"{kind}Component"} | values)

    def node(self, part: str, component: str, reads: str) -> str:
        self.line("component-node", name=self.named(part), component=self.named(component), input=reads)
        return self.named(part)

    def part_of(self, part: str, node: str, offset: int, width: int) -> str:
        self.line("dim-range-node", name=self.named(part), input_node=node, dim_offset=offset, dim=width)
        return self.named(part)

    def then(self, part: str, kind: str, more: dict[str, Any] | None = None, **values: Any) -> None:
        """Add a component that keeps the width."""
        self.component(part, kind, more, dim=self.width, **values)
        self.output = self.node(part, part, self.output)

    def project(self, part: str, kind: str, width: int, more: dict[str, Any] | None = None, **values: Any) -> None:
        self.component(part, kind, more, input_dim=self.width, output_dim=width, **values)
        self.output, self.width = self.node(part, part, self.output), width

    def relu(self) -> None:
        self.then("relu", "RectifiedLinear", {"self-repair-scale": 1e-5} | self.passed_on("self-repair-scale"))
