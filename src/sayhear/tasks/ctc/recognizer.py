"""Speech to text with a CTC model."""

from __future__ import annotations

import copy
import math
import numbers
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import overload

import numpy as np

from sayhear.audio.source import MAX_SAMPLE_RATE, MIN_SAMPLE_RATE, Selection
from sayhear.base.errors import OptionError, SayhearError
from sayhear.base.files import new_folder
from sayhear.base.results import StreamResult, Transcript
from sayhear.decode.search import Search
from sayhear.runtime.clips import Array, Audio
from sayhear.tasks.ctc.decoding import OnProgress, greedy, searched, with_progress
from sayhear.tasks.ctc.emissions import Hearing, Stretch
from sayhear.tasks.ctc.exported import ExportedCtc
from sayhear.tasks.ctc.folder import save_model
from sayhear.tasks.ctc.networks import CtcNetwork
from sayhear.tasks.ctc.streaming.engines import LOOK_AHEAD, Engines, context_with
from sayhear.tasks.ctc.streaming.stream import Stream, feed_together
from sayhear.tasks.ctc.streaming.track import LogProbs
from sayhear.tasks.ctc.streaming.words import RunningText
from sayhear.text.tokenizers import Tokenizer

_END_SILENCE_MS = 800


class Recognizer:
    """A loaded recogniser; get one from `sayhear.load`.

    Audio is a path, or an array of samples (floats in [-1, 1], or integers) with its `sample_rate`, which
    is the model's if not given, or a (samples, sample_rate) pair. `channel` picks one channel in place of their
    mix, and `track` one of a film's sound tracks in place of its default. Both count from 0.

    A clip gives the same result alone and in any list. A long one is read and heard in parts, in bounded memory.
    """

    def __init__(
        self, model: CtcNetwork, tokenizer: Tokenizer, look_ahead_ms: float | None = None, search: Search | None = None
    ) -> None:
        self._model = model if isinstance(model, ExportedCtc) else model.eval()
        self._tokenizer, self._search = tokenizer, search
        self._history_file: Path | None = None  # lists the clips that it was trained on
        context = None if look_ahead_ms is None else context_with(model, look_ahead_ms)
        self._run, self._engine = Hearing(model, tokenizer, context), Engines(model, context, search is not None)
        if isinstance(model, ExportedCtc):
            model.wholes[context or 0].load()  # so that a damaged graph is refused now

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
        if isinstance(self._model, ExportedCtc):
            raise SayhearError(f"{self._model.folder}: is exported, so it has no model folder to save; copy it instead")
        with new_folder(Path(folder)) as scratch:
            save_model(scratch, self._model, self._tokenizer)
        return Path(folder)

    @overload
    def transcribe(
        self,
        audio: Audio,
        sample_rate: int | None = None,
        *,
        channel: int | None = None,
        track: int | None = None,
        progress: OnProgress | None = None,
    ) -> Transcript: ...
    @overload
    def transcribe(
        self,
        audio: list[Audio],
        sample_rate: int | None = None,
        *,
        channel: int | None = None,
        track: int | None = None,
        progress: OnProgress | None = None,
    ) -> list[Transcript]: ...
    def transcribe(
        self,
        audio: Audio | list[Audio],
        sample_rate: int | None = None,
        *,
        channel: int | None = None,
        track: int | None = None,
        progress: OnProgress | None = None,
    ) -> Transcript | list[Transcript]:
        """The text and timed words of one clip, or of each clip in a list.

        `progress` is called with the seconds of the current clip that are done, at least once for each.
        """
        clips = audio if isinstance(audio, list) else [audio]
        results = [
            self._transcript(clip, heard, progress)
            for clip, heard in zip(clips, self._run(clips, sample_rate, Selection(channel, track)), strict=True)
        ]
        return results if isinstance(audio, list) else results[0]

    @overload
    def log_probs(
        self, audio: Audio, sample_rate: int | None = None, *, channel: int | None = None, track: int | None = None
    ) -> LogProbs: ...
    @overload
    def log_probs(
        self,
        audio: list[Audio],
        sample_rate: int | None = None,
        *,
        channel: int | None = None,
        track: int | None = None,
    ) -> list[LogProbs]: ...
    def log_probs(
        self,
        audio: Audio | list[Audio],
        sample_rate: int | None = None,
        *,
        channel: int | None = None,
        track: int | None = None,
    ) -> LogProbs | list[LogProbs]:
        """(frames, classes) log-probabilities of one clip, or of each clip in a list."""
        clips, order = audio if isinstance(audio, list) else [audio], self._model.class_order
        results = [
            np.concatenate([log_probs.take(order, axis=1) for log_probs, _ in heard])
            for heard in self._run(clips, sample_rate, Selection(channel, track))
        ]
        return results if isinstance(audio, list) else results[0]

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
            (LOOK_AHEAD, look_ahead_ms or 0, 0, 60_000),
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

    @property
    def _weights(self) -> dict[str, float]:
        """Those of its language model, if it has one."""
        return self._search.weights if self._search else {}

    def _with_weights(self, weights: Mapping[str, float]) -> Recognizer:
        other = copy.copy(self)
        other._search = self._search and self._search.with_weights(weights)
        return other

    def _transcript(self, audio: Audio, heard: Iterable[Stretch], progress: OnProgress | None) -> Transcript:
        name = os.fspath(audio) if isinstance(audio, str | os.PathLike) else None
        frame_seconds = self._model.frame_seconds
        heard = with_progress(heard, frame_seconds, progress) if progress else heard
        if self._search:
            return searched(self._search, heard, self._tokenizer, frame_seconds, name)
        return greedy(heard, self._tokenizer, frame_seconds, name)
