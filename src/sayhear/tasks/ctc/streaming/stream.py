"""A live stream: all that one caller's audio has left behind, apart from the model."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NoReturn

import numpy as np
import soxr

from sayhear.audio import Samples
from sayhear.audio.reading import Downmix
from sayhear.base.errors import SayhearError
from sayhear.base.results import StreamInfo, StreamResult
from sayhear.runtime.clips import Array, live_chunk
from sayhear.tasks.ctc.networks import CtcNetwork
from sayhear.tasks.ctc.streaming.track import Engine, LogProbs, Track
from sayhear.tasks.ctc.streaming.words import RunningText

_STREAMS_AT_ONCE = 64
_PROBE_SAMPLES, _PROBE_STEPS = 16, 4096  # at the lower of two rates


@functools.lru_cache(64)
def _resampler_wait_ms(from_rate: int, to_rate: int) -> int:
    """The longest that soxr holds a sample back. It works in blocks whose size it does not tell, so it is tried."""
    resampler, given, longest = soxr.ResampleStream(from_rate, to_rate, 1), 0, 0.0
    silence = np.zeros(math.ceil(_PROBE_SAMPLES * max(from_rate / to_rate, 1)), np.float32)
    for step in range(1, _PROBE_STEPS + 1):
        longest = max(longest, step * len(silence) / from_rate - given / to_rate)
        given += len(resampler.resample_chunk(silence))
    return math.ceil(1000 * longest)


class Stream:
    """Get one from `Recognizer.stream`. Streams share nothing that changes, so each may have a thread of its own."""

    def __init__(self, model: CtcNetwork, engine: Engine, text: RunningText, sample_rate: int) -> None:
        self._engine, self._text, self._track = engine, text, Track()
        self._rate, self._order = model.sample_rate, model.class_order
        self.sample_rate = sample_rate
        self._resampler = None if sample_rate == self._rate else soxr.ResampleStream(sample_rate, self._rate, 1)
        self._downmix = Downmix()
        self._frames: list[LogProbs] = []

    @property
    def info(self) -> StreamInfo:
        info = self._engine.info
        wait_ms = _resampler_wait_ms(self.sample_rate, self._rate) if self._resampler else 0
        return dataclasses.replace(info, latency_ms=round(info.latency_ms + wait_ms, 3))

    def __reduce__(self) -> NoReturn:
        """The resampler's state cannot be read, and the model would go along."""
        raise SayhearError("a stream cannot be copied or pickled; start another with stream(), and feed it the audio")

    def feed(self, samples: Array) -> StreamResult:
        """Take the next samples, however few, and give the text so far."""
        return feed_together([self], [samples])[0]

    def finish(self) -> StreamResult:
        """End the stream, and give all of its text."""
        return feed_together([self], [None])[0]

    def _take(self, chunk: Samples | None) -> None:
        samples = None if chunk is None else self._downmix(chunk)
        if self._resampler and not self._track.ended:
            self._track.add(
                self._resampler.resample_chunk(np.zeros(0, np.float32) if samples is None else samples, samples is None)
            )
        elif samples is not None:
            self._track.add(samples.copy())  # a sound library fills its buffer again
        self._track.ended = samples is None

    def _result(self) -> StreamResult:
        text, seconds = self._text, self._track.samples / self._rate
        frames = np.concatenate(self._frames) if self._frames else np.zeros((0, len(self._order)), np.float32)
        ended = text.add(frames, seconds, self._track.ended) if self._frames or self._track.ended else []
        self._frames = []
        return StreamResult(None, text.text, text.words.copy(), text.partial, ended, frames[:, self._order])


def feed_together(streams: Sequence[Stream], chunks: Sequence[Array | None]) -> list[StreamResult]:
    """A chunk that is None finishes its stream. If any is at fault, no stream takes its own."""
    if len(streams) != len(chunks) or len(set(streams)) < len(streams):
        raise SayhearError(f"there are {len(chunks)} chunks for {len(set(streams))} streams; give each stream one")
    checked = [None if chunk is None else live_chunk(chunk) for chunk in chunks]
    if any(stream._track.ended and samples is not None for stream, samples in zip(streams, checked, strict=True)):
        raise SayhearError("the stream is finished; start another with stream()")
    by_engine: defaultdict[Engine, list[Stream]] = defaultdict(list)
    for stream, samples in zip(streams, checked, strict=True):
        stream._take(samples)
        by_engine[stream._engine].append(stream)
    for engine, waiting in by_engine.items():
        while waiting := [stream for stream in waiting if engine.ready(stream._track)]:
            batch = waiting[:_STREAMS_AT_ONCE]
            for stream, frames in zip(batch, engine.step([stream._track for stream in batch]), strict=True):
                stream._frames.append(frames)
    return [stream._result() for stream in streams]
