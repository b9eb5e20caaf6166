"""A CTC recogniser's graphs: one for whole clips and, where it can stream, one for a step."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from sayhear.audio import Samples
from sayhear.models import framing
from sayhear.models.ctc import CtcConfig, CtcModel
from sayhear.models.framing import step_layout, why_not_exact
from sayhear.models.wav2vec2 import onnx as wav2vec2
from sayhear.nn.mel import MelConfig
from sayhear.nn.onnx.graph import Graph, Value, WeightsFile
from sayhear.nn.onnx.layers import Part, linear
from sayhear.nn.onnx.mel import band_energies, features_of
from sayhear.runtime.exported_folder import WEIGHTS_FILE, graph_file
from sayhear.runtime.onnx_session import Array
from sayhear.tasks.ctc.exported import ExportedCtc, describe_recogniser
from sayhear.tasks.ctc.networks import StreamState, TorchCtc, padded
from sayhear.tasks.export_checks import (
    TOLERANCE,
    Check,
    alike_scores,
    largest_difference,
    spoken_clips,
)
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


def _streamed(exported: ExportedCtc, context: int, clips: list[Samples]) -> list[Array]:
    """Each stream starts a round after the one before, so that streams of several ages share steps."""
    engine, tracks, frames = (
        exported.cached_engine(context),
        [StreamState() for _ in clips],
        [list[Array]() for _ in clips],
    )
    size = exported.sample_rate // 3 + 1
    for turn in range(max(map(len, clips)) // size + len(clips) + 1):
        for age, (track, clip) in enumerate(zip(tracks, clips, strict=True)):
            if turn >= age:
                track.add(clip[track.samples : track.samples + size])
                track.ended = track.samples == len(clip)
        while rows := [row for row, track in enumerate(tracks) if engine.ready(track)]:
            for row, own in zip(rows, engine.step([tracks[row] for row in rows]), strict=True):
                frames[row].append(own)
    return [np.concatenate(own) for own in frames]


def check_recogniser(folder: Path, model: CtcModel, int8: bool) -> list[Check]:
    exported, clips, checks = ExportedCtc(folder), spoken_clips(model.sample_rate), list[Check]()
    audio, lengths = padded(clips[1:], torch.device("cpu"))
    for context, look_ahead in enumerate(model.look_aheads_ms or [None]):
        chosen = context if model.look_aheads_ms else None
        wanted = [TorchCtc(model).log_probs([clip], chosen)[0] for clip in clips]
        together, counts = exported.wholes[context](audio=audio.numpy(), lengths=lengths.numpy())
        batched = [exported.blank_last(row[:count]) for row, count in zip(together, counts, strict=True)]
        found, rounding = [*exported.log_probs(clips, context), *batched], 0.0
        if not int8 and largest_difference(found, [*wanted, *wanted[1:]]) > TOLERANCE:
            # A very sure model magnifies rounding in its least likely classes. The next float up shows how much.
            rounding = largest_difference(
                [TorchCtc(model).log_probs([np.nextafter(clip, np.float32(1))], chosen)[0] for clip in clips], wanted
            )
        setting = f" with {look_ahead:g} ms of look-ahead" if look_ahead is not None else ""
        what = f"log-probabilities of {len(clips)} clips, alone and batched{setting}"
        checks += alike_scores(what, found, [*wanted, *wanted[1:]], int8, rounding)
        if context in exported.steps:
            checks += alike_scores("the same, streamed", _streamed(exported, context, clips), wanted, int8, rounding)
    return checks
