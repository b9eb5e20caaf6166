"""Audio files that were joined end to end, decoded as one."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from typing import NamedTuple

import numpy as np
import soxr

from sayhear.audio.source import Decoder, Part, Samples, cropped


class MeasuredPart(NamedTuple):
    part: Part
    sample_rate: int
    channels: int
    samples: int


def measure(part: Part, decoder: Decoder) -> MeasuredPart:
    samples = sum(map(len, decoder.blocks())) if decoder.samples is None else decoder.samples
    return MeasuredPart(part, decoder.sample_rate, decoder.channels, samples)


class JoinedDecoder:
    """It has the highest rate and the most channels of any part."""

    suffix: str | None = None
    tracks: Sequence[str] = ("",)
    track = 0

    def __init__(self, parts: Sequence[MeasuredPart], open_part: Callable[[Part], Decoder]) -> None:
        self._parts, self._open_part = parts, open_part
        self.sample_rate = max(part.sample_rate for part in parts)
        self.channels = max(part.channels for part in parts)
        self._lengths = [round(part.samples * self.sample_rate / part.sample_rate) for part in parts]
        self.samples: int | None = sum(self._lengths)

    def _resampled(self, decoder: Decoder, first_sample: int) -> Iterator[tuple[int, Samples]]:
        """Blocks from somewhere before `first_sample`, each with its position."""
        # Samples of both rates coincide at each whole second, and the filter needs a run-up.
        second = max(first_sample // self.sample_rate - 1, 0)
        position = second * self.sample_rate
        resampler = soxr.ResampleStream(decoder.sample_rate, self.sample_rate, decoder.channels)
        for block in decoder.blocks(second * decoder.sample_rate):
            yield position, (resampled := resampler.resample_chunk(block))
            position += len(resampled)
        yield position, resampler.resample_chunk(np.zeros((0, decoder.channels), np.float32), last=True)

    def _widened(self, block: Samples) -> Samples:
        if block.shape[1] == 1:
            return block.repeat(self.channels, axis=1)
        return np.pad(block, ((0, 0), (0, self.channels - block.shape[1])))

    def blocks(self, first_sample: int = 0, samples: int | None = None) -> Iterator[Samples]:
        end, part_start = sum(self._lengths) if samples is None else first_sample + samples, 0
        for measured, length in zip(self._parts, self._lengths, strict=True):
            first, last = max(first_sample - part_start, 0), min(end - part_start, length)
            part_start += length
            if first >= last:
                continue
            with closing(self._open_part(measured.part)) as decoder:
                if decoder.sample_rate == self.sample_rate:
                    blocks = decoder.blocks(first, last - first)
                else:
                    blocks = cropped(self._resampled(decoder, first), first, last)
                yield from map(self._widened, blocks)

    def close(self) -> None:
        """A part is open only while it is read."""
