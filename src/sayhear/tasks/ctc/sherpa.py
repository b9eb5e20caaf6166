"""Exporting a mel CTC model in the form of sherpa-onnx's NeMo CTC models, and checking that export.

sherpa-onnx computes the features itself, and only their sample rate and number of bands can be set. So the graphs
begin by converting those features to the model's, as nearly as they can, and do any normalising themselves.
"""

from __future__ import annotations

import math
from pathlib import Path

import numpy as np
import torch

from sayhear.audio import Samples
from sayhear.base.errors import SayhearError, error_list
from sayhear.models.ctc import CtcModel
from sayhear.nn.mel import MelConfig, MelFeatures
from sayhear.nn.onnx.graph import Array, Graph, Value, concat
from sayhear.nn.onnx.layers import Part
from sayhear.nn.onnx.mel import features_of
from sayhear.runtime.exported_folder import FORMAT_VERSION, graph_file
from sayhear.runtime.onnx_session import Session
from sayhear.tasks.ctc.export import classify, encode
from sayhear.tasks.ctc.networks import TorchCtc, padded
from sayhear.tasks.export_checks import Check, alike_scores, spoken_clips
from sayhear.text.tokenizers import Tokenizer

TOKENS = "tokens.txt"

_LARGEST_BYTES = 2**31 - 2**24  # of one ONNX file
_FLOOR = float(np.finfo(np.float32).eps)  # sherpa-onnx raises any lower energy to this, or in a stream adds half of it
_NOT_ENDED = 2**40


# The checks use loud clips, because the graphs cannot recover an energy that lies below the floor.
_CHECK_GAIN = 1000


def write_sherpa(folder: Path, model: CtcModel, tokenizer: Tokenizer, int8: bool, source: object) -> list[str]:
    """Write the graphs and tokens.txt, and return warnings."""
    config = _require_suitable_features(model, source)
    part = Part.of(model, int8)
    (folder / TOKENS).write_bytes(_tokens_file(tokenizer, source).encode())
    graph = Graph()
    metadata = _clip_graph(graph, part, model, config)
    if graph.embedded_bytes > _LARGEST_BYTES:
        raise SayhearError(f"{source}: is over the 2 GB that one ONNX file holds; add --int8, or use --to onnx")
    graph.save(folder / graph_file("model"), _metadata(model, config) | metadata)
    for context in _streaming_contexts(model):
        graph = Graph()
        metadata = _step_graph(graph, part, model, config, context)
        graph.save(folder / graph_file("streaming", context), _metadata(model, config) | metadata)
    window_ms, hop_ms = (1000 * samples / config.sample_rate for samples in (config.window_samples, config.hop_samples))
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


def their_features(config: MelConfig) -> MelConfig:
    """The settings that come nearest to the features of sherpa-onnx."""
    rate = config.sample_rate
    window = rate // 40  # 25 ms
    sizes = {"window_samples": window, "hop_samples": rate // 100, "fft_samples": 1 << (window - 1).bit_length()}
    return MelConfig.model_validate(sizes | {"sample_rate": rate, "bands": config.bands, "window": "periodic_hann"})


def _require_suitable_features(model: CtcModel, source: object) -> MelConfig:
    config = model.config.features
    if not isinstance(config, MelConfig):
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


def _band_gains(model: CtcModel, config: MelConfig) -> Array:
    """How much more of a flat spectrum's energy each band has in the model's features than in sherpa-onnx's."""
    ours, theirs = (
        (features.filters.sum(1) * features.window.square().sum()).numpy().astype(np.float64)
        for features in (model.features, MelFeatures(their_features(config)))
        if isinstance(features, MelFeatures)
    )
    return np.asarray(ours / np.maximum(theirs, 1e-20))


def _stride(config: MelConfig) -> int:
    """How many of sherpa-onnx's 10 ms frames make one of the model's."""
    return 100 * config.hop_samples // config.sample_rate


def _energies(given: Value, model: CtcModel, config: MelConfig, streamed: bool = False) -> Value:
    """From sherpa-onnx's (batch, bands, frames) logarithms to the model's (batch, frames, bands) energies."""
    energies = given.transpose(0, 2, 1).op("Exp")
    if streamed:
        energies = (energies - _FLOOR / 2).at_least(0)
    else:  # what was raised to the floor lay somewhere below it
        energies = energies.where(energies > 1.001 * _FLOOR, _FLOOR / 3)
    energies = energies * _band_gains(model, config)
    stride = _stride(config)
    if stride == 1:
        return energies
    # Their frames are centred between ours, so two neighbours make one of ours, with a longer window.
    return (energies[:, ::stride] + energies.pad(None, (1, 0), None, mode="edge")[:, :-1:stride]) / 2


def _metadata(model: CtcModel, config: MelConfig) -> dict[str, object]:
    return {
        "model_type": "EncDecCTCModelBPE",
        "subsampling_factor": round(model.frame_seconds * 100),
        "normalize_type": "",
        "feat_dim": config.bands,
        "sample_rate": config.sample_rate,
        "sayhear_format_version": FORMAT_VERSION,
    }


def _clip_graph(graph: Graph, part: Part, model: CtcModel, config: MelConfig) -> dict[str, object]:
    given = graph.input("audio_signal", ("batch", config.bands, "frames"))
    stride = _stride(config)
    counts = graph.input("length", ("batch",), np.int64)
    lengths = ((counts + stride - 1) // stride).at_least(1)
    multiple = max(config.pad_to, 1)
    extents = (lengths + (multiple - config.keep_last_frame)) // multiple * multiple
    energies = _energies(given, model, config)
    energies = energies.pad(None, (0, (extents.reduce("Max", 0) - energies.size(1)).at_least(0)), None, mode="edge")
    encoded = encode(part, model.config, features_of(energies, config, lengths), lengths, extents, 0)
    log_probs = classify(part, model.config, encoded, range(model.blank + 1))
    graph.output("logprobs", log_probs, ("batch", "output_frames", model.blank + 1))
    return {"vocab_size": model.blank + 1}


def _step_graph(graph: Graph, part: Part, model: CtcModel, config: MelConfig, context: int) -> dict[str, object]:
    """sherpa-onnx carries two arrays and a count between steps, without looking into them.

    One array holds all of the encoder's caches, and the other the feature frames that overlap with the next step.
    """
    encoder = model.config.encoder
    layout = model.config.step_layout(context)
    lead = model.config.stream_timing(context).lead_features
    frames = layout.chunk_frames * round(model.frame_seconds * 100)
    given = graph.input("audio_signal", ("batch", config.bands, frames))
    counts = graph.input("length", ("batch",), np.int64)
    packed = graph.input("cache_last_channel", ("batch", 1, 1, "values"))
    earlier = graph.input("cache_last_time", ("batch", 1, lead + 1, config.width))
    start = graph.input("cache_last_channel_len", ("batch",), np.int64)
    size = 0

    def cache(count: int | None, shape: tuple[int, ...]) -> Value:
        nonlocal size
        assert count is not None
        first = size
        size += count * math.prod(shape)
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
    kept = concat([state.reshape(0, 1, 1, -1) for state in caches], 3)
    graph.output("cache_last_channel_next", kept, ("batch", 1, 1, size))
    graph.output("cache_last_time_next", features[:, None, -lead - 1 :], ("batch", 1, lead + 1, config.width))
    graph.output("cache_last_channel_next_len", start + layout.chunk_frames, ("batch",))
    shapes = {"channel": (1, 1, size), "time": (1, lead + 1, config.width)}
    sizes = {f"cache_last_{name}_dim{axis}": dim for name in shapes for axis, dim in enumerate(shapes[name], 1)}
    return sizes | {"window_size": frames, "chunk_shift": frames, "vocab_size": model.blank}


def _tokens_file(tokenizer: Tokenizer, source: object) -> str:
    """The text of tokens.txt. Each line has a symbol, in which a leading ▁ is a space, and its index."""
    symbols = list(tokenizer.symbols)
    if tokenizer.kind == "wordpiece":
        symbols = [symbol[2:] if symbol.startswith("##") and symbol != "##" else f"▁{symbol}" for symbol in symbols]
    symbols = ["▁" if symbol.isspace() else symbol or f"<unused{index}>" for index, symbol in enumerate(symbols)]
    if spaced := [symbol for symbol in symbols if symbol == "<blk>" or len(symbol.split()) > 1]:
        raise SayhearError(f"{source}: {TOKENS} cannot hold the symbol {spaced[0]!r}; use --to onnx")
    return "".join(f"{symbol} {index}\n" for index, symbol in enumerate([*symbols, "<blk>"]))


def _streaming_contexts(model: CtcModel) -> list[int]:
    """The attention contexts that stream with caches of a fixed size."""
    return [
        index
        for index, timing in enumerate(model.config.encoder.stream_timings)
        if timing and timing.history is not None and not model.config.why_not_exact(index)
    ]


def _sherpa_input(model: CtcModel, clip: Samples) -> Array:
    """The (bands, frames) input from which the graphs recover exactly the model's energies for this clip."""
    config = model.config.features
    assert isinstance(config, MelConfig)
    plain = MelFeatures(config.model_copy(update={"log": "none", "normalize": "none", "copies": 1})).eval()
    plain.load_state_dict(model.features.state_dict())
    energies, [count] = plain(*padded([clip], torch.device("cpu")))
    stride = _stride(config)
    frames = (np.arange(stride * (int(count) - 1) + 1) + stride - 1) // stride
    scaled = energies[0].numpy()[frames] / np.maximum(_band_gains(model, config), 1e-20)
    return np.asarray(np.log(np.maximum(scaled, 1e-20)).T, np.float32)


def _streamed(step: Session, features: Array) -> Array:
    sizes = step.load().get_modelmeta().custom_metadata_map
    channel, time = (
        np.zeros((1, *(int(sizes[f"cache_last_{name}_dim{axis}"]) for axis in (1, 2, 3))), np.float32)
        for name in ("channel", "time")
    )
    start = np.zeros(1, np.int64)
    size = int(sizes["window_size"])
    frames = []
    for first in range(0, features.shape[1] - size + 1, size):
        log_probs, _, channel, time, start = step(
            audio_signal=features[None, :, first : first + size],
            length=np.array([size]),
            cache_last_channel=channel,
            cache_last_time=time,
            cache_last_channel_len=start,
        )
        frames.append(log_probs[0])
    return np.concatenate(frames)


def check_sherpa(folder: Path, model: CtcModel, int8: bool) -> list[Check]:
    clips = [_CHECK_GAIN * clip for clip in spoken_clips(model.sample_rate)]
    given = [_sherpa_input(model, clip) for clip in clips]
    wanted = TorchCtc(model).log_probs(clips, None)
    whole = Session(folder / graph_file("model"))
    lengths = np.array([features.shape[1] for features in given])
    batch = np.stack([np.pad(features, ((0, 0), (0, lengths.max() - features.shape[1]))) for features in given])
    rows = [*whole(audio_signal=batch, length=lengths)[0], *whole(audio_signal=given[-1][None], length=lengths[-1:])[0]]
    wanted.append(wanted[-1])
    found = [row[: len(scores)] for row, scores in zip(rows, wanted, strict=True)]
    checks = alike_scores(f"log-probabilities for the features of {len(clips)} clips", found, wanted, int8)
    for context in _streaming_contexts(model):
        layout = model.config.step_layout(context)
        # sherpa-onnx never flushes a stream, so the clip is repeated until it is longer than the delay.
        needed = (layout.delay_frames + 2 * layout.chunk_frames) * layout.frame_samples
        clip = np.tile(clips[0], needed // len(clips[0]) + 1)
        frames = _streamed(Session(folder / graph_file("streaming", context)), _sherpa_input(model, clip))
        frames = frames[layout.delay_frames :]
        what = f"streamed with {model.look_aheads_ms[context]:g} ms of look-ahead"
        checks += alike_scores(what, [frames], [TorchCtc(model).log_probs([clip], context)[0][: len(frames)]], int8)
    return checks
