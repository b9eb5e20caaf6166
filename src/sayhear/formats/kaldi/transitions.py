"""The transition model with which a `.mdl` file opens."""

from __future__ import annotations

from typing import Any

import numpy as np

from sayhear.formats.kaldi.stream import Reader, Writer
from sayhear.models.hybrid import TransitionsConfig

_NONE = -1


def _text_state(reader: Reader) -> dict[str, Any]:
    reader.integer()
    classes, arcs = [_NONE, _NONE], []
    while (
        tag := reader.token("<PdfClass>", "<ForwardPdfClass>", "<SelfLoopPdfClass>", "<Transition>", "</State>")
    ) != "</State>":
        if tag == "<Transition>":
            arcs.append((reader.integer(), reader.number()))
        elif tag == "<SelfLoopPdfClass>":
            classes[1] = reader.integer()
        else:
            classes = [reader.integer()] * 2
    return {"pdf_classes": classes, "arcs": arcs}


def _text_topologies(reader: Reader) -> list[dict[str, Any]]:
    topologies = []
    while reader.takes("<TopologyEntry>"):
        reader.token("<ForPhones>")
        phones, states = [], []
        while not reader.takes("</ForPhones>"):
            phones.append(reader.integer())
        while reader.token("<State>", "</TopologyEntry>") == "<State>":
            states.append(_text_state(reader))
        topologies.append({"phones": phones, "states": states})
    return topologies


def _binary_topologies(reader: Reader) -> list[dict[str, Any]]:
    _, entry_of_phone = reader.integers(), reader.integers()
    if two_classes := (count := reader.integer()) == _NONE:
        count = reader.integer()
    topologies = []
    for entry in range(count):
        states = []
        for _ in range(reader.integer()):
            forward = reader.integer()
            classes = (forward, reader.integer() if two_classes else forward)
            arcs = [(reader.integer(), reader.number()) for _ in range(reader.integer())]
            states.append({"pdf_classes": classes, "arcs": arcs})
        topologies.append({"phones": [p for p, own in enumerate(entry_of_phone) if own == entry], "states": states})
    return topologies


def read_transitions(reader: Reader) -> dict[str, Any]:
    """The fields of a `TransitionsConfig`."""
    reader.token("<TransitionModel>")
    reader.token("<Topology>")
    topologies = _binary_topologies(reader) if reader.binary else _text_topologies(reader)
    reader.token("</Topology>")
    tag = reader.token("<Triples>", "<Tuples>")
    rows = ([reader.integer() for _ in range(3 + (tag == "<Tuples>"))] for _ in range(reader.integer()))
    tuples = [(*row[:3], row[-1]) for row in rows]
    reader.token(tag.replace("<", "</"))
    reader.token("<LogProbs>")
    log_probs = reader.array().tolist()
    reader.token("</LogProbs>")
    reader.token("</TransitionModel>")
    return {"topologies": topologies, "tuples": tuples, "log_probs": log_probs}


def write_transitions(writer: Writer, config: TransitionsConfig) -> None:
    entries = {phone: entry for entry, topology in enumerate(config.topologies) for phone in topology.phones}
    two_classes = config.is_chain
    writer.put("<TransitionModel>", "<Topology>", sorted(entries))
    writer.put([entries.get(phone, _NONE) for phone in range(max(entries) + 1)])
    writer.put(*[_NONE] * two_classes, len(config.topologies))
    for topology in config.topologies:
        writer.put(len(topology.states))
        for state in topology.states:
            writer.put(*state.pdf_classes[: 1 + two_classes], len(state.arcs), *(v for arc in state.arcs for v in arc))
    name = "Tuples" if two_classes else "Triples"
    writer.put("</Topology>", f"<{name}>", len(config.tuples))
    writer.put(*(value for row in config.tuples for value in row[: 3 + two_classes]), f"</{name}>")
    writer.put("<LogProbs>", np.array(config.log_probs, np.float32), "</LogProbs>", "</TransitionModel>")
