"""From audio of any length to a CTC model's frames: short clips in batches, and long ones in parts."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing

import numpy as np

from sayhear.audio import DEFAULT_SELECTION, Samples, Selection
from sayhear.data.plan import plan_in_order
from sayhear.models.framing import why_not_exact
from sayhear.runtime.clips import Audio, blocks_of
from sayhear.tasks.ctc.cuts import stretches
from sayhear.tasks.ctc.exported import ExportedCtc
from sayhear.tasks.ctc.long_frames import streamed_frames, windowed_frames
from sayhear.tasks.ctc.networks import CtcNetwork, hear
from sayhear.tasks.ctc.streaming.engines import cached_engine
from sayhear.tasks.ctc.streaming.track import LogProbs, Track
from sayhear.text.tokenizers import Tokenizer

BATCH_SECONDS = 120.0
_CPU_BATCH_SECONDS = 30.0  # more only adds padding and leaves the cache
WHOLE_SECONDS = 40.0  # the longest clip that is heard in one piece

Stretch = tuple[LogProbs, float]  # a clip's next frames, and the seconds of it that have been read


class Hearing:
    def __init__(self, model: CtcNetwork, tokenizer: Tokenizer, context: int | None) -> None:
        self._model, self._tokenizer, self._context, self._rate = model, tokenizer, context, model.sample_rate

    def __call__(
        self, clips: Sequence[Audio], sample_rate: int | None, selection: Selection = DEFAULT_SELECTION
    ) -> Iterator[Iterable[Stretch]]:
        """Each clip's stretches, to be used up before the next clip's. Only a few batches' worth of audio is held."""
        waiting: list[Samples] = []
        held = 0
        for clip in clips:
            with closing(blocks_of(clip, sample_rate, self._rate, selection)) as blocks:
                start, samples = list[Samples](), 0
                for block in blocks:
                    start.append(block)
                    if (samples := samples + len(block)) > WHOLE_SECONDS * self._rate:
                        yield from self._short(waiting)
                        waiting, held = [], 0
                        yield self._long(itertools.chain(start, blocks))
                        break
                else:
                    waiting.append(np.concatenate(start))
                    held += samples
            if held > 10 * BATCH_SECONDS * self._rate:
                yield from self._short(waiting)
                waiting, held = [], 0
        yield from self._short(waiting)

    def _short(self, clips: list[Samples]) -> list[list[Stretch]]:
        """Each is one stretch."""
        seconds, done = np.array([len(samples) / self._rate for samples in clips]), dict[int, LogProbs]()
        on_cpu = isinstance(self._model, ExportedCtc) or self._model.device.type == "cpu"
        for rows in plan_in_order(seconds, _CPU_BATCH_SECONDS if on_cpu else BATCH_SECONDS, None) if clips else ():
            done.update(zip(rows.tolist(), hear(self._model, [clips[row] for row in rows], self._context), strict=True))
        return [[(done[row], length)] for row, length in enumerate(seconds.tolist())]

    def _long(self, blocks: Iterable[Samples]) -> Iterator[Stretch]:
        """A model that streams exactly with bounded caches does so, and so gives the frames of the whole."""
        model, track, context = self._model, Track(), self._context or 0
        engine = None if why_not_exact(model.config, context) else cached_engine(model, context)
        if engine and engine.info.history_ms is not None:
            frames = streamed_frames(engine, track, blocks)
        else:
            frames = windowed_frames(model, lambda window: hear(model, [window], self._context)[0], track, blocks)
        for log_probs in stretches(frames, self._tokenizer, model.frame_seconds):
            yield log_probs, track.samples / self._rate
