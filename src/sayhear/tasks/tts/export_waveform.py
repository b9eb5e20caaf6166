"""From mel magnitudes to samples, by Griffin-Lim or by HiFi-GAN. Both graphs have the same input and output."""

from __future__ import annotations

import math
from pathlib import Path

import numpy as np
import torch

from sayhear.models import hifigan
from sayhear.models.glow_tts import GlowConfig
from sayhear.nn import spectrogram
from sayhear.nn.onnx.graph import Array, Graph, Value, WeightsFile, concat
from sayhear.nn.onnx.layers import Part, windows
from sayhear.nn.onnx.mel import centred, fourier_basis
from sayhear.nn.spectrogram import SpectrogramConfig
from sayhear.runtime.exported_folder import WEIGHTS_FILE
from sayhear.tasks.tts.exported import SOUND, describe_vocoder
from sayhear.tasks.tts.synthesizer import HIGHEST_PEAK, LEVEL

_PHASE_FRAMES = 61  # the first guess at the phases repeats after so many


def magnitudes_of(mel: Value, config: SpectrogramConfig) -> Value:
    values = mel.at_least(config.limits[0]).at_most(config.limits[1]) if config.limits else mel
    values = values * np.array(config.deviation) + np.array(config.mean)
    if config.log == "none":
        return values.at_least(0)
    return (values / spectrogram._units_per_neper(config)).at_most(20).op("Exp")


def _mel_of(values: Value, config: SpectrogramConfig) -> Value:
    if config.log != "none":
        values = values.at_least(spectrogram._FLOOR).op("Log") * spectrogram._units_per_neper(config)
    values = (values - np.array(config.mean)) / np.array(config.deviation)
    return values.at_least(config.limits[0]).at_most(config.limits[1]) if config.limits else values


class _Transform:
    """The short-time Fourier transform and its inverse as matrix products, on (1, frames, ...)."""

    def __init__(self, config: SpectrogramConfig, frames: Value) -> None:
        size, self._hop = config.fft_samples, config.hop_samples
        window, self._rows = centred(torch.hann_window(config.window_samples).numpy(), size), -(-size // self._hop)
        spare, twice = self._rows * self._hop - size, np.r_[1, np.full(size // 2 - 1, 2), 1] / size
        self._basis = fourier_basis(frames.graph, window).pad((0, spare), None)
        self._inverse = (self._basis * np.tile(twice, 2)).transpose(1, 0)
        cover = self._overlap(frames.graph.constant(np.pad(window**2, (0, spare))).expand(1, frames, 1))
        self._uncover = 1 / cover.at_least(1e-3 * cover.reduce("Max", 1, 2))

    def _overlap(self, pieces: Value) -> Value:
        parts = [
            own.pad(None, (index, self._rows - 1 - index), None) for index, own in enumerate(pieces.split(self._rows))
        ]
        return parts[0].op("Sum", *parts[1:])

    def samples(self, spectrum: Value) -> Value:
        """In rows of a hop."""
        return self._overlap(spectrum @ self._inverse) * self._uncover

    def consistent(self, spectrum: Value) -> Value:
        return windows(self.samples(spectrum), self._rows) @ self._basis


def first_phases(config: SpectrogramConfig) -> Array:
    return np.random.default_rng(0).uniform(0, 2 * math.pi, (_PHASE_FRAMES, config.fft_samples // 2 + 1))


def _griffin_lim(magnitudes: Value, config: SpectrogramConfig, iterations: int) -> Value:
    graph, frames = magnitudes.graph, magnitudes.size(1)
    transform, phases = _Transform(config, frames), magnitudes.like(first_phases(config))
    phases = phases.take(graph.arange(frames) % _PHASE_FRAMES, 0)

    def imposed(spectrum: Value) -> Value:
        real, imaginary = spectrum.split(2)
        factor = magnitudes / (real * real + imaginary * imaginary + 1e-24).op("Sqrt")
        return concat([real * factor, imaginary * factor], 2)

    def improve(given: list[Value]) -> list[Value]:
        _, spectrum, previous, anchor = given
        estimate = anchor + spectrogram._RELAXATION * (transform.consistent(imposed(spectrum)) - anchor)
        step = estimate - previous
        return [estimate + spectrogram._MOMENTUM * step, estimate, estimate + spectrogram._ANCHOR_MOMENTUM * step]

    first = transform.consistent(concat([magnitudes * phases.op("Cos"), magnitudes * phases.op("Sin")], 2))
    estimate, wanted = graph.loop(iterations - 1, [first] * 3, improve)[1], frames * config.hop_samples
    samples = transform.samples(imposed(estimate)).reshape(-1)[config.fft_samples // 2 :].pad((0, config.hop_samples))
    samples, amount, reach = samples[:wanted], config.preemphasis, 1
    while amount > 1e-7:
        samples, amount, reach = samples + amount * samples.pad((reach, 0))[:wanted], amount * amount, 2 * reach
    return samples


def write_griffin_lim(path: Path, weights: WeightsFile, config: GlowConfig) -> None:
    graph, audio = Graph(weights), config.audio
    linear = graph.input("magnitudes", ("frames", audio.bands))[None] @ spectrogram._unmixing(audio).numpy()
    linear = linear.at_least(1e-10)
    samples = _griffin_lim(
        (linear / linear.reduce("Max", 1, 2)) ** config.speech.power, audio, config.speech.iterations
    )
    level, peak = (samples * samples).reduce("Mean", 0).op("Sqrt"), samples.op("Abs").reduce("Max", 0)
    graph.output("audio", samples / (level / LEVEL).at_least(peak / HIGHEST_PEAK).at_least(1e-12), ("samples",))
    graph.save(path)


def _image_conv(part: Part, x: Value, dilation: int = 1) -> Value:
    pads = (0, dilation * (part["weight"].shape[3] // 2)) * 2
    return x.op("Conv", x.like(part["weight"]), x.like(part["bias"]), pads=pads, dilations=(1, dilation))


def _leaky(x: Value, slope: float = hifigan._SLOPE) -> Value:
    return x.op("LeakyRelu", alpha=slope)


def write_vocoder(folder: Path, vocoder: hifigan.HifiGan) -> None:
    graph, part, config = Graph(WeightsFile(folder / WEIGHTS_FILE)), Part.of(vocoder, False), vocoder.config
    mel, edge = _mel_of(graph.input("magnitudes", ("frames", config.audio.bands)), config.audio), hifigan._EDGE_FRAMES
    x = _image_conv(part / "first", mel.pad((edge, edge), None, mode="edge").transpose(1, 0)[None, :, None])
    for stage, (factor, kernel) in enumerate(zip(config.factors, config.upsample_kernels, strict=True)):
        weights = (x.like(part[f"upsamplers.{stage}.{leaf}"]) for leaf in ("weight", "bias"))
        x, sides = (
            _leaky(x).op("ConvTranspose", *weights, strides=(1, factor), pads=(0, (kernel - factor) // 2) * 2),
            [],
        )
        for side, dilations in enumerate(config.block_dilations):
            block, y = part / "blocks" / (stage * len(config.block_kernels) + side), x
            for index, dilation in enumerate(dilations):
                inner = _image_conv(block / "dilated" / index, _leaky(y), dilation)
                y = y + (_image_conv(block / "plain" / index, _leaky(inner)) if config.paired else inner)
            sides.append(y)
        x = sides[0].op("Sum", *sides[1:]) / len(sides)
    samples, hop = _image_conv(part / "last", _leaky(x, hifigan._LAST_SLOPE)).op("Tanh"), config.audio.hop_samples
    graph.output("audio", samples.reshape(-1)[edge * hop : (mel.size(0) + edge) * hop], ("samples",))
    graph.save(folder / SOUND)
    describe_vocoder(folder, vocoder)
