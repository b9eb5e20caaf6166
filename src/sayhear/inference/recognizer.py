"""Speech to text with a CTC model."""

from __future__ import annotations

import copy
import itertools
import math
import numbers
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import overload

import numpy as np
import torch

from sayhear import console
from sayhear.audio import Samples
from sayhear.audio.reading import MAX_SAMPLE_RATE, MIN_SAMPLE_RATE
from sayhear.data.plan import plan_in_order
from sayhear.decode.greedy import Tokens, greedy_tokens
from sayhear.decode.search import Search
from sayhear.errors import OptionError
from sayhear.files import new_folder
from sayhear.inference.clips import Array, Audio, blocks_of
from sayhear.inference.folder import save_model
from sayhear.inference.live.exact import CachedEngine, why_not_exact
from sayhear.inference.live.stream import Stream, feed_together
from sayhear.inference.live.track import Engine, LogProbs, Track, padded
from sayhear.inference.live.windows import WindowEngine
from sayhear.inference.live.words import RunningText
from sayhear.inference.long.cuts import stretches
from sayhear.inference.long.frames import streamed_frames, windowed_frames
from sayhear.inference.transcripts import GrowingTranscript, transcript_of
from sayhear.models.ctc import CtcModel
from sayhear.results import Alternative, RankedTranscript, StreamResult, Transcript
from sayhear.text.tokenizers import Tokenizer

BATCH_SECONDS = 120.0
WHOLE_SECONDS = 40.0  # the longest clip that is heard in one piece
_END_SILENCE_MS = 800
_LOOK_AHEAD = ("look_ahead_ms", "--look-ahead")

Stretch = tuple[LogProbs, float]  # a clip's next frames, and the seconds of it that have been read
OnProgress = Callable[[float], None]


class Recognizer:
    """A loaded recogniser; get one from `sayhear.load`.

    Audio is a path, or an array of samples (floats in [-1, 1], or integers) with its `sample_rate`, which
    is the model's if not given, or a (samples, sample_rate) pair.

    A clip gives the same result alone and in any list. A long one is read and heard in parts, in bounded memory.
    """

    def __init__(
        self, model: CtcModel, tokenizer: Tokenizer, look_ahead_ms: float | None = None, search: Search | None = None
    ) -> None:
        self._search = search
        self._model, self._tokenizer = model.eval(), tokenizer
        self._context = None if look_ahead_ms is None else self._context_with(look_ahead_ms)
        self._engines: dict[tuple[int | None, float | None], Engine] = {}

    def _context_with(self, look_ahead_ms: float) -> int:
        if look_ahead_ms in (known := self._model.look_aheads_ms):
            return known.index(look_ahead_ms)
        if choices := ", ".join(f"{own:g}" for own in self.look_aheads_ms):
            problem = f"is {look_ahead_ms!r:.40}; choose one that the model was trained with: {choices}"
        else:
            problem = "this model has no look-ahead to choose for whole clips; leave it out, or give it to a stream"
        raise OptionError(*_LOOK_AHEAD, problem)

    @property
    def look_aheads_ms(self) -> tuple[float, ...]:
        """The limited ones that the model was trained with."""
        return tuple(own for own in self._model.look_aheads_ms if own is not None)

    @property
    def sample_rate(self) -> int:
        return self._model.sample_rate

    @property
    def symbols(self) -> tuple[str, ...]:
        """The classes of `log_probs`, in the order of the model that this came from. The blank is ""."""
        symbols = (*self._tokenizer.symbols, "")
        return tuple(symbols[row] for row in self._model.class_order)

    def save(self, folder: str | os.PathLike[str]) -> Path:
        """Write a model folder, which must be new or empty."""
        with new_folder(Path(folder)) as scratch:
            save_model(scratch, self._model, self._tokenizer)
        return Path(folder)

    @overload
    def transcribe(
        self, audio: Audio, sample_rate: int | None = None, *, progress: OnProgress | None = None
    ) -> Transcript: ...
    @overload
    def transcribe(
        self, audio: list[Audio], sample_rate: int | None = None, *, progress: OnProgress | None = None
    ) -> list[Transcript]: ...
    def transcribe(
        self, audio: Audio | list[Audio], sample_rate: int | None = None, *, progress: OnProgress | None = None
    ) -> Transcript | list[Transcript]:
        """The text and timed words of one clip, or of each clip in a list.

        `progress` is called with the seconds of the current clip that are done, at least once for each.
        """
        clips = audio if isinstance(audio, list) else [audio]
        results = [
            self._transcript(clip, heard, progress)
            for clip, heard in zip(clips, self._run(clips, sample_rate), strict=True)
        ]
        return results if isinstance(audio, list) else results[0]

    @overload
    def log_probs(self, audio: Audio, sample_rate: int | None = None) -> LogProbs: ...
    @overload
    def log_probs(self, audio: list[Audio], sample_rate: int | None = None) -> list[LogProbs]: ...
    def log_probs(self, audio: Audio | list[Audio], sample_rate: int | None = None) -> LogProbs | list[LogProbs]:
        """(frames, classes) log-probabilities of one clip, or of each clip in a list."""
        clips, order = audio if isinstance(audio, list) else [audio], self._model.class_order
        results = [
            np.concatenate([log_probs.take(order, axis=1) for log_probs, _ in heard])
            for heard in self._run(clips, sample_rate)
        ]
        return results if isinstance(audio, list) else results[0]

    def _engine(self, look_ahead_ms: float | None) -> Engine:
        """A model that can stream exactly with any of its contexts does so, unless it was loaded with another."""
        model, context = self._model, self._context
        exact = [index for index in range(len(model.look_aheads_ms)) if not why_not_exact(model, index)]
        if exact and look_ahead_ms is not None:
            context, look_ahead_ms = self._context_with(look_ahead_ms), None
        elif exact and context is None:
            context = exact[0]
        if (key := (context, look_ahead_ms)) not in self._engines:
            if self._search:
                console.warn("a stream decodes greedily, without the beam search that this model was loaded with")
            if reason := why_not_exact(model, context or 0):
                self._engines[key] = WindowEngine(model, context, reason, look_ahead_ms)
                console.warn(
                    f"this model cannot stream exactly, as {reason}. It streams through overlapping windows, "
                    "so words come later, and some may differ from those of the whole recording"
                )
            else:
                self._engines[key] = CachedEngine(model, context or 0)
                if self._engines[key].info.history_ms is None:
                    console.warn("this model attends to all that came before, so a stream grows ever slower and larger")
        return self._engines[key]

    def stream(
        self, sample_rate: int | None = None, *, look_ahead_ms: float | None = None, end_silence_ms: float | None = None
    ) -> Stream:
        """Start a live stream of samples at `sample_rate`, which is the model's if not given.

        An utterance ends once nothing has been recognised for `end_silence_ms`, by default 800.
        """
        rate = self.sample_rate if sample_rate is None else sample_rate
        silence = _END_SILENCE_MS if end_silence_ms is None else end_silence_ms
        for names, value, least, most in (
            (("sample_rate", "--rate"), rate, MIN_SAMPLE_RATE, MAX_SAMPLE_RATE),
            (_LOOK_AHEAD, look_ahead_ms or 0, 0, 60_000),
            (("end_silence_ms", "--end-silence"), silence, 1, math.inf),
        ):
            if not isinstance(value, numbers.Real) or not least <= value <= most:
                wanted = f"of {least:,} or more" if most == math.inf else f"from {least:,} to {most:,}"
                raise OptionError(*names, f"is {value!r:.40}; give a number {wanted}")
        text = RunningText(self._tokenizer, self._model.frame_seconds, min(silence / 1000, 1e9))
        return Stream(self._model, self._engine(look_ahead_ms), text, rate)

    def feed(self, streams: Sequence[Stream], chunks: Sequence[Array | None]) -> list[StreamResult]:
        """Give each stream its chunk, or finish it where that is None. They are computed in batches."""
        return feed_together(streams, chunks)

    def _run(self, clips: Sequence[Audio], sample_rate: int | None) -> Iterator[Iterable[Stretch]]:
        """Each clip's stretches, to be used up before the next clip's. Only a few batches' worth of audio is held."""
        waiting: list[Samples] = []
        held = 0
        for clip in clips:
            with closing(blocks_of(clip, sample_rate, self.sample_rate)) as blocks:
                start, samples = list[Samples](), 0
                for block in blocks:
                    start.append(block)
                    if (samples := samples + len(block)) > WHOLE_SECONDS * self.sample_rate:
                        yield from self._short(waiting)
                        waiting, held = [], 0
                        yield self._long(itertools.chain(start, blocks))
                        break
                else:
                    waiting.append(np.concatenate(start))
                    held += samples
            if held > 10 * BATCH_SECONDS * self.sample_rate:
                yield from self._short(waiting)
                waiting, held = [], 0
        yield from self._short(waiting)

    def _short(self, clips: list[Samples]) -> list[list[Stretch]]:
        """Each is one stretch."""
        seconds, done = np.array([len(samples) / self.sample_rate for samples in clips]), dict[int, LogProbs]()
        for rows in plan_in_order(seconds, BATCH_SECONDS, None) if clips else ():
            done.update(zip(rows.tolist(), self._forward([clips[row] for row in rows]), strict=True))
        return [[(done[row], length)] for row, length in enumerate(seconds.tolist())]

    def _long(self, blocks: Iterable[Samples]) -> Iterator[Stretch]:
        """A model that streams exactly with bounded caches does so, and so gives the frames of the whole."""
        model, track, context = self._model, Track(), self._context or 0
        engine = None if why_not_exact(model, context) else CachedEngine(model, context)
        if engine and engine.info.history_ms is not None:
            frames = streamed_frames(engine, track, blocks)
        else:
            frames = windowed_frames(model, lambda window: self._forward([window])[0], track, blocks)
        for log_probs in stretches(frames, self._tokenizer, model.frame_seconds):
            yield log_probs, track.samples / self.sample_rate

    @torch.inference_mode()
    def _forward(self, clips: list[Samples]) -> list[LogProbs]:
        log_probs, lengths = self._model(*padded(clips, self._model.device), self._context)
        return [row[:n].copy() for row, n in zip(log_probs.cpu().numpy(), lengths.tolist(), strict=True)]

    def _tokens(self, log_probs: LogProbs, first_frame: int) -> Tokens:
        """Decode a short clip, or one stretch of a long one."""
        return greedy_tokens(log_probs, self._model.blank, first_frame)

    @property
    def _weights(self) -> dict[str, float]:
        """Those of its language model, if it has one."""
        return self._search.weights if self._search else {}

    def _with_weights(self, weights: Mapping[str, float]) -> Recognizer:
        other = copy.copy(self)
        other._search = self._search and self._search.with_weights(weights)
        return other

    def _searched(
        self, search: Search, name: str | None, heard: Iterable[Stretch], progress: OnProgress | None
    ) -> Transcript:
        """All stretches go through one search, so that context and n-best lists span them."""
        frame_seconds, seconds = self._model.frame_seconds, 0.0

        def parts() -> Iterator[LogProbs]:
            nonlocal seconds
            frames = 0
            for log_probs, seconds in heard:
                yield log_probs
                frames += len(log_probs)
                if progress:
                    progress(min(frames * frame_seconds, seconds))

        found = search(parts(), self._model.blank)
        texts = [transcript_of(each.tokens, self._tokenizer, frame_seconds, seconds, name) for each in found]
        if search.config.n_best is None:
            return texts[0]
        ranked = [
            Alternative(own.text, round(each.score, 4), own.words) for own, each in zip(texts, found, strict=True)
        ]
        return RankedTranscript(name, texts[0].text, texts[0].words, ranked)

    def _transcript(self, audio: Audio, heard: Iterable[Stretch], progress: OnProgress | None) -> Transcript:
        name = os.fspath(audio) if isinstance(audio, str | os.PathLike) else None
        if self._search:
            return self._searched(self._search, name, heard, progress)
        whole, frames = GrowingTranscript(self._tokenizer, self._model.frame_seconds), 0
        for log_probs, seconds in heard:
            whole.add(self._tokens(log_probs, frames), seconds)
            frames += len(log_probs)
            if progress:
                progress(min(frames * self._model.frame_seconds, seconds))
        return Transcript(name, whole.text, whole.words)
