"""Expanding an xconfig, which has a line for each layer, into Kaldi's config lines of components and nodes.

Each layer type is a function that adds lines to a `_Layer`. `read_configs` also reads the files of an experiment's
`configs/` folder that Kaldi has already expanded.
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
from sayhear.tasks.hybrid.xconfig.components import Line, Width, line_settings, parse_pairs, read_lines, required
from sayhear.tasks.hybrid.xconfig.stages import SCALE, Name


class _Layer:
    """The config lines of one layer so far. `output` and `width` describe its latest node, which the next reads."""

    def __init__(self, line: Line, keys: Section, name: str, reads: str, width: int) -> None:
        self.kind, self.keys, self.name, self.output, self.width = line.kind, keys, name, reads, width
        self.lines: list[Line] = []
        self._place = line.place

    def line(self, kind: str, **values: Any) -> None:
        self.lines.append(Line(kind, {key.replace("_", "-"): value for key, value in values.items()}, self._place))

    def forwarded(self, *names: str) -> dict[str, Any]:
        """Settings that go to a component unchanged, and are checked there."""
        return {name: self.keys.values[name] for name in names if self.keys.given(name)}

    def options(self, name: str, default: str = "") -> dict[str, Any]:
        """A setting whose value is further `key=value` pairs."""
        return parse_pairs(self.keys.take(name, str, default), self._place)

    def updatable(self, max_change: float = 0.75) -> dict[str, Any]:
        limit = {"max-change": self.keys.take("max-change", NonNegativeFloat, max_change)}
        return limit | self.forwarded("l2-regularize", "learning-rate-factor")

    def named(self, part: str) -> str:
        return f"{self.name}.{part}" if part else self.name

    def component(self, part: str, kind: str, more: dict[str, Any] | None = None, **values: Any) -> None:
        self.line("component", **(more or {}) | {"name": self.named(part), "type": f"{kind}Component"} | values)

    def node(self, part: str, component: str, reads: str) -> str:
        self.line("component-node", name=self.named(part), component=self.named(component), input=reads)
        return self.named(part)

    def dim_range(self, part: str, node: str, offset: int, width: int) -> str:
        self.line("dim-range-node", name=self.named(part), input_node=node, dim_offset=offset, dim=width)
        return self.named(part)

    def append(self, part: str, kind: str, more: dict[str, Any] | None = None, **values: Any) -> None:
        """Add a component that keeps the width."""
        self.component(part, kind, more, dim=self.width, **values)
        self.output = self.node(part, part, self.output)

    def project(self, part: str, kind: str, width: int, more: dict[str, Any] | None = None, **values: Any) -> None:
        self.component(part, kind, more, input_dim=self.width, output_dim=width, **values)
        self.output, self.width = self.node(part, part, self.output), width

    def relu(self) -> None:
        self.append("relu", "RectifiedLinear", {"self-repair-scale": 1e-5} | self.forwarded("self-repair-scale"))


_OptionalWidth = Annotated[int, Field(ge=-1, le=2**16)]  # 0 and -1 mean none


def _width_or(layer: _Layer, name: str, default: int) -> int:
    return max(int(layer.keys.take(name, _OptionalWidth, 0)), 0) or default


def _fixed_affine(layer: _Layer) -> None:
    layer.width = _width_or(layer, "dim", layer.width)
    layer.component(
        "", "FixedAffine", matrix=required(layer.keys, "affine-transform-file", str), output_dim=layer.width
    )
    layer.output = layer.node("", "", layer.output)


def _dropout(layer: _Layer) -> None:
    keys = layer.keys
    rate = layer.forwarded("dropout-proportion")
    continuous = keys.take("dropout-per-dim-continuous", bool, False)
    if keys.take("dropout-per-dim", bool, False):
        layer.append("dropout", "GeneralDropout", rate, continuous=continuous)
        return
    if continuous:
        keys.warn("dropout-per-dim-continuous", "has no effect without dropout-per-dim=true, as in Kaldi")
    layer.append("dropout", "Dropout", rate | layer.forwarded("dropout-per-frame"))


def _relu(layer: _Layer) -> None:
    """An affine component, and then the steps that the type names."""
    keys = layer.keys
    steps = layer.kind.split("-")[1:-1]
    width = _width_or(layer, "dim", layer.width)
    if bottleneck := _width_or(layer, "bottleneck-dim", 0):
        options = layer.updatable() | {"orthonormal-constraint": 1.0} | layer.options("ng-linear-options")
        layer.project("linear", "Linear", bottleneck, options)
    options = layer.updatable() | layer.forwarded("bias-stddev") | layer.options("ng-affine-options")
    layer.project("affine", "NaturalGradientAffine", width, options)
    layer.relu()
    for step in steps:
        if step == "dropout":
            _dropout(layer)
        elif step == "batchnorm":
            layer.append(step, "BatchNorm", layer.forwarded("target-rms"))
        else:
            add_log_stddev = keys.take("add-log-stddev", bool, False)
            layer.append(step, "Normalize", layer.forwarded("target-rms"), add_log_stddev=add_log_stddev)
            if add_log_stddev:
                layer.width += 1
    # Recipes give one string of options to all of their layers.
    for name in ("dropout-proportion", "dropout-per-dim", "dropout-per-dim-continuous", "target-rms", "add-log-stddev"):
        if name in keys.unasked() and keys.given(name):
            keys.warn(name, f"has no effect on a {layer.kind}")


def _tdnnf(layer: _Layer) -> None:
    keys = layer.keys
    reads, inputs = layer.output, layer.width
    options = layer.updatable()
    width, bottleneck = required(keys, "dim", Width), required(keys, "bottleneck-dim", Width)
    stride = keys.take("time-stride", int, 1)
    bypass = keys.take("bypass-scale", Annotated[float, Field(ge=-1, le=1)], 0.66)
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
    layer.append("batchnorm", "BatchNorm")
    if (rate := keys.take("dropout-proportion", float, -1)) != -1:
        layer.append("dropout", "GeneralDropout", dropout_proportion=rate, continuous=True)
    if bypass:
        layer.output = f"Sum(Scale({bypass}, {reads}), {layer.output})"
        layer.append("noop", "NoOp")


def _linear(layer: _Layer) -> None:
    options = layer.updatable() | layer.forwarded("orthonormal-constraint", "param-stddev")
    layer.project("", "Linear", required(layer.keys, "dim", Width), options)


def _prefinal(layer: _Layer) -> None:
    big, small = required(layer.keys, "big-dim", Width), required(layer.keys, "small-dim", Width)
    options = layer.updatable()
    layer.project("affine", "NaturalGradientAffine", big, options)
    layer.relu()
    layer.append("batchnorm1", "BatchNorm")
    layer.project("linear", "Linear", small, options, orthonormal_constraint=-1.0)
    layer.append("batchnorm2", "BatchNorm")


def _output(layer: _Layer, targets: int) -> None:
    """An output layer. Without a `dim`, it has one output for each target."""
    keys = layer.keys
    width = keys.take("dim", Width, targets) or required(keys, "dim", Width)
    if bottleneck := _width_or(layer, "bottleneck-dim", 0):
        size = keys.take("orthonormal-constraint", float, 1.0)
        options = {
            "max-change": 0.75,
            "orthonormal-constraint": size,
            "param-stddev": abs(size or 1) * layer.width**-0.5,
        }
        options |= layer.forwarded("l2-regularize", "learning-rate-factor") | layer.options("ng-linear-options")
        layer.project("linear", "Linear", bottleneck, options)
    options = layer.updatable(1.5) | {"param-stddev": 0.0, "bias-stddev": 0.0}
    options |= layer.forwarded("param-stddev", "bias-stddev") | layer.options("ng-affine-options")
    layer.project("affine", "NaturalGradientAffine", width, options)
    if keys.given("presoftmax-scale-file"):
        layer.component("fixed-scale", "FixedScale", scales=SCALE)
        layer.output = layer.node("fixed-scale", "fixed-scale", layer.output)
    if keys.take("include-log-softmax", bool, True):
        layer.append("log-softmax", "LogSoftmax")
    delay = keys.take("output-delay", int, 0)
    reads = f"Offset({layer.output}, {delay})" if delay else layer.output
    layer.line("output-node", name=layer.name, input=reads, objective=keys.take("objective-type", str, "linear"))


@dataclass(frozen=True)
class _Lstm:
    """The settings that both LSTM types share. A positive `delay` runs backwards in time."""

    layer: _Layer
    cells: int
    recurrent: int  # the part of the projection that is fed back
    projection: int
    delay: int
    dropout: float | None
    truncation: dict[str, Any]
    l2: dict[str, Any]

    @classmethod
    def of(cls, layer: _Layer) -> _Lstm:
        keys = layer.keys
        cells = required(keys, "cell-dim", Width)
        recurrent = _width_or(layer, "recurrent-projection-dim", max(cells // 4, 1))
        projection = recurrent + _width_or(layer, "non-recurrent-projection-dim", recurrent)
        delay = keys.take("delay", int, -1)
        decay = keys.take("decay-time", float, -1)
        if not delay or 0 <= decay <= abs(delay):
            raise ValueError("delay must not be 0, and decay-time must be longer than it; correct them")
        truncation = layer.forwarded("clipping-threshold", "zeroing-threshold", "zeroing-interval")
        truncation |= {"recurrence-interval": abs(delay), "scale": 1 - abs(delay) / decay if decay > 0 else 1.0}
        rate = keys.take("dropout-proportion", float, -1)
        dropout = None if rate == -1 else rate
        return cls(layer, cells, recurrent, projection, delay, dropout, truncation, layer.forwarded("l2-regularize"))

    def delayed(self, part: str) -> str:
        return f"IfDefined(Offset({self.layer.named(part)}, {self.delay}))"

    def finish(self, output: str, part: str) -> None:
        self.layer.output, self.layer.width = output, self.projection
        if "batchnorm" in self.layer.kind:
            self.layer.append(part, "BatchNorm")


def _fast_lstm(layer: _Layer) -> None:
    """A projected LSTM with one affine component for all four gates, and one component for all that follows."""
    lstm = _Lstm.of(layer)
    cells = lstm.cells
    affine = lstm.l2 | layer.options("ng-affine-options", "max-change=1.5")
    nonlinearity = lstm.l2 | layer.options("lstm-nonlinearity-options", "max-change=0.75")
    layer.component(
        "W_all", "NaturalGradientAffine", affine, input_dim=layer.width + lstm.recurrent, output_dim=4 * cells
    )
    layer.component(
        "lstm_nonlin", "LstmNonlinearity", nonlinearity, cell_dim=cells, use_dropout=lstm.dropout is not None
    )
    layer.component("cr_trunc", "BackpropTruncation", lstm.truncation, dim=cells + lstm.recurrent)
    mask = ""
    if lstm.dropout is not None:
        layer.component("dropout_mask", "DropoutMask", output_dim=3, dropout_proportion=lstm.dropout)
        mask = ", " + layer.node("dropout_mask", "dropout_mask", layer.named("dropout_mask"))
    layer.component("W_rp", "NaturalGradientAffine", affine, input_dim=cells, output_dim=lstm.projection)

    gates = layer.node("W_all", "W_all", f"Append({layer.output}, {lstm.delayed('r_trunc')})")
    both = layer.node("lstm_nonlin", "lstm_nonlin", f"Append({gates}, {lstm.delayed('c_trunc')}{mask})")
    cell, hidden_state = layer.dim_range("c", both, 0, cells), layer.dim_range("m", both, cells, cells)
    projected = layer.node("rp", "W_rp", hidden_state)
    state = layer.node("cr_trunc", "cr_trunc", f"Append({cell}, {layer.dim_range('r', projected, 0, lstm.recurrent)})")
    layer.dim_range("c_trunc", state, 0, cells)
    layer.dim_range("r_trunc", state, cells, lstm.recurrent)
    lstm.finish(projected, "rp_batchnorm")


def _plain_lstm(layer: _Layer) -> None:
    """A projected LSTM with a component for each operation."""
    lstm = _Lstm.of(layer)
    cells = lstm.cells
    affine = lstm.l2 | layer.options("ng-affine-options", "max-change=0.75")
    peephole = {"param-mean": 0.0, "param-stddev": 1.0} | lstm.l2
    peephole |= layer.options("ng-per-element-scale-options", "max-change=0.75")
    repair = {"self-repair-scale": layer.keys.take("self-repair-scale-nonlinearity", float, 1e-5)}
    per_frame = layer.keys.take("dropout-per-frame", bool, False)
    for gate in "ifoc":
        widths = {"input-dim": layer.width + lstm.recurrent, "output-dim": cells}
        layer.component(f"W_{gate}.xr", "NaturalGradientAffine", affine | widths)
        if gate != "c":
            layer.component(f"w_{gate}.c", "NaturalGradientPerElementScale", peephole, dim=cells)
    for part in "ifogh":
        layer.component(part, "Tanh" if part in "gh" else "Sigmoid", repair, dim=cells)
    if lstm.dropout is not None:
        layer.component("dropout", "Dropout", dim=cells, dropout_proportion=lstm.dropout, dropout_per_frame=per_frame)
    for part in ("c1", "c2", "m"):
        layer.component(part, "ElementwiseProduct", input_dim=2 * cells, output_dim=cells)
    layer.component("c", "BackpropTruncation", lstm.truncation, dim=cells)

    reads = f"Append({layer.output}, {lstm.delayed('r_t')})"
    gates = {}
    cell = layer.node("c_t", "c", f"Sum({layer.named('c1_t')}, {layer.named('c2_t')})")
    for gate in "ifo":
        from_input = layer.node(f"{gate}1_t", f"W_{gate}.xr", reads)
        from_cell = layer.node(f"{gate}2_t", f"w_{gate}.c", cell if gate == "o" else lstm.delayed("c_t"))
        opened = layer.node(
            f"{gate}_t" if lstm.dropout is None else f"{gate}_predrop_t", gate, f"Sum({from_input}, {from_cell})"
        )
        gates[gate] = opened if lstm.dropout is None else layer.node(f"{gate}_t", "dropout", opened)
    squashed = layer.node("h_t", "h", cell)
    candidate = layer.node("g_t", "g", layer.node("g1_t", "W_c.xr", reads))
    layer.node("c1_t", "c1", f"Append({gates['f']}, {lstm.delayed('c_t')})")
    layer.node("c2_t", "c2", f"Append({gates['i']}, {candidate})")
    hidden_state = layer.node("m_t", "m", f"Append({gates['o']}, {squashed})")
    layer.component("W_rp.m", "NaturalGradientAffine", affine, input_dim=cells, output_dim=lstm.projection)
    layer.component("r", "BackpropTruncation", lstm.truncation, dim=lstm.recurrent)
    projected = layer.node("rp_t", "W_rp.m", hidden_state)
    layer.node("r_t", "r", layer.dim_range("r_t_preclip", projected, 0, lstm.recurrent))
    lstm.finish(projected, "rp_t_batchnorm")


_INPUT, _FIXED, _OUTPUT = "input", "fixed-affine-layer", "output-layer"
_RELU_STEPS = ("", "-batchnorm", "-renorm", "-dropout", "-batchnorm-dropout", "-renorm-dropout")
_LAYER_TYPES: dict[str, Callable[[_Layer], None]] = {
    _FIXED: _fixed_affine,
    **{f"relu{steps}-layer": _relu for steps in _RELU_STEPS},
    "tdnnf-layer": _tdnnf,
    "linear-component": _linear,
    "prefinal-layer": _prefinal,
    **dict.fromkeys(("lstmp-layer", "lstmp-batchnorm-layer"), _plain_lstm),
    **dict.fromkeys(("fast-lstmp-layer", "fast-lstmp-batchnorm-layer"), _fast_lstm),
}
# Which arguments of a descriptor are descriptors themselves, if not only the first.
_DESCRIPTOR_ARGUMENTS = {"Append": slice(None), "Sum": slice(None), "Scale": slice(1, 2)}


class _Expander:
    def __init__(self, widths: Mapping[str, int], warnings: list[str]) -> None:
        self._widths, self._warnings = widths, warnings
        self.layers: dict[str, _Layer] = {}
        self.loose_ends: list[str] = []  # the hidden layers that no other reads yet

    def _output_of(self, name: str) -> str:
        readable = [other for other, layer in self.layers.items() if layer.kind != _OUTPUT]
        if back := re.fullmatch(r"\[\s*-(\d{1,4})\s*\]", name):
            if not 0 < int(back[1]) <= len(readable):
                raise ValueError(
                    f"{name} reaches back past the first layer; start with a line such as `input name=input`"
                )
            name = readable[-int(back[1])]
        if name not in readable:
            raise ValueError(f"reads '{name[:40]}', which is no layer before it; {suggest(name, readable)}")
        self.loose_ends = [other for other in self.loose_ends if other != name]
        return self.layers[name].output

    def _descriptor(self, text: str) -> str:
        """Replace layers' names by their output nodes. A bare number, or NAME@NUMBER, is an offset in time."""
        text = text.strip()
        if call := re.fullmatch(r"(\w+)\s*\((.*)\)", text):
            parts = arguments(call[2])
            inner = _DESCRIPTOR_ARGUMENTS.get(call[1], slice(1))
            parts[inner] = map(self._descriptor, parts[inner])
            return f"{call[1]}({', '.join(parts)})"
        if not (offset := re.fullmatch(r"(?:(.+?)\s*@\s*)?([+-]?\d{1,9})", text)):
            return self._output_of(text)
        node = self._descriptor(offset[1] or "[-1]")
        return f"Offset({node}, {int(offset[2])})" if int(offset[2]) else node

    def expand_line(self, line: Line) -> _Layer:
        known = (_INPUT, *_LAYER_TYPES, _OUTPUT)
        if line.kind not in known:
            raise SayhearError(
                f"{line.place}: the layer type '{line.kind[:40]}' is not supported; the types are {', '.join(known)}"
            )
        with line_settings(line, self._warnings) as keys:
            if (name := required(keys, "name", Name)) in self.layers:
                raise ValueError(f"there already is a layer named '{name}'; rename one")
            if line.kind == _INPUT:
                width = keys.take("dim", Width, self._widths.get(name)) or required(keys, "dim", Width)
                layer = _Layer(line, keys, name, name, width)
                layer.line("input-node", name=name, dim=width)
                return layer
            reads = self._descriptor(keys.take("input", str, "[-1]"))
            widths = {layer.output: layer.width for layer in self.layers.values()}
            layer = _Layer(line, keys, name, reads, sum(widths[block[0].node] for block in parse(reads)))
            if line.kind == _OUTPUT:
                _output(layer, self._widths[OUTPUT])
            else:
                _LAYER_TYPES[line.kind](layer)
        return layer


def expand(text: str, source: object, widths: Mapping[str, int], grow: bool, warnings: list[str]) -> list[list[Line]]:
    """The config files that build the network: one, or to `grow` it, one for each hidden layer.

    `widths` are those of the data, for the inputs and the output that give no `dim`.
    """
    lines = read_lines(text, source)
    expander = _Expander(widths, warnings)
    files: list[list[Line]] = [[]]
    hidden = [line for line in lines if line.kind not in (_INPUT, _FIXED, _OUTPUT)]
    outputs = [line for line in lines if line.kind == _OUTPUT and line.values.get("name") == OUTPUT]
    for line in lines:
        layer = expander.expand_line(line)
        expander.layers[layer.name] = layer
        files[-1] += layer.lines
        if line.kind == _OUTPUT and layer.name != OUTPUT:
            warnings.append(f"{line.place}: {layer.name} is not trained, as only the layer named '{OUTPUT}' is")
        if grow and outputs and line in hidden[:-1]:
            # Until the next layer comes, the output reads all loose ends, such as both directions of an LSTM.
            loose = [*expander.loose_ends, layer.name]
            reads = f"Append({', '.join(loose)})" if len(loose) > 1 else layer.name
            temporary_output = dataclasses.replace(outputs[0], values=outputs[0].values | {"input": reads})
            files[-1] += expander.expand_line(temporary_output).lines
            expander.loose_ends = loose
            files.append([])
    if not outputs:
        raise SayhearError(f"{source}: has no output; add a line such as `{_OUTPUT} name={OUTPUT}`")
    return files


XCONFIG = "network.xconfig"
_NUMBERS = {"num_hidden_layers": "layers", "num_targets": "targets"}
_NUMBERS |= {f"{prefix}{side}_context": side for prefix in ("", "model_") for side in ("left", "right")}


def read_vars(path: Path) -> dict[str, int]:
    """The values of `layers`, `targets`, `left` and `right` in a `vars` file. Its other lines repeat the configs."""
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
    layers = list(itertools.takewhile(Path.is_file, names))
    xconfig = path / XCONFIG
    declared = read_vars(path / "vars").get("layers", len(layers))
    if xconfig.is_file() and len(layers) < 2:  # Kaldi once expanded an xconfig into a single layer1.config
        return read_configs(xconfig, widths, grow, warnings)
    if layers and declared > len(layers):
        raise SayhearError(
            f"{path / 'vars'}: num_hidden_layers is {declared}, but layer{len(layers) + 1}.config is gone; restore it"
        )
    if layers:
        if xconfig.is_file():
            warnings.append(f"{xconfig}: is not used, as the layerN.config files beside it are; remove them to use it")
        if 0 < declared < len(layers):
            warnings.append(f"{layers[declared]}: is not used, as num_hidden_layers in vars is {declared}")
        return [_lines(path / "init.config", layers[0]), *map(_lines, layers[1 : declared or None])]
    if (path / "final.config").is_file():
        return [_lines(path / "init.config", path / "final.config")]
    raise SayhearError(f"{xconfig}: no such file; put the network's xconfig there")
