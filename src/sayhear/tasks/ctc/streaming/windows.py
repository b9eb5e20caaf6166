"""Streaming any model through overlapping windows, of each of which the middle is kept."""

from __future__ import annotations

import math
from collections.abc import Sequence

from sayhear.base.results import StreamInfo
from sayhear.models.framing import output_lengths
from sayhear.tasks.ctc.networks import CtcNetwork, hear
from sayhear.tasks.ctc.streaming.track import LogProbs, Track

_HISTORY_SECONDS, _CHUNK_SECONDS, _LOOK_AHEAD_SECONDS = 4.0, 1.5, 1.0


class WindowEngine:
    def __init__(self, model: CtcNetwork, context: int | None, reason: str, look_ahead_ms: float | None) -> None:
        self._model, self._context, frame = model, context, model.frame_seconds
        self._hop = round(frame * model.sample_rate)
        # A window's last frames exist only in part, so it always looks a little ahead.
        ahead = _LOOK_AHEAD_SECONDS if look_ahead_ms is None else look_ahead_ms / 1000
        self._history, self._chunk = round(_HISTORY_SECONDS / frame), max(round(_CHUNK_SECONDS / frame), 1)
        self._ahead = math.floor(ahead / frame + 1e-9)
        while output_lengths((self._chunk + self._ahead) * self._hop, model.config) < self._chunk:
            self._ahead += 1
        frames = (self._ahead, self._chunk, self._ahead + self._chunk, self._history)
        ahead_ms, chunk_ms, latency_ms, history_ms = (round(1000 * frame * count, 3) for count in frames)
        self.info = StreamInfo(False, reason, ahead_ms, chunk_ms, latency_ms, history_ms, None)

    def _end(self, track: Track) -> int:
        return (track.taken + self._chunk + self._ahead) * self._hop

    def ready(self, track: Track) -> bool:
        if track.ended and track.samples:
            return bool(track.taken < output_lengths(track.samples, self._model.config))
        return track.samples >= self._end(track)

    def step(self, tracks: Sequence[Track]) -> list[LogProbs]:
        origins = [max(track.taken - self._history, 0) for track in tracks]
        clips = [
            track.between(origin * self._hop, self._end(track)) for track, origin in zip(tracks, origins, strict=True)
        ]
        results = []
        for track, origin, own in zip(tracks, origins, hear(self._model, clips, self._context), strict=True):
            first, last = track.taken - origin, track.samples < self._end(track)
            results.append(own[first : None if last else first + self._chunk].copy())
            track.taken += len(results[-1]) or self._chunk
        return results
