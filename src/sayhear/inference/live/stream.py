"""A live stream: all that one caller's audio has left behind, apart from the model."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import soxr

from sayhear.audio import Samples
from sayhear.errors import SayhearError
from sayhear.inference.clips import Array, mono
from sayhear.inference.live.track import Engine, LogProbs, Track
from sayhear.inference.live.words import RunningText
from sayhear.models.ctc import CtcModel
from sayhear.results import StreamInfo, StreamResult

_STREAMS_AT_ONCE = 64


class Stream:
    """Get one from `Recognizer.stream`. Streams share nothing that changes, so each may have a thread of its own."""

    def __init__(self, model: CtcModel, engine: Engine, text: RunningText, sample_rate: int) -> None:
        self._engine, self._text, self._track = engine, text, Track()
        self._rate, self._order = model.sample_rate, model.class_order
        self.sample_rate = sample_rate
        self._resampler = None if sample_rate == self._rate else soxr.ResampleStream(sample_rate, self._rate, 1)
        self._frames: list[LogProbs] = []

    @property
    def info(self) -> StreamInfo:
        return self._engine.info

    def feed(self, samples: Array) -> StreamResult:
        """Take the next samples, however few, and give the text so far."""
        return feed_together([self], [samples])[0]

    def finish(self) -> StreamResult:
        """End the stream, and give all of its text."""
        return feed_together([self], [None])[0]

    def _take(self, samples: Samples | None) -> None:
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
        return StreamResult(None, text.text, text.words, text.partial, ended, frames[:, self._order])


def feed_together(streams: Sequence[Stream], chunks: Sequence[Array | None]) -> list[StreamResult]:
    """A chunk that is None finishes its stream. If any is at fault, no stream takes its own."""
    if len(streams) != len(chunks) or len(set(streams)) < len(streams):
        raise SayhearError(f"there are {len(chunks)} chunks for {len(set(streams))} streams; give each stream one")
    checked = [None if chunk is None else mono(chunk, live=True) for chunk in chunks]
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
