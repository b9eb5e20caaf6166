"""A mel CTC model in the form of sherpa-onnx's NeMo CTC models.

sherpa-onnx computes the features itself, always in one way apart from the rate and the count of bands. The graphs
begin by turning those into the model's own as nearly as they can, and do any normalising themselves.
"""

from __future__ import annotations

import math
from pathlib import Path

import numpy as np

from sayhear.base.errors import SayhearError, error_list
from sayhear.models import framing
from sayhear.models.ctc import CtcModel
from sayhear.nn.mel import MelConfig, MelFeatures
from sayhear.nn.onnx.graph import Array, Graph, Value, concat
from sayhear.nn.onnx.layers import Part
from sayhear.nn.onnx.mel import features_of
from sayhear.runtime.exported_folder import FORMAT_VERSION, graph_file
from sayhear.tasks.ctc.export import classify, encode
from sayhear.text.tokenizers import Tokenizer

TOKENS = "tokens.txt"

_LARGEST_BYTES = 2**31 - 2**24  # of one ONNX file
_FLOOR = float(np.finfo(np.float32).eps)  # sherpa-onnx raises any lower energy to this, or in a stream adds half of it
_NOT_ENDED = 2**40


def their_features(config: MelConfig) -> MelConfig:
    """The nearest that our settings come to those of sherpa-onnx."""
    rate, window = config.sample_rate, config.sample_rate // 40
    sizes = {"window_samples": window, "hop_samples": rate // 100, "fft_samples": 1 << (window - 1).bit_length()}
    return MelConfig.model_validate(sizes | {"sample_rate": rate, "bands": config.bands, "window": "periodic_hann"})


def _fitting(model: CtcModel, source: object) -> MelConfig:
    if not isinstance(config := model.config.features, MelConfig):
        raise SayhearError(f"{source}: hears the waveform, and sherpa-onnx would give it mel features; use --to onnx")
    hop_ms = 1000 * config.hop_samples / config.sample_rate
    theirs = {
        f"a multiple of 10 ms between frames, and the model {hop_ms:g}": hop_ms % 10 or config.sample_rate % 100,
        "bands from 0 Hz to half the rate": config.low_hz or config.high_hz not in (None, config.sample_rate / 2),
        f"a pre-emphasis of 0.97, and the model {config.preemphasis:g}": not math.isclose(config.preemphasis, 0.97),
        f"the magnitudes to the power of 2, and the model of {config.power:g}": config.power != 2,
    }
    if unlike := [f"sherpa-onnx's features have {what}; use --to onnx" for what, differs in theirs.items() if differs]:
        raise error_list(source, unlike)
    return config


def gains(model: CtcModel, config: MelConfig) -> Array:
    """How much more of a flat spectrum's energy each band has in the model's features than in sherpa-onnx's."""
    ours, theirs = (
        (own.filters.sum(1) * own.window.square().sum()).numpy().astype(np.float64)
        for own in (model.features, MelFeatures(their_features(config)))
        if isinstance(own, MelFeatures)
    )
    return np.asarray(ours / np.maximum(theirs, 1e-20))


def _energies(given: Value, model: CtcModel, config: MelConfig, streamed: bool = False) -> Value:
    """From their (batch, bands, frames) logarithms to the model's (batch, frames, bands) energies."""
    energies = given.transpose(0, 2, 1).op("Exp")
    if streamed:
        energies = (energies - _FLOOR / 2).at_least(0)
    else:  # what was raised to the floor lay somewhere below it
        energies = energies.where(energies > 1.001 * _FLOOR, _FLOOR / 3)
    energies = energies * gains(model, config)
    if (every := 100 * config.hop_samples // config.sample_rate) == 1:
        return energies
    # Their frames are centred between ours, so two neighbours make one of ours, with a longer window.
    return (energies[:, ::every] + energies.pad(None, (1, 0), None, mode="edge")[:, :-1:every]) / 2


def _metadata(model: CtcModel, config: MelConfig) -> dict[str, object]:
    return {
        "model_type": "EncDecCTCModelBPE",
        "subsampling_factor": round(model.frame_seconds * 100),
        "normalize_type": "",
        "feat_dim": config.bands,
        "sample_rate": config.sample_rate,
        "sayhear_format_version": FORMAT_VERSION,
    }


def _whole(graph: Graph, part: Part, model: CtcModel, config: MelConfig) -> dict[str, object]:
    given = graph.input("audio_signal", ("batch", config.bands, "frames"))
    every, counts = 100 * config.hop_samples // config.sample_rate, graph.input("length", ("batch",), np.int64)
    lengths, multiple = ((counts + every - 1) // every).at_least(1), max(config.pad_to, 1)
    extents = (lengths + (multiple - config.keep_last_frame)) // multiple * multiple
    energies = _energies(given, model, config)
    energies = energies.pad(None, (0, (extents.reduce("Max", 0) - energies.size(1)).at_least(0)), None, mode="edge")
    encoded = encode(part, model.config, features_of(energies, config, lengths), lengths, extents, 0)
    log_probs = classify(part, model.config, encoded, range(model.blank + 1))
    graph.output("logprobs", log_probs, ("batch", "output_frames", model.blank + 1))
    return {"vocab_size": model.blank + 1}


def _step(graph: Graph, part: Part, model: CtcModel, config: MelConfig, context: int) -> dict[str, object]:
    """sherpa-onnx carries two arrays and a count between steps, without looking into them.

    One array holds all of the encoder's caches, the other the features that a step begins early with.
    """
    encoder = model.config.encoder
    layout, lead = (
        framing.step_layout(model.config, context),
        framing.stream_timing(model.config, context).lead_features,
    )
    frames = layout.chunk_frames * round(model.frame_seconds * 100)
    given = graph.input("audio_signal", ("batch", config.bands, frames))
    counts = graph.input("length", ("batch",), np.int64)
    packed = graph.input("cache_last_channel", ("batch", 1, 1, "values"))
    earlier = graph.input("cache_last_time", ("batch", 1, lead + 1, config.width))
    start, size = graph.input("cache_last_channel_len", ("batch",), np.int64), 0

    def cache(count: int | None, shape: tuple[int, ...]) -> Value:
        nonlocal size
        assert count is not None
        first, size = size, size + count * math.prod(shape)
        return packed[:, :, :, first:size].reshape(-1, count, *shape)

    endless = counts * 0 + _NOT_ENDED
    new = features_of(_energies(given, model, config, streamed=True), config, endless)
    features = concat([earlier.squeeze(1), new], 1)
    chunk = features[:, 1 : 1 + layout.chunk_frames * encoder.subsampling_factor]
    encoded, caches = encoder.onnx_step(part / "encoder", chunk, config.width, endless, endless, context, start, cache)
    log_probs = classify(part, model.config, encoded, range(model.blank + 1))
    if layout.delay_frames:
        begun = (start[:, None] + np.arange(layout.chunk_frames) >= layout.delay_frames)[:, :, None]
        log_probs = log_probs.where(begun, np.r_[np.full(model.blank, -100.0), 0])
    graph.output("logprobs", log_probs, ("batch", layout.chunk_frames, model.blank + 1))
    graph.output("encoded_lengths", counts * 0 + layout.chunk_frames, ("batch",))
    kept = concat([own.reshape(0, 1, 1, -1) for own in caches], 3)
    graph.output("cache_last_channel_next", kept, ("batch", 1, 1, size))
    graph.output("cache_last_time_next", features[:, None, -lead - 1 :], ("batch", 1, lead + 1, config.width))
    graph.output("cache_last_channel_next_len", start + layout.chunk_frames, ("batch",))
    shapes = {"channel": (1, 1, size), "time": (1, lead + 1, config.width)}
    sizes = {f"cache_last_{name}_dim{axis}": own for name in shapes for axis, own in enumerate(shapes[name], 1)}
    return sizes | {"window_size": frames, "chunk_shift": frames, "vocab_size": model.blank}


def _tokens(tokenizer: Tokenizer, source: object) -> str:
    """A line's first word is the symbol, in which a leading ▁ is a space."""
    symbols = list(tokenizer.symbols)
    if tokenizer.kind == "wordpiece":
        symbols = [own[2:] if own.startswith("##") and own != "##" else f"▁{own}" for own in symbols]
    symbols = ["▁" if own.isspace() else own or f"<unused{index}>" for index, own in enumerate(symbols)]
    if spaced := [own for own in symbols if own == "<blk>" or len(own.split()) > 1]:
        raise SayhearError(f"{source}: {TOKENS} cannot hold the symbol {spaced[0]!r}; use --to onnx")
    return "".join(f"{symbol} {index}\n" for index, symbol in enumerate([*symbols, "<blk>"]))


def streaming_contexts(model: CtcModel) -> list[int]:
    """Those whose caches have a fixed size."""
    return [
        index
        for index, timing in enumerate(model.config.encoder.stream_timings)
        if timing and timing.history is not None and not framing.why_not_exact(model.config, index)
    ]


def write_sherpa(folder: Path, model: CtcModel, tokenizer: Tokenizer, int8: bool, source: object) -> list[str]:
    """Returns warnings."""
    config, part = _fitting(model, source), Part.of(model, int8)
    (folder / TOKENS).write_bytes(_tokens(tokenizer, source).encode())
    metadata = _whole(graph := Graph(), part, model, config)
    if graph.embedded_bytes > _LARGEST_BYTES:
        raise SayhearError(f"{source}: is over the 2 GB that one ONNX file holds; add --int8, or use --to onnx")
    graph.save(folder / graph_file("model"), _metadata(model, config) | metadata)
    for context in streaming_contexts(model):
        metadata = _step(graph := Graph(), part, model, config, context)
        graph.save(folder / graph_file("streaming", context), _metadata(model, config) | metadata)
    window_ms, hop_ms = (1000 * own / config.sample_rate for own in (config.window_samples, config.hop_samples))
    if (window_ms, hop_ms) == (25, 10) and "hann" in config.window:
        return []
    return [
        f"its features have a {config.window} window of {window_ms:g} ms every {hop_ms:g} ms. They are estimated from "
        "sherpa-onnx's, of 25 ms every 10 ms, so some words may differ; score it on your own clips"
    ]


def sherpa_usage(model: CtcModel) -> str:
    features = model.config.features
    assert isinstance(features, MelConfig)
    arguments = f'model="model.onnx", tokens="{TOKENS}", sample_rate={model.sample_rate}, feature_dim={features.bands}'
    return f"In sherpa-onnx: OfflineRecognizer.from_nemo_ctc({arguments})"
