"""Exporting a voice or a vocoder to ONNX, and checking the export against the model.

A voice is three graphs: from tokens to each frame's prior, from a draw of that to the mel, and from the mel's
magnitudes to samples by Griffin-Lim. A vocoder's graph has the same input and output as the last, and can replace it.
"""

from __future__ import annotations

import math
from pathlib import Path

import numpy as np
import torch

from sayhear.audio import Samples
from sayhear.models import hifigan
from sayhear.models.glow_tts import _LONGEST_TOKEN_SECONDS, GlowConfig, GlowTts
from sayhear.models.glow_tts.flow import FlowConfig
from sayhear.models.glow_tts.onnx import encode_text, same_length
from sayhear.models.hifigan import HifiGan
from sayhear.models.voice import StoredVoice
from sayhear.nn import spectrogram
from sayhear.nn.onnx.graph import Array, Graph, Value, WeightsFile, concat
from sayhear.nn.onnx.layers import Part, relu, windows
from sayhear.nn.onnx.mel import centred, fourier_basis
from sayhear.nn.spectrogram import Spectrogram, SpectrogramConfig, from_scale
from sayhear.runtime.exported_folder import WEIGHTS_FILE
from sayhear.runtime.onnx_session import Session
from sayhear.tasks.export_checks import (
    INT8_TOLERANCE,
    Check,
    close,
    relative_error,
    spoken_clips,
)
from sayhear.tasks.tts.exported import (
    DECODER,
    ENCODER,
    SOUND,
    ExportedVocoder,
    ExportedVoice,
    describe_vocoder,
    describe_voice,
)
from sayhear.tasks.tts.synthesizer import HIGHEST_PEAK, LEVEL, WaveformGenerator

_PHASE_FRAMES = 61  # the first guess at the phases repeats after so many


def write_voice(folder: Path, voice: StoredVoice, int8: bool) -> None:
    """Only the decoder is quantised: it does most of the work, and words then keep their times."""
    part = Part.of(voice.model, int8)
    weights = WeightsFile(folder / WEIGHTS_FILE)
    graph = Graph(weights)
    _encoder_graph(graph, part.in_float, voice.model)
    graph.save(folder / ENCODER)
    graph = Graph(weights)
    _decoder_graph(graph, part, voice.model)
    graph.save(folder / DECODER)
    _write_griffin_lim(folder / SOUND, weights, voice.model.config)
    describe_voice(folder, voice, int8)


def _encoder_graph(graph: Graph, part: Part, model: GlowTts) -> None:
    config = model.config
    ids = graph.input("ids", ("tokens",), np.int64)
    speaker = _speaker_input(graph, model)
    encoded = encode_text(part / "encoder", config.encoder, ids)
    speed = graph.input("speed", (1,), np.float64)
    ends = _token_ends(part / "durations", config, encoded, speaker, speed)
    path = (ends <= graph.arange(ends[-1:])[:, None]).to(np.int64).reduce("Sum", 1).squeeze(1)
    mean = same_length(part / "mean", encoded)
    deviation = mean * 0 + 1 if config.mean_only else same_length(part / "log_deviation", encoded).op("Exp")
    for name, value in (("mean", mean), ("deviation", deviation)):
        graph.output(name, value.squeeze(0).take(path, 0), ("frames", config.audio.bands))
    graph.output("durations", ends - ends[:-1].pad((1, 0)), ("tokens",))


def _speaker_input(graph: Graph, model: GlowTts) -> Value | None:
    if model.speakers is None:
        return None
    vector = graph.input("speaker", (model.speakers.shape[1],))[None, None]
    return vector / vector.reduce("L2", 2).at_least(1e-12)


def _token_ends(part: Part, config: GlowConfig, encoded: Value, speaker: Value | None, speed: Value) -> Value:
    x = encoded if speaker is None else concat([encoded, speaker.expand(1, encoded.size(1), 1)], 2)
    for index in range(2):
        x = (part / "norms" / index).layer_norm(relu(same_length(part / "convs" / index, x)), 1e-4)
    # In float32, taking one from the exponential would lose the digits that decide which way a duration is rounded.
    frames = (same_length(part / "out", x).reshape(-1).to(np.float64).op("Exp") - 1).to()
    frames = frames.at_most(_LONGEST_TOKEN_SECONDS / config.audio.frame_seconds) * config.speech.length_scale
    totals = frames.op("Ceil").at_least(1).to(np.float64).op("CumSum", x.graph.constant(np.array(0)))
    ends = (totals / speed).op("Round").to(np.int64)
    return concat([ends[:-1], ends[-1:].at_least(config.decoder.squeeze)], 0)


def _decoder_graph(graph: Graph, part: Part, model: GlowTts) -> None:
    config = model.config.decoder
    bands = model.config.audio.bands
    z = graph.input("z", ("frames", bands))
    speaker = _speaker_input(graph, model)
    channels = bands * config.squeeze
    x = z[: z.size(0) // config.squeeze * config.squeeze].reshape(1, -1, channels)
    half = config.splits // 2
    same_group = np.eye(channels // config.splits)[None, :, None, None, :, None]
    for block in (part / "decoder" / "blocks" / index for index in reversed(range(config.blocks))):
        kept, changed = x.split(2)
        shift, log_scale = _coupling(block / "coupling", config, kept, speaker)
        scale = (log_scale + 2).op("Sigmoid") + 1e-6 if config.sigmoid_scale else log_scale.op("Exp")
        unmixing = np.linalg.inv(block["mixing"].astype(np.float64)).reshape(2, 1, half, 2, 1, half) * same_group
        x = concat([kept, (changed - shift) / scale], 2) @ unmixing.reshape(channels, -1).T
        x = (x - block["bias"]) * np.exp(-block["log_scale"])
    mel = x.reshape(-1, bands)
    graph.output("mel", mel, ("mel_frames", bands))
    graph.output("magnitudes", _magnitudes_of(mel, model.config.audio), ("mel_frames", bands))


def _coupling(part: Part, config: FlowConfig, x: Value, speaker: Value | None) -> list[Value]:
    conditioning = None if speaker is None else same_length(part.in_float / "speaker", speaker).split(config.layers)
    x = same_length(part.in_float / "start", x)
    skips: list[Value] = []
    for index in range(config.layers):
        inner = same_length(part / "gates" / index, x, config.dilation**index)
        signal, gate = (inner + conditioning[index] if conditioning else inner).split(2)
        skip = same_length(part / "outputs" / index, signal.op("Tanh") * gate.op("Sigmoid"))
        if index < config.layers - 1:
            residual, skip = skip.split(2)
            x = x + residual
        skips.append(skip)
    return same_length(part.in_float / "end", skips[0].op("Sum", *skips[1:])).split(2)


def _magnitudes_of(mel: Value, config: SpectrogramConfig) -> Value:
    values = mel.at_least(config.limits[0]).at_most(config.limits[1]) if config.limits else mel
    values = values * np.array(config.deviation) + np.array(config.mean)
    if config.log == "none":
        return values.at_least(0)
    return (values / spectrogram._units_per_neper(config)).at_most(20).op("Exp")


def _write_griffin_lim(path: Path, weights: WeightsFile, config: GlowConfig) -> None:
    graph = Graph(weights)
    audio = config.audio
    linear = graph.input("magnitudes", ("frames", audio.bands))[None] @ spectrogram._unmixing(audio).numpy()
    linear = linear.at_least(1e-10)
    samples = _griffin_lim(
        (linear / linear.reduce("Max", 1, 2)) ** config.speech.power, audio, config.speech.iterations
    )
    level = (samples * samples).reduce("Mean", 0).op("Sqrt")
    peak = samples.op("Abs").reduce("Max", 0)
    graph.output("audio", samples / (level / LEVEL).at_least(peak / HIGHEST_PEAK).at_least(1e-12), ("samples",))
    graph.save(path)


def _griffin_lim(magnitudes: Value, config: SpectrogramConfig, iterations: int) -> Value:
    graph = magnitudes.graph
    frames = magnitudes.size(1)
    transform = _Stft(config, frames)
    phases = magnitudes.like(first_phases(config))
    phases = phases.take(graph.arange(frames) % _PHASE_FRAMES, 0)

    def with_magnitudes(spectrum: Value) -> Value:
        real, imaginary = spectrum.split(2)
        factor = magnitudes / (real * real + imaginary * imaginary + 1e-24).op("Sqrt")
        return concat([real * factor, imaginary * factor], 2)

    def improve(given: list[Value]) -> list[Value]:
        _, spectrum, previous, anchor = given
        estimate = anchor + spectrogram._RELAXATION * (transform.consistent(with_magnitudes(spectrum)) - anchor)
        step = estimate - previous
        return [estimate + spectrogram._MOMENTUM * step, estimate, estimate + spectrogram._ANCHOR_MOMENTUM * step]

    first = transform.consistent(concat([magnitudes * phases.op("Cos"), magnitudes * phases.op("Sin")], 2))
    estimate = graph.loop(iterations - 1, [first] * 3, improve)[1]
    wanted = frames * config.hop_samples
    samples = (
        transform.samples(with_magnitudes(estimate)).reshape(-1)[config.fft_samples // 2 :].pad((0, config.hop_samples))
    )
    samples = samples[:wanted]
    # Undo the pre-emphasis. Each pass doubles the length of the recursive filter's response that is covered.
    weight, delay = config.preemphasis, 1
    while weight > 1e-7:
        samples = samples + weight * samples.pad((delay, 0))[:wanted]
        weight *= weight
        delay *= 2
    return samples


def first_phases(config: SpectrogramConfig) -> Array:
    return np.random.default_rng(0).uniform(0, 2 * math.pi, (_PHASE_FRAMES, config.fft_samples // 2 + 1))


class _Stft:
    """The short-time Fourier transform and its inverse as matrix products, on (1, frames, ...)."""

    def __init__(self, config: SpectrogramConfig, frames: Value) -> None:
        size = config.fft_samples
        window = centred(torch.hann_window(config.window_samples).numpy(), size)
        self._hop = config.hop_samples
        self._rows = math.ceil(size / self._hop)  # the hops that one window covers
        spare = self._rows * self._hop - size
        bin_weights = np.r_[1, np.full(size // 2 - 1, 2), 1] / size  # the inner bins also stand for their mirrors
        self._basis = fourier_basis(frames.graph, window).pad((0, spare), None)
        self._inverse = (self._basis * np.tile(bin_weights, 2)).transpose(1, 0)
        cover = self._overlap_add(frames.graph.constant(np.pad(window**2, (0, spare))).expand(1, frames, 1))
        self._window_correction = 1 / cover.at_least(1e-3 * cover.reduce("Max", 1, 2))

    def _overlap_add(self, pieces: Value) -> Value:
        parts = [
            piece.pad(None, (index, self._rows - 1 - index), None)
            for index, piece in enumerate(pieces.split(self._rows))
        ]
        return parts[0].op("Sum", *parts[1:])

    def samples(self, spectrum: Value) -> Value:
        """The inverse transform, with a hop of samples in each row."""
        return self._overlap_add(spectrum @ self._inverse) * self._window_correction

    def consistent(self, spectrum: Value) -> Value:
        return windows(self.samples(spectrum), self._rows) @ self._basis


def write_vocoder(folder: Path, vocoder: HifiGan) -> None:
    graph = Graph(WeightsFile(folder / WEIGHTS_FILE))
    part = Part.of(vocoder, False)
    config = vocoder.config
    mel = _mel_of(graph.input("magnitudes", ("frames", config.audio.bands)), config.audio)
    edge = hifigan._EDGE_FRAMES
    x = _image_conv(part / "first", mel.pad((edge, edge), None, mode="edge").transpose(1, 0)[None, :, None])
    for stage, (factor, kernel) in enumerate(zip(config.factors, config.upsample_kernels, strict=True)):
        weights = (x.like(part[f"upsamplers.{stage}.{leaf}"]) for leaf in ("weight", "bias"))
        x = _leaky(x).op("ConvTranspose", *weights, strides=(1, factor), pads=(0, (kernel - factor) // 2) * 2)
        sides = []
        for side, dilations in enumerate(config.block_dilations):
            block = part / "blocks" / (stage * len(config.block_kernels) + side)
            y = x
            for index, dilation in enumerate(dilations):
                inner = _image_conv(block / "dilated" / index, _leaky(y), dilation)
                y = y + (_image_conv(block / "plain" / index, _leaky(inner)) if config.paired else inner)
            sides.append(y)
        x = sides[0].op("Sum", *sides[1:]) / len(sides)
    samples = _image_conv(part / "last", _leaky(x, hifigan._LAST_SLOPE)).op("Tanh")
    hop = config.audio.hop_samples
    graph.output("audio", samples.reshape(-1)[edge * hop : (mel.size(0) + edge) * hop], ("samples",))
    graph.save(folder / SOUND)
    describe_vocoder(folder, vocoder)


def _mel_of(values: Value, config: SpectrogramConfig) -> Value:
    if config.log != "none":
        values = values.at_least(spectrogram._FLOOR).op("Log") * spectrogram._units_per_neper(config)
    values = (values - np.array(config.mean)) / np.array(config.deviation)
    return values.at_least(config.limits[0]).at_most(config.limits[1]) if config.limits else values


def _image_conv(part: Part, x: Value, dilation: int = 1) -> Value:
    pads = (0, dilation * (part["weight"].shape[3] // 2)) * 2
    return x.op("Conv", x.like(part["weight"]), x.like(part["bias"]), pads=pads, dilations=(1, dilation))


def _leaky(x: Value, slope: float = hifigan._SLOPE) -> Value:
    return x.op("LeakyRelu", alpha=slope)


def _batch_of_one(samples: Samples) -> tuple[torch.Tensor, torch.Tensor]:
    return torch.tensor(samples, dtype=torch.float32)[None], torch.tensor([len(samples)])


def _spoken_mels(config: SpectrogramConfig) -> list[torch.Tensor]:
    analysis = Spectrogram(config).eval()
    return [analysis(*_batch_of_one(clip))[0][0] for clip in spoken_clips(config.sample_rate)[1:]]


def _check_griffin_lim(folder: Path, config: GlowConfig) -> Check:
    """Griffin-Lim's phases are chaotic, so the sounds are compared by how well they match the wanted magnitudes."""
    analysis = Spectrogram(config.audio).eval().mel
    mel = _spoken_mels(config.audio)[0]
    asked = from_scale(mel, config.audio)

    def error(samples: Samples) -> float:
        magnitudes = analysis(*_batch_of_one(samples))[0][0, : len(mel)].float() ** (1 / config.speech.power)
        return float((magnitudes / magnitudes.norm() - asked / asked.norm()).norm())

    original = error(WaveformGenerator(config, None)(mel, torch.Generator().manual_seed(0)).numpy())
    exported = error(Session(folder / SOUND)(magnitudes=asked.numpy())[0])
    return Check("Griffin-Lim", f"the original's spectral error is {original:.2g}, and its", exported, original + 0.1)


@torch.inference_mode()
def check_voice(folder: Path, voice: StoredVoice, int8: bool) -> list[Check]:
    def synthesized(model: GlowTts | ExportedVoice) -> tuple[list[Array], list[Array]]:
        """The mels and durations of the same random texts, whichever the model."""
        table = voice.model.speakers
        draws = torch.Generator().manual_seed(0)
        mels, durations = [], []
        for index, (tokens, temperature, speed) in enumerate(((1, 0.0, 1.0), (17, 0.3, 1.5), (60, 0.3, 0.8))):
            ids = torch.randint(len(voice.reading.symbols), (tokens,), generator=draws)
            if table is None:
                speaker = None
            elif len(table):
                speaker = table[index % len(table)][None]
            else:
                speaker = torch.randn(1, table.shape[1], generator=draws)
            mel, frames = model.synthesize(ids, speaker, temperature, speed, torch.Generator().manual_seed(index))
            mels.append(mel.numpy())
            durations.append(frames.numpy())
        return mels, durations

    found_mels, found_durations = synthesized(ExportedVoice(folder))
    wanted_mels, wanted_durations = synthesized(voice.model)
    what = "mels of 3 texts at several speeds"
    if int8:
        error = relative_error(found_mels, wanted_mels)
        mel_check = Check(what, "error as a share of their deviation", error, INT8_TOLERANCE)
    else:
        mel_check = close(what, found_mels, wanted_mels)
    duration_check = close("their tokens' durations", found_durations, wanted_durations)
    return [mel_check, duration_check, _check_griffin_lim(folder, voice.model.config)]


def check_vocoder(folder: Path, vocoder: HifiGan) -> list[Check]:
    mels = _spoken_mels(vocoder.config.audio)
    exported = ExportedVocoder(folder)
    found = [exported.sound(mel).numpy() for mel in mels]
    wanted = [vocoder.sound(mel).numpy() for mel in mels]
    return [close(f"samples for {len(mels)} mels", found, wanted)]
