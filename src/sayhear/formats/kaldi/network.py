"""The `<Nnet3>` part of a model: node lines as text, and then each component as tagged fields."""

from __future__ import annotations

import re
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sayhear.base.errors import SayhearError
from sayhear.formats.kaldi.stream import Reader, Writer
from sayhear.models.nnet3 import Network, NodeConfig
from sayhear.models.nnet3.components import KINDS, Shape

# A binary number does not say whether it is whole, so its tag must.
_WHOLE = {"Dim", "BlockDim", "InputDim", "OutputDim", "Rank", "RankIn", "RankOut", "RankInOut", "UpdatePeriod"}
_WHOLE |= {"ZeroingInterval", "RecurrenceInterval", "TimePeriod", "TimeMaskMaxFrames", "SpecAugmentMaxRegions"}
_WHOLE_IN_CLIP_GRADIENT = {"NumElementsClipped", "NumElementsProcessed", "NumSelfRepaired", "NumBackpropped"}
_DOUBLE = {"Count", "OderivCount", "NumDimsSelfRepaired", "NumDimsProcessed", "NumZeroingBoundaries"}
_DOUBLE |= {"NumElementsClipped", "NumElementsZeroed", "NumElementsProcessed"}
_LIST = "TimeOffsets"


def _node(line: str) -> dict[str, str]:
    kind, *parts = re.split(r"\s+([a-z-]+)=", line.strip())
    values = {
        key.replace("-node", "").replace("-", "_"): value for key, value in zip(parts[::2], parts[1::2], strict=True)
    }
    return {"kind": kind.removesuffix("-node"), **values}


def _node_line(node: NodeConfig) -> str:
    rest = {
        "input": f"dim={node.dim}",
        "component": f"component={node.component} input={node.input}",
        "dim-range": f"input-node={node.input} dim-offset={node.dim_offset} dim={node.dim}",
        "output": f"input={node.input} objective={node.objective}",
    }
    return f"{node.kind}-node name={node.name} {rest[node.kind]}\n"


def _scalars(reader: Reader, kind: str, tag: str) -> list[Any]:
    whole = tag in _WHOLE or (kind == "ClipGradient" and tag in _WHOLE_IN_CLIP_GRADIENT)
    values: list[Any] = []
    while (head := reader.peek()) != b"<":
        values.append(reader.flag() if head in (b"T", b"F") else reader.integer() if whole else reader.number())
    return values


def read_network(reader: Reader, source: object) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """The fields of a `NetworkConfig`, and that network's weights."""
    reader.token("<Nnet3>")
    nodes, components, weights = list(map(_node, reader.lines())), [], {}
    reader.token("<NumComponents>")
    for index in range(reader.integer()):
        reader.token("<ComponentName>")
        name, opening = reader.token(), reader.token()
        if (kind := opening.removeprefix("<").removesuffix("Component>")) not in KINDS:
            raise SayhearError(
                f"{source}: {name} is a {opening}, which is not supported; the kinds are {', '.join(KINDS)}"
            )
        fields: dict[str, Any] = {}
        while (tag := reader.token().strip("<>")) != f"/{kind}Component":
            if tag == _LIST:
                fields[tag] = reader.integers()
            elif reader.at_array():
                weights[f"components.{index}.{tag}"] = array = torch.from_numpy(reader.array())
                fields[tag] = {"shape": array.shape}
            else:
                fields[tag] = _scalars(reader, kind, tag)
        components.append({"name": name, "kind": kind, "fields": fields})
    reader.token("</Nnet3>")
    return {"nodes": nodes, "components": components}, weights


def write_network(writer: Writer, network: Network) -> None:
    lines = "".join(map(_node_line, network.config.nodes))
    writer.put("<Nnet3>", f"\n{lines}\n".encode(), "<NumComponents>", len(network.components))
    for config, component in zip(network.config.components, network.components, strict=True):
        writer.put("<ComponentName>", config.name, f"<{config.kind}Component>")
        for tag, value in config.fields.items():
            if isinstance(value, Shape):
                writer.put(f"<{tag}>", getattr(component, tag).cpu().numpy())
            elif tag == _LIST:
                writer.put(f"<{tag}>", [int(item) for item in value])
            else:
                writer.put(
                    f"<{tag}>", *(np.float64(v) if tag in _DOUBLE and isinstance(v, float) else v for v in value)
                )
        writer.put(f"</{config.kind}Component>")
    writer.put("</Nnet3>")
