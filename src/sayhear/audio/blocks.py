"""Mono audio of any length at a wanted rate, in blocks of bounded size."""

from __future__ import annotations

from collections.abc import Generator, Iterable, Iterator
from pathlib import Path

import numpy as np
import soxr

from sayhear.audio.downmix import mono_blocks
from sayhear.audio.opening import open_audio
from sayhear.audio.reading import no_samples, not_finite
from sayhear.audio.source import DEFAULT_SELECTION, AudioSource, Samples, Selection

BLOCK_SAMPLES = 1 << 16


def resampled_blocks(blocks: Iterable[Samples], from_rate: float, to_rate: float) -> Iterator[Samples]:
    """Joined, they are what `resample` gives for the whole."""
    if from_rate == to_rate:
        yield from blocks
        return
    resampler, first, given = soxr.ResampleStream(from_rate, to_rate, 1), np.zeros(0, np.float32), 0
    for block in blocks:
        first = first if len(first) else block[:1].copy()
        for start in range(0, len(block), BLOCK_SAMPLES):
            resampled = resampler.resample_chunk(block[start : start + BLOCK_SAMPLES])
            given += len(resampled)
            yield resampled
    rest = resampler.resample_chunk(first[:0], last=True)
    yield rest if given or len(rest) else first


def read_blocks(path: Path, sample_rate: int, selection: Selection = DEFAULT_SELECTION) -> Generator[Samples]:
    """Joined, they are what `read_audio` gives."""
    source = AudioSource(str(path))

    def checked(blocks: Iterable[Samples]) -> Iterator[Samples]:
        count = 0
        for block in blocks:
            if not np.isfinite(block).all():
                raise not_finite(source)
            count += len(block)
            yield block
        if not count:
            raise no_samples(source)

    with open_audio(source, selection.track) as decoder:
        mono = mono_blocks(checked(decoder.blocks()), selection.channel, source)
        yield from resampled_blocks(mono, decoder.sample_rate, sample_rate)
