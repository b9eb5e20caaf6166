"""Log-mel features, for whole clips and for any stretch of a stream."""

from __future__ import annotations

import math

import numpy as np

from sayhear.nn.mel import MelConfig
from sayhear.nn.onnx.graph import Array, Graph, Value, concat
from sayhear.nn.onnx.layers import Part, frame_mask, inside, windows


def fourier_basis(graph: Graph, window: Array) -> Value:
    """(samples, 2 * bins): a frame times this is its windowed spectrum's real parts, then its imaginary ones.

    It is written as a look-up, which is done once when the graph loads, so that the file stays small.
    """
    size = len(window)
    turns = graph.arange(size)[:, None] * graph.arange(size // 2 + 1) % size
    angles = 2 * np.pi * np.arange(size) / size
    parts = [graph.constant(wave.astype(np.float32)).take(turns, 0) for wave in (np.cos(angles), -np.sin(angles))]
    return concat(parts, 1) * window[:, None]


def centred(window: Array, size: int) -> Array:
    spare = size - len(window)
    return np.pad(window, (spare // 2, spare - spare // 2))


def _extended(x: Value, places: Value, samples: Value, config: MelConfig) -> Value:
    """Pad each clip at both of its ends."""
    if config.pad_mode == "zeros":
        return x
    edge = config.edge_samples
    last = (samples[:, None] - 1).at_least(0)
    mirrored = last - (places % (2 * last).at_least(1) - last).op("Abs")
    columns = (mirrored - places[:, :1]).at_least(0).at_most(x.size(1) - 1)
    return x.op("GatherElements", columns, axis=1) * inside(places + edge, samples + 2 * edge).to()


def _prepared(audio: Value, places: Value, samples: Value, config: MelConfig) -> Value:
    edge = config.edge_samples
    real = inside(places, samples).to()
    x = audio * real if config.centered else _extended(audio * real, places, samples, config)
    if config.preemphasis:
        x = x - config.preemphasis * x[:, :-1].pad(None, (1, 0))
    if config.centered:
        return _extended(x * real, places, samples, config)
    erases = config.pad_mode == "zeros" and config.preemphasis
    return x * inside(places + edge, samples if erases else samples + 2 * edge).to()


def band_energies(part: Part, config: MelConfig, audio: Value, first: Value, count: Value, samples: Value) -> Value:
    """The mel energies of `count` frames from each clip's frame `first`. `audio` begins `lead_in_samples` earlier."""
    hop, size, lead_in = config.hop_samples, config.fft_samples, config.lead_in_samples
    rows = math.ceil(config.window_samples / hop)  # the hops that one window covers
    spare = (size - config.window_samples) // 2
    skipped = lead_in - config.edge_samples + spare
    length = (count + rows - 1) * hop
    audio = audio.pad(None, (0, (length + skipped - audio.size(1)).at_least(0)))
    places = (first * hop - lead_in)[:, None] + audio.graph.arange(audio.size(1))
    x = _prepared(audio, places, samples, config)[:, skipped : length + skipped]
    frames = windows(x.reshape(0, -1, hop), rows)[:, :, : config.window_samples]
    spectrum = frames @ fourier_basis(x.graph, centred(part["window"], size))[spare : spare + config.window_samples]
    real, imaginary = (spectrum * spectrum).split(2)
    energy = real + imaginary
    return (energy if config.power == 2 else energy ** (config.power / 2)) @ part["filters"].T


def features_of(energies: Value, config: MelConfig, lengths: Value) -> Value:
    """Take logarithms and normalise them over each clip's `lengths` frames. Later frames get the padding's value."""
    x = energies
    mask = frame_mask(lengths, energies.size(1))
    if config.log != "none":
        x = (x + config.log_floor if config.log == "add" else x.at_least(config.log_floor)).op("Log")
    x = concat([x] * config.copies, 2)
    if config.normalize != "none":
        over = (1,) if config.normalize == "band" else (1, 2)
        count = mask.reduce("Sum", 1) * (1 if config.normalize == "band" else config.width)
        x = (x - x[:, :1].reduce("Mean", *over)) * mask
        x = (x - _exact_sum(x, over) / count) * mask
        x = x / ((_exact_sum(x * x, over) / (count - 1).at_least(1)).op("Sqrt") + 1e-5)
    return x * mask + config.pad_value * (1 - mask) if config.pad_value else x * mask


def _exact_sum(x: Value, axes: tuple[int, ...]) -> Value:
    return x.to(np.float64).reduce("Sum", *axes).to()
