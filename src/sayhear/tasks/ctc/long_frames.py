"""The frames of a long recording, a few at a time, from its blocks of samples."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator

from sayhear.audio import Samples
from sayhear.models.framing import output_lengths
from sayhear.tasks.ctc.cuts import seam
from sayhear.tasks.ctc.networks import CtcNetwork
from sayhear.tasks.ctc.streaming.track import Engine, LogProbs, Track

# A window is about as long as a long training clip. No frame is kept from within the margin of a window's cut edge.
WINDOW_SECONDS, OVERLAP_SECONDS, MARGIN_SECONDS = 24.0, 6.0, 2.0


def _fed(track: Track, blocks: Iterable[Samples]) -> Iterator[None]:
    """Stops after each block, and after the end."""
    for block in blocks:
        track.add(block)
        yield
    track.ended = True
    yield


def streamed_frames(engine: Engine, track: Track, blocks: Iterable[Samples]) -> Iterator[LogProbs]:
    for _ in _fed(track, blocks):
        while engine.ready(track):
            yield engine.step([track])[0]


def windowed_frames(
    model: CtcNetwork, hear: Callable[[Samples], LogProbs], track: Track, blocks: Iterable[Samples]
) -> Iterator[LogProbs]:
    """Every frame once, from overlapping windows.

    A live stream must change windows at fixed times. Here both windows are known first, so the change is made
    where they agree.
    """
    window, overlap, margin = (
        max(round(seconds / model.frame_seconds), 1) for seconds in (WINDOW_SECONDS, OVERLAP_SECONDS, MARGIN_SECONDS)
    )
    hop = round(model.frame_seconds * model.sample_rate)
    step = max(int(output_lengths(window * hop, model.config)) - overlap, 1)
    origin, shared = 0, None  # the next window's first frame, and what the one before heard from there on
    for _ in _fed(track, blocks):
        while (more := track.samples > (origin + window) * hop) or track.ended:
            frames, first = hear(track.between(origin * hop, (origin + window) * hop)), 0
            if shared is not None:
                first = seam(shared, frames[: len(shared)], model.blank, margin)
                yield shared[:first]
            if not more:
                yield frames[first:]
                return
            yield frames[first:step]
            origin, shared = origin + step, frames[step:]
