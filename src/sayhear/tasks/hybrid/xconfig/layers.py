"""An xconfig, which has a line for each layer, as the config lines that it stands for.

Projected LSTMs. A positive `delay` runs backwards in time.

The layer types without a recurrence.

One layer of an xconfig while it is being spelt out as components and nodes.

An experiment's `configs/` folder: which of its files describe the network, and what its `vars` promise.
"""

from __future__ import annotations

import dataclasses
import itertools
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeFloat

from sayhear.base.errors import SayhearError, suggest
from sayhear.base.yaml_config import read_text
from sayhear.formats.keys import Section
from sayhear.models.nnet3.descriptors import arguments, parse
from sayhear.models.nnet3.network import OUTPUT
from sayhear.tasks.hybrid.xconfig.components import Line, Width, needed, pairs, read_lines, reading
from sayhear.tasks.hybrid.xconfig.stages import SCALE, Name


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


OptionalWidth = Annotated[int, Field(ge=-1, le=2**16)]  # 0 and -1 mean none


def width_or(layer: Layer, name: str, default: int) -> int:
    return max(int(layer.keys.take(name, OptionalWidth, 0)), 0) or default


def fixed_affine(layer: Layer) -> None:
    layer.width = width_or(layer, "dim", layer.width)
    layer.component("", "FixedAffine", matrix=needed(layer.keys, "affine-transform-file", str), output_dim=layer.width)
    layer.output = layer.node("", "", layer.output)


def _dropout(layer: Layer) -> None:
    keys, rate = layer.keys, layer.passed_on("dropout-proportion")
    continuous = keys.take("dropout-per-dim-continuous", bool, False)
    if keys.take("dropout-per-dim", bool, False):
        layer.then("dropout", "GeneralDropout", rate, continuous=continuous)
        return
    if continuous:
        keys.warn("dropout-per-dim-continuous", "has no effect without dropout-per-dim=true, as in Kaldi")
    layer.then("dropout", "Dropout", rate | layer.passed_on("dropout-per-frame"))


def relu(layer: Layer) -> None:
    """An affine component, and then the steps that the type names."""
    keys, steps, width = layer.keys, layer.kind.split("-")[1:-1], width_or(layer, "dim", layer.width)
    if bottleneck := width_or(layer, "bottleneck-dim", 0):
        options = layer.updatable() | {"orthonormal-constraint": 1.0} | layer.options("ng-linear-options")
        layer.project("linear", "Linear", bottleneck, options)
    options = layer.updatable() | layer.passed_on("bias-stddev") | layer.options("ng-affine-options")
    layer.project("affine", "NaturalGradientAffine", width, options)
    layer.relu()
    for step in steps:
        if step == "dropout":
            _dropout(layer)
        elif step == "batchnorm":
            layer.then(step, "BatchNorm", layer.passed_on("target-rms"))
        else:
            more = keys.take("add-log-stddev", bool, False)
            layer.then(step, "Normalize", layer.passed_on("target-rms"), add_log_stddev=more)
            layer.width += more
    # Recipes give one string of options to all of their layers.
    for name in ("dropout-proportion", "dropout-per-dim", "dropout-per-dim-continuous", "target-rms", "add-log-stddev"):
        if name in keys.unasked() and keys.given(name):
            keys.warn(name, f"has no effect on a {layer.kind}")


def factorised(layer: Layer) -> None:
    keys, reads, inputs, options = layer.keys, layer.output, layer.width, layer.updatable()
    width, bottleneck = needed(keys, "dim", Width), needed(keys, "bottleneck-dim", Width)
    stride, bypass = (
        keys.take("time-stride", int, 1),
        keys.take("bypass-scale", Annotated[float, Field(ge=-1, le=1)], 0.66),
    )
    context = keys.take("context", Literal["default", "left-only", "shift-left", "none"], "default")
    if bypass and width != inputs:
        raise ValueError(
            f"its input has {inputs} values and its dim is {width}; make them equal, or set bypass-scale=0"
        )
    back, ahead = (f"{-stride},0", f"0,{stride}") if stride and context != "none" else ("0", "0")
    layer.project("linear", "Tdnn", bottleneck, options, use_bias=False, time_offsets=back, orthonormal_constraint=-1.0)
    layer.project(
        "affine", "Tdnn", width, options, time_offsets={"shift-left": back, "left-only": "0"}.get(context, ahead)
    )
    layer.relu()
    layer.then("batchnorm", "BatchNorm")
    if (rate := keys.take("dropout-proportion", float, -1)) != -1:
        layer.then("dropout", "GeneralDropout", dropout_proportion=rate, continuous=True)
    if bypass:
        layer.output = f"Sum(Scale({bypass}, {reads}), {layer.output})"
        layer.then("noop", "NoOp")


def linear(layer: Layer) -> None:
    options = layer.updatable() | layer.passed_on("orthonormal-constraint", "param-stddev")
    layer.project("", "Linear", needed(layer.keys, "dim", Width), options)


def prefinal(layer: Layer) -> None:
    big, small, options = (
        needed(layer.keys, "big-dim", Width),
        needed(layer.keys, "small-dim", Width),
        layer.updatable(),
    )
    layer.project("affine", "NaturalGradientAffine", big, options)
    layer.relu()
    layer.then("batchnorm1", "BatchNorm")
    layer.project("linear", "Linear", small, options, orthonormal_constraint=-1.0)
    layer.then("batchnorm2", "BatchNorm")


def output(layer: Layer, targets: int) -> None:
    """Without a `dim` it has one output for each target."""
    keys, width = layer.keys, layer.keys.take("dim", Width, targets) or needed(layer.keys, "dim", Width)
    if bottleneck := width_or(layer, "bottleneck-dim", 0):
        size = keys.take("orthonormal-constraint", float, 1.0)
        options = {
            "max-change": 0.75,
            "orthonormal-constraint": size,
            "param-stddev": abs(size or 1) * layer.width**-0.5,
        }
        options |= layer.passed_on("l2-regularize", "learning-rate-factor") | layer.options("ng-linear-options")
        layer.project("linear", "Linear", bottleneck, options)
    options = layer.updatable(1.5) | {"param-stddev": 0.0, "bias-stddev": 0.0}
    options |= layer.passed_on("param-stddev", "bias-stddev") | layer.options("ng-affine-options")
    layer.project("affine", "NaturalGradientAffine", width, options)
    if keys.given("presoftmax-scale-file"):
        layer.component("fixed-scale", "FixedScale", scales=SCALE)
        layer.output = layer.node("fixed-scale", "fixed-scale", layer.output)
    if keys.take("include-log-softmax", bool, True):
        layer.then("log-softmax", "LogSoftmax")
    delay = keys.take("output-delay", int, 0)
    reads = f"Offset({layer.output}, {delay})" if delay else layer.output
    layer.line("output-node", name=layer.name, input=reads, objective=keys.take("objective-type", str, "linear"))


@dataclass(frozen=True)
class _Lstm:
    layer: Layer
    cells: int
    recurrent: int  # the part of the projection that is fed back
    projection: int
    delay: int
    dropout: float | None
    truncation: dict[str, Any]
    l2: dict[str, Any]

    @classmethod
    def of(cls, layer: Layer) -> _Lstm:
        keys, cells = layer.keys, needed(layer.keys, "cell-dim", Width)
        recurrent = width_or(layer, "recurrent-projection-dim", max(cells // 4, 1))
        projection = recurrent + width_or(layer, "non-recurrent-projection-dim", recurrent)
        delay, decay = keys.take("delay", int, -1), keys.take("decay-time", float, -1)
        if not delay or 0 <= decay <= abs(delay):
            raise ValueError("delay must not be 0, and decay-time must be longer than it; correct them")
        truncation = layer.passed_on("clipping-threshold", "zeroing-threshold", "zeroing-interval")
        truncation |= {"recurrence-interval": abs(delay), "scale": 1 - abs(delay) / decay if decay > 0 else 1.0}
        dropout = None if (rate := keys.take("dropout-proportion", float, -1)) == -1 else rate
        return cls(layer, cells, recurrent, projection, delay, dropout, truncation, layer.passed_on("l2-regularize"))

    def earlier(self, part: str) -> str:
        return f"IfDefined(Offset({self.layer.named(part)}, {self.delay}))"

    def finish(self, output: str, part: str) -> None:
        self.layer.output, self.layer.width = output, self.projection
        if "batchnorm" in self.layer.kind:
            self.layer.then(part, "BatchNorm")


def fast(layer: Layer) -> None:
    """All four gates in one affine component, and all that follows them in one more."""
    own = _Lstm.of(layer)
    cells, affine = own.cells, own.l2 | layer.options("ng-affine-options", "max-change=1.5")
    nonlinearity = own.l2 | layer.options("lstm-nonlinearity-options", "max-change=0.75")
    layer.component(
        "W_all", "NaturalGradientAffine", affine, input_dim=layer.width + own.recurrent, output_dim=4 * cells
    )
    layer.component(
        "lstm_nonlin", "LstmNonlinearity", nonlinearity, cell_dim=cells, use_dropout=own.dropout is not None
    )
    layer.component("cr_trunc", "BackpropTruncation", own.truncation, dim=cells + own.recurrent)
    mask = ""
    if own.dropout is not None:
        layer.component("dropout_mask", "DropoutMask", output_dim=3, dropout_proportion=own.dropout)
        mask = ", " + layer.node("dropout_mask", "dropout_mask", layer.named("dropout_mask"))
    layer.component("W_rp", "NaturalGradientAffine", affine, input_dim=cells, output_dim=own.projection)

    gates = layer.node("W_all", "W_all", f"Append({layer.output}, {own.earlier('r_trunc')})")
    both = layer.node("lstm_nonlin", "lstm_nonlin", f"Append({gates}, {own.earlier('c_trunc')}{mask})")
    cell, shown = layer.part_of("c", both, 0, cells), layer.part_of("m", both, cells, cells)
    projected = layer.node("rp", "W_rp", shown)
    state = layer.node("cr_trunc", "cr_trunc", f"Append({cell}, {layer.part_of('r', projected, 0, own.recurrent)})")
    layer.part_of("c_trunc", state, 0, cells)
    layer.part_of("r_trunc", state, cells, own.recurrent)
    own.finish(projected, "rp_batchnorm")


def plain(layer: Layer) -> None:
    """The same function from a component for each operation."""
    own = _Lstm.of(layer)
    cells, affine = own.cells, own.l2 | layer.options("ng-affine-options", "max-change=0.75")
    peephole = {"param-mean": 0.0, "param-stddev": 1.0} | own.l2
    peephole |= layer.options("ng-per-element-scale-options", "max-change=0.75")
    repair = {"self-repair-scale": layer.keys.take("self-repair-scale-nonlinearity", float, 1e-5)}
    per_frame = layer.keys.take("dropout-per-frame", bool, False)
    for gate in "ifoc":
        widths = {"input-dim": layer.width + own.recurrent, "output-dim": cells}
        layer.component(f"W_{gate}.xr", "NaturalGradientAffine", affine | widths)
        if gate != "c":
            layer.component(f"w_{gate}.c", "NaturalGradientPerElementScale", peephole, dim=cells)
    for part in "ifogh":
        layer.component(part, "Tanh" if part in "gh" else "Sigmoid", repair, dim=cells)
    if own.dropout is not None:
        layer.component("dropout", "Dropout", dim=cells, dropout_proportion=own.dropout, dropout_per_frame=per_frame)
    for part in ("c1", "c2", "m"):
        layer.component(part, "ElementwiseProduct", input_dim=2 * cells, output_dim=cells)
    layer.component("c", "BackpropTruncation", own.truncation, dim=cells)

    reads, gates = f"Append({layer.output}, {own.earlier('r_t')})", {}
    cell = layer.node("c_t", "c", f"Sum({layer.named('c1_t')}, {layer.named('c2_t')})")
    for gate in "ifo":
        given = layer.node(f"{gate}1_t", f"W_{gate}.xr", reads)
        seen = layer.node(f"{gate}2_t", f"w_{gate}.c", cell if gate == "o" else own.earlier("c_t"))
        opened = layer.node(f"{gate}_t" if own.dropout is None else f"{gate}_predrop_t", gate, f"Sum({given}, {seen})")
        gates[gate] = opened if own.dropout is None else layer.node(f"{gate}_t", "dropout", opened)
    squashed = layer.node("h_t", "h", cell)
    news = layer.node("g_t", "g", layer.node("g1_t", "W_c.xr", reads))
    layer.node("c1_t", "c1", f"Append({gates['f']}, {own.earlier('c_t')})")
    layer.node("c2_t", "c2", f"Append({gates['i']}, {news})")
    shown = layer.node("m_t", "m", f"Append({gates['o']}, {squashed})")
    layer.component("W_rp.m", "NaturalGradientAffine", affine, input_dim=cells, output_dim=own.projection)
    layer.component("r", "BackpropTruncation", own.truncation, dim=own.recurrent)
    projected = layer.node("rp_t", "W_rp.m", shown)
    layer.node("r_t", "r", layer.part_of("r_t_preclip", projected, 0, own.recurrent))
    own.finish(projected, "rp_t_batchnorm")


_INPUT, _FIXED, _OUTPUT = "input", "fixed-affine-layer", "output-layer"
_RELU_STEPS = ("", "-batchnorm", "-renorm", "-dropout", "-batchnorm-dropout", "-renorm-dropout")
_TYPES: dict[str, Callable[[Layer], None]] = {
    _FIXED: fixed_affine,
    **{f"relu{steps}-layer": relu for steps in _RELU_STEPS},
    "tdnnf-layer": factorised,
    "linear-component": linear,
    "prefinal-layer": prefinal,
    **dict.fromkeys(("lstmp-layer", "lstmp-batchnorm-layer"), plain),
    **dict.fromkeys(("fast-lstmp-layer", "fast-lstmp-batchnorm-layer"), fast),
}
# Of each descriptor, the arguments that are descriptors themselves.
_INNER = {"Append": slice(None), "Sum": slice(None), "Scale": slice(1, 2)}


class _Layers:
    def __init__(self, widths: Mapping[str, int], warnings: list[str]) -> None:
        self._widths, self._warnings = widths, warnings
        self.layers: dict[str, Layer] = {}
        self.unread: list[str] = []  # the hidden layers that no other reads yet

    def _output_of(self, name: str) -> str:
        readable = [own for own, layer in self.layers.items() if layer.kind != _OUTPUT]
        if back := re.fullmatch(r"\[\s*-(\d{1,4})\s*\]", name):
            if not 0 < int(back[1]) <= len(readable):
                raise ValueError(
                    f"{name} reaches back past the first layer; start with a line such as `input name=input`"
                )
            name = readable[-int(back[1])]
        if name not in readable:
            raise ValueError(f"reads '{name[:40]}', which is no layer before it; {suggest(name, readable)}")
        self.unread = [own for own in self.unread if own != name]
        return self.layers[name].output

    def _descriptor(self, text: str) -> str:
        """With layers' names as their nodes'. A bare number, or NAME@NUMBER, is an offset in time."""
        if call := re.fullmatch(r"(\w+)\s*\((.*)\)", text := text.strip()):
            parts, inner = arguments(call[2]), _INNER.get(call[1], slice(1))
            parts[inner] = map(self._descriptor, parts[inner])
            return f"{call[1]}({', '.join(parts)})"
        if not (moved := re.fullmatch(r"(?:(.+?)\s*@\s*)?([+-]?\d{1,9})", text)):
            return self._output_of(text)
        node = self._descriptor(moved[1] or "[-1]")
        return f"Offset({node}, {int(moved[2])})" if int(moved[2]) else node

    def spelt(self, line: Line) -> Layer:
        if line.kind not in (known := (_INPUT, *_TYPES, _OUTPUT)):
            raise SayhearError(
                f"{line.place}: the layer type '{line.kind[:40]}' is not supported; the types are {', '.join(known)}"
            )
        with reading(line, self._warnings) as keys:
            if (name := needed(keys, "name", Name)) in self.layers:
                raise ValueError(f"there already is a layer named '{name}'; rename one")
            if line.kind == _INPUT:
                width = keys.take("dim", Width, self._widths.get(name)) or needed(keys, "dim", Width)
                (layer := Layer(line, keys, name, name, width)).line("input-node", name=name, dim=width)
                return layer
            reads = self._descriptor(keys.take("input", str, "[-1]"))
            widths = {layer.output: layer.width for layer in self.layers.values()}
            layer = Layer(line, keys, name, reads, sum(widths[block[0].node] for block in parse(reads)))
            if line.kind == _OUTPUT:
                output(layer, self._widths[OUTPUT])
            else:
                _TYPES[line.kind](layer)
        return layer


def expand(text: str, source: object, widths: Mapping[str, int], grow: bool, warnings: list[str]) -> list[list[Line]]:
    """The config files that build the network: one, or to `grow` it, one for each hidden layer.

    `widths` are those of the data, for the inputs and the output that give no `dim`.
    """
    lines, network, files = read_lines(text, source), _Layers(widths, warnings), [list[Line]()]
    hidden = [line for line in lines if line.kind not in (_INPUT, _FIXED, _OUTPUT)]
    outputs = [line for line in lines if line.kind == _OUTPUT and line.values.get("name") == OUTPUT]
    for line in lines:
        layer = network.spelt(line)
        network.layers[layer.name] = layer
        files[-1] += layer.lines
        if line.kind == _OUTPUT and layer.name != OUTPUT:
            warnings.append(f"{line.place}: {layer.name} is not trained, as only the layer named '{OUTPUT}' is")
        if grow and outputs and line in hidden[:-1]:
            # Until the next layer comes, the output reads all loose ends, such as both directions of an LSTM.
            loose = [*network.unread, layer.name]
            reads = f"Append({', '.join(loose)})" if len(loose) > 1 else layer.name
            files[-1] += network.spelt(
                dataclasses.replace(outputs[0], values=outputs[0].values | {"input": reads})
            ).lines
            network.unread = loose
            files.append([])
    if not outputs:
        raise SayhearError(f"{source}: has no output; add a line such as `{_OUTPUT} name={OUTPUT}`")
    return files


XCONFIG = "network.xconfig"
_NUMBERS = {"num_hidden_layers": "layers", "num_targets": "targets"}
_NUMBERS |= {f"{prefix}{side}_context": side for prefix in ("", "model_") for side in ("left", "right")}


def read_vars(path: Path) -> dict[str, int]:
    """Those of `layers`, `targets`, `left` and `right` that it gives. The rest only repeats the config files."""
    found = {}
    for number, line in enumerate(read_text(path).splitlines() if path.is_file() else (), 1):
        name, sign, value = (part.strip() for part in line.partition("#")[0].partition("="))
        if (name and not sign) or (name in _NUMBERS and not re.fullmatch(r"\d{1,9}", value)):
            raise SayhearError(f"{path}:{number}: '{line.strip()[:40]}' is no setting; write name=NUMBER")
        if name in _NUMBERS:
            found[_NUMBERS[name]] = int(value)
    return found


def _lines(*paths: Path) -> list[Line]:
    return [line for path in paths if path.is_file() for line in read_lines(read_text(path), path)]


def read_configs(path: Path, widths: Mapping[str, int], grow: bool, warnings: list[str]) -> list[list[Line]]:
    """The config files that build the network, in order. `path` is the folder, or an xconfig."""
    if path.is_file():
        return expand(read_text(path), path, widths, grow, warnings)
    names = (path / f"layer{number}.config" for number in itertools.count(1))
    layers, xconfig = list(itertools.takewhile(Path.is_file, names)), path / XCONFIG
    promised = read_vars(path / "vars").get("layers", len(layers))
    if xconfig.is_file() and len(layers) < 2:  # Kaldi once expanded an xconfig into a single layer1.config
        return read_configs(xconfig, widths, grow, warnings)
    if layers and promised > len(layers):
        raise SayhearError(
            f"{path / 'vars'}: num_hidden_layers is {promised}, but layer{len(layers) + 1}.config is gone; restore it"
        )
    if layers:
        if xconfig.is_file():
            warnings.append(f"{xconfig}: is not used, as the layerN.config files beside it are; remove them to use it")
        if 0 < promised < len(layers):
            warnings.append(f"{layers[promised]}: is not used, as num_hidden_layers in vars is {promised}")
        return [_lines(path / "init.config", layers[0]), *map(_lines, layers[1 : promised or None])]
    if (path / "final.config").is_file():
        return [_lines(path / "init.config", path / "final.config")]
    raise SayhearError(f"{xconfig}: no such file; put the network's xconfig there")
