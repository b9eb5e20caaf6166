"""Streaming a Conformer through its caches, which gives the very frames that it gives a whole clip."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from sayhear.base.results import StreamInfo
from sayhear.models import framing
from sayhear.nn.mel import MelConfig
from sayhear.tasks.ctc.networks import CtcNetwork
from sayhear.tasks.ctc.streaming.track import LogProbs, Track

_FRAMES_AT_ONCE = 128  # when a stream has more than a chunk waiting
NOT_ENDED = 2**60  # the length of a stream that goes on


class Stepped(NamedTuple):
    log_probs: LogProbs  # (streams, frames, classes)
    caches: list[Tensor]
    growing: list[bool]  # which of them hold all frames so far


class CachedEngine(ABC):
    def __init__(self, model: CtcNetwork, context: int) -> None:
        mel, timing = model.config.features, framing.stream_timing(model.config, context)
        assert isinstance(mel, MelConfig)
        self._config, self._context, self._timing = model.config, context, timing
        self._stride, self._lead = model.config.encoder.subsampling_factor, timing.lead_features
        self._delay, self._after = timing.delay, mel.final_samples
        frame_ms = 1000 * model.frame_seconds
        self.info = StreamInfo(
            exact=True,
            reason=None,
            look_ahead_ms=round(timing.look_ahead * frame_ms, 3),
            chunk_ms=round(timing.chunk * frame_ms, 3),
            latency_ms=round((timing.chunk + timing.delay) * frame_ms + 1000 * self._after / mel.sample_rate, 3),
            history_ms=None if timing.history is None else round(timing.history * frame_ms, 3),
            cache_aware=timing.cache_aware,
        )

    @abstractmethod
    def _compute(self, tracks: Sequence[Track], frames: int, caches: list[Tensor]) -> Stepped:
        """So many frames more of each track. No caches are given if all tracks are new."""

    def _end(self, track: Track) -> int:
        """Its output frames."""
        return int(framing.output_lengths(track.samples, self._config)) if track.ended else NOT_ENDED

    def _waiting(self, track: Track) -> int:
        """The frames, in whole chunks, that the track can be moved on by."""
        chunk = self._timing.chunk
        if track.ended:
            return -((track.taken - self._end(track) - self._delay) // chunk) * chunk if track.samples else 0
        final = (track.samples - self._after) // self._config.features.hop_samples + 1
        return ((final + self._lead) // self._stride - track.taken) // chunk * chunk

    def ready(self, track: Track) -> bool:
        return self._waiting(track) > 0

    @staticmethod
    def _caches_of(tracks: Sequence[Track]) -> list[Tensor]:
        """A younger stream gets zeros before its own, which are masked as lying before its start."""
        if len(tracks) == 1:
            return tracks[0].caches
        caches = []
        for index, like in enumerate(max(tracks, key=lambda track: track.taken).caches):
            caches.append(together := like.new_zeros(len(tracks), *like.shape[1:]))
            for row, track in enumerate(tracks):
                if track.caches:
                    own = track.caches[index][0]
                    together[row, like.shape[1] - len(own) :] = own
        return caches

    @torch.inference_mode()
    def step(self, tracks: Sequence[Track]) -> list[LogProbs]:
        chunk = self._timing.chunk
        # Few sizes of step keep the shapes that kernels and constants are made for few.
        chunks = min(*map(self._waiting, tracks), max(_FRAMES_AT_ONCE, chunk)) // chunk
        frames = chunk << (chunks.bit_length() - 1)
        step = self._compute(tracks, frames, self._caches_of(tracks))
        results, oldest = [], max(own.taken for own in tracks)
        for row, track in enumerate(tracks):
            first = track.taken - self._delay
            results.append(step.log_probs[row, max(-first, 0) : max(self._end(track) - first, 0)].copy())
            filled = ((oldest - track.taken) * grows for grows in step.growing)
            own = (cache[row : row + 1, skip:] for cache, skip in zip(step.caches, filled, strict=True))
            track.caches = step.caches if len(tracks) == 1 else [cache.clone() for cache in own]
            track.taken += frames
        return results
