"""A CTC recogniser's graphs: one for whole clips and, where it can stream, one for a step."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from sayhear.models import framing
from sayhear.models.ctc import CtcConfig, CtcModel
from sayhear.models.framing import step_layout, why_not_exact
from sayhear.models.wav2vec2 import onnx as wav2vec2
from sayhear.nn.mel import MelConfig
from sayhear.nn.onnx.graph import Graph, Value, WeightsFile
from sayhear.nn.onnx.layers import Part, linear
from sayhear.nn.onnx.mel import band_energies, features_of
from sayhear.runtime.exported_folder import WEIGHTS_FILE, graph_file
from sayhear.tasks.ctc.exported import describe_recogniser
from sayhear.text.tokenizers import Tokenizer


def encode(part: Part, config: CtcConfig, features: Value, lengths: Value, extents: Value, context: int) -> Value:
    return config.encoder.onnx_graph(part / "encoder", features, config.features.width, lengths, extents, context)


def classify(part: Part, config: CtcConfig, encoded: Value, order: Sequence[int]) -> Value:
    weight, bias = (part[f"head.{leaf}"][list(order)] / config.temperature for leaf in ("weight", "bias"))
    return linear(encoded, weight, bias).op("LogSoftmax")


def _whole(graph: Graph, part: Part, model: CtcModel, context: int) -> None:
    config, front = model.config, model.config.features
    audio, samples = graph.input("audio", ("batch", "samples")), graph.input("lengths", ("batch",), np.int64)
    lengths, extents = front.lengths(samples), front.extents(samples)
    if isinstance(front, MelConfig):
        count, led_in = (
            front.extents(audio.size(1)),
            audio.pad(None, (front.lead_in_samples, 0)),
        )
        energies = band_energies(part / "features", front, led_in, samples * 0, count, samples)
        features = features_of(energies, front, lengths)
    else:
        features = wav2vec2.extract(part / "features", front, audio, samples)
    frames = framing.output_lengths(samples, config)
    encoded = encode(part, config, features, lengths, extents, context)[:, : frames.reduce("Max", 0)]
    graph.output("log_probs", classify(part, config, encoded, model.class_order), ("batch", "frames", model.blank + 1))
    graph.output("frame_lengths", frames, ("batch",))


def _step(graph: Graph, part: Part, model: CtcModel, context: int) -> None:
    config, front, encoder = model.config, model.config.features, model.config.encoder
    assert isinstance(front, MelConfig)
    audio, layout = graph.input("audio", ("batch", "samples")), step_layout(config, context)
    start, samples = (graph.input(name, ("batch",), np.int64) for name in ("start", "lengths"))
    shapes: list[tuple[int | str, ...]] = []

    def cache(frames: int | None, shape: tuple[int, ...]) -> Value:
        shapes.append(("batch", frames or f"history_{len(shapes)}", *shape))
        return graph.input(f"state_{len(shapes) - 1}", shapes[-1])

    count = (audio.size(1) - layout.overlap_samples) // front.hop_samples
    first = start * encoder.subsampling_factor - framing.stream_timing(config, context).lead_features
    lengths, extents = front.lengths(samples), front.extents(samples)
    features = features_of(
        band_energies(part / "features", front, audio, first, count, samples), front, lengths - first
    )
    encoded, caches = encoder.onnx_step(
        part / "encoder", features, front.width, lengths, extents, context, start, cache
    )
    graph.output("log_probs", classify(part, config, encoded, model.class_order), ("batch", "frames", model.blank + 1))
    graph.output("frame_lengths", framing.output_lengths(samples, config), ("batch",))
    for index, (kept, (batch, frames, *shape)) in enumerate(zip(caches, shapes, strict=True)):
        graph.output(
            f"next_state_{index}", kept, (batch, frames if isinstance(frames, int) else f"next_{frames}", *shape)
        )


def write_recogniser(folder: Path, model: CtcModel, tokenizer: Tokenizer, int8: bool) -> None:
    part, weights = Part.of(model, int8), WeightsFile(folder / WEIGHTS_FILE)
    for context in range(len(model.look_aheads_ms) or 1):
        _whole(graph := Graph(weights), part, model, context)
        graph.save(folder / graph_file("model", context))
        if not why_not_exact(model.config, context):
            _step(graph := Graph(weights), part, model, context)
            graph.save(folder / graph_file("step", context))
    describe_recogniser(folder, model, tokenizer, int8)
