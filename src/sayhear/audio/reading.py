"""Reading a stretch of audio as samples."""

from __future__ import annotations

import math
from pathlib import Path

import numpy as np
import soxr

from sayhear.audio.downmix import to_mono
from sayhear.audio.opening import as_source, open_audio
from sayhear.audio.source import AudioError, AudioSource, Samples

MAX_VALUES_IN_MEMORY = 1 << 30
"""Samples times channels that one call returns: 4 GiB, or 18 hours of mono at 16 kHz."""


def no_samples(source: AudioSource) -> AudioError:
    return AudioError(f"{source}: has a header but no samples; copy or record it again", "empty-audio")


def not_finite(source: AudioSource) -> AudioError:
    return AudioError(f"{source}: holds NaN or infinite samples; export it again", "non-finite-audio")


def audio_seconds(path: str | Path | AudioSource, track: int | None = None) -> float:
    """The length, from the header where that states it and by decoding where it does not."""
    with open_audio(path, track) as decoder:
        samples = sum(map(len, decoder.blocks())) if decoder.samples is None else decoder.samples
        if not samples:
            raise no_samples(as_source(path))
        return samples / decoder.sample_rate


def read_channels(
    path: str | Path | AudioSource, *, offset: float = 0.0, seconds: float | None = None
) -> tuple[Samples, int]:
    """A stretch of audio as (samples, channels), and its rate. It stops where the audio ends."""
    source = as_source(path)
    if not 0 <= offset < math.inf or not (seconds is None or 0 < seconds < math.inf):
        message = f"{source}: cannot read {seconds} s from {offset} s; give a start from 0 and a positive length"
        raise AudioError(message, "out-of-range")
    blocks, values = [], 0
    with open_audio(source) as decoder:
        rate = decoder.sample_rate
        for block in decoder.blocks(round(offset * rate), None if seconds is None else round(seconds * rate)):
            blocks.append(block)
            if (values := values + block.size) > MAX_VALUES_IN_MEMORY:
                raise AudioError(f"{source}: is too long to hold in memory (over 4 GiB decoded); cut it up")
    if not blocks and offset:
        raise AudioError(f"{source}: ends before {offset:g} s; correct the offset", "out-of-range")
    if not blocks:
        raise no_samples(source)
    samples = blocks[0] if len(blocks) == 1 else np.concatenate(blocks)
    if not np.isfinite(samples).all():
        raise not_finite(source)
    return samples, rate


def resample(samples: Samples, from_rate: float, to_rate: float) -> Samples:
    """`samples` at another rate, through soxr's high-quality filter."""
    samples = np.ascontiguousarray(samples, dtype=np.float32)
    if from_rate == to_rate or not len(samples):
        return samples
    resampled: Samples = soxr.resample(samples, from_rate, to_rate)
    return resampled if len(resampled) else samples[:1]


def read_audio(
    path: str | Path | AudioSource,
    sample_rate: int | None = None,
    *,
    offset: float = 0.0,
    seconds: float | None = None,
    channel: int | None = None,
) -> tuple[Samples, int]:
    """Mono float32 samples and their rate, which is the file's own unless `sample_rate` is given."""
    samples, rate = read_channels(path, offset=offset, seconds=seconds)
    return resample(to_mono(samples, channel, path), rate, sample_rate or rate), sample_rate or rate
