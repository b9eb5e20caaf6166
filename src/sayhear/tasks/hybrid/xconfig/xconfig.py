"""An xconfig, which has a line for each layer, as the config lines that it stands for."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Callable, Mapping

from sayhear.base.errors import SayhearError, suggest
from sayhear.models.nnet3.descriptors import arguments, parse
from sayhear.models.nnet3.network import OUTPUT
from sayhear.tasks.hybrid.xconfig import feed_forward, lstm
from sayhear.tasks.hybrid.xconfig.components import Width
from sayhear.tasks.hybrid.xconfig.layer import Layer
from sayhear.tasks.hybrid.xconfig.lines import Line, needed, read_lines, reading
from sayhear.tasks.hybrid.xconfig.stages import Name

_INPUT, _FIXED, _OUTPUT = "input", "fixed-affine-layer", "output-layer"
_RELU_STEPS = ("", "-batchnorm", "-renorm", "-dropout", "-batchnorm-dropout", "-renorm-dropout")
_TYPES: dict[str, Callable[[Layer], None]] = {
    _FIXED: feed_forward.fixed_affine,
    **{f"relu{steps}-layer": feed_forward.relu for steps in _RELU_STEPS},
    "tdnnf-layer": feed_forward.factorised,
    "linear-component": feed_forward.linear,
    "prefinal-layer": feed_forward.prefinal,
    **dict.fromkeys(("lstmp-layer", "lstmp-batchnorm-layer"), lstm.plain),
    **dict.fromkeys(("fast-lstmp-layer", "fast-lstmp-batchnorm-layer"), lstm.fast),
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
                feed_forward.output(layer, self._widths[OUTPUT])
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
