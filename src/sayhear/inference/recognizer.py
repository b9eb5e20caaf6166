"""Speech to text with a CTC model."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import overload

import numpy as np
import numpy.typing as npt
import torch

from sayhear.audio import Samples
from sayhear.data.plan import plan_in_order
from sayhear.decode.greedy import greedy_tokens
from sayhear.files import new_folder
from sayhear.inference.clips import Audio, samples_of
from sayhear.inference.folder import save_model
from sayhear.models.ctc import CtcModel
from sayhear.results import Transcript, Word
from sayhear.text.tokenizers import Tokenizer

LogProbs = npt.NDArray[np.float32]

BATCH_SECONDS = 120.0


class Recognizer:
    """A loaded recogniser; get one from `sayhear.load`.

    Audio is a path, or an array of samples (floats in [-1, 1], or integers) with its `sample_rate`, which
    is the model's if not given, or a (samples, sample_rate) pair.

    A clip gives the same result alone and in any list.
    """

    def __init__(self, model: CtcModel, tokenizer: Tokenizer) -> None:
        self._model, self._tokenizer = model.eval(), tokenizer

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
    def transcribe(self, audio: Audio, sample_rate: int | None = None) -> Transcript: ...
    @overload
    def transcribe(self, audio: list[Audio], sample_rate: int | None = None) -> list[Transcript]: ...
    def transcribe(self, audio: Audio | list[Audio], sample_rate: int | None = None) -> Transcript | list[Transcript]:
        """The text and timed words of one clip, or of each clip in a list."""
        clips = audio if isinstance(audio, list) else [audio]
        results = [
            self._transcript(clip, log_probs, seconds)
            for clip, (log_probs, seconds) in zip(clips, self._run(clips, sample_rate), strict=True)
        ]
        return results if isinstance(audio, list) else results[0]

    @overload
    def log_probs(self, audio: Audio, sample_rate: int | None = None) -> LogProbs: ...
    @overload
    def log_probs(self, audio: list[Audio], sample_rate: int | None = None) -> list[LogProbs]: ...
    def log_probs(self, audio: Audio | list[Audio], sample_rate: int | None = None) -> LogProbs | list[LogProbs]:
        """(frames, classes) log-probabilities of one clip, or of each clip in a list."""
        clips, order = audio if isinstance(audio, list) else [audio], self._model.class_order
        results = [log_probs.take(order, axis=1) for log_probs, _ in self._run(clips, sample_rate)]
        return results if isinstance(audio, list) else results[0]

    def _run(self, clips: Sequence[Audio], sample_rate: int | None) -> Iterator[tuple[LogProbs, float]]:
        """Each clip's log-probabilities and length. Only a few batches' worth of audio is held at a time."""
        waiting: list[Samples] = []
        held = 0
        for position, clip in enumerate(clips, 1):
            waiting.append(samples_of(clip, sample_rate, self.sample_rate))
            held += len(waiting[-1])
            if position == len(clips) or held > 10 * BATCH_SECONDS * self.sample_rate:
                seconds = np.array([len(samples) / self.sample_rate for samples in waiting])
                done: dict[int, LogProbs] = {}
                for rows in plan_in_order(seconds, BATCH_SECONDS, None):
                    done.update(zip(rows.tolist(), self._forward([waiting[row] for row in rows]), strict=True))
                yield from ((done[row], length) for row, length in enumerate(seconds.tolist()))
                waiting, held = [], 0

    @torch.inference_mode()
    def _forward(self, clips: list[Samples]) -> list[LogProbs]:
        device = self._model.device
        audio = torch.nn.utils.rnn.pad_sequence([torch.tensor(clip) for clip in clips], batch_first=True)
        log_probs, lengths = self._model(audio.to(device), torch.tensor([len(c) for c in clips], device=device))
        return [row[:n].copy() for row, n in zip(log_probs.cpu().numpy(), lengths.tolist(), strict=True)]

    def _transcript(self, audio: Audio, log_probs: LogProbs, seconds: float) -> Transcript:
        tokens = greedy_tokens(log_probs, self._model.blank)

        def time(frame: int) -> float:
            return round(min(frame * self._model.frame_seconds, seconds), 3)

        words = [
            Word(
                word,
                time(tokens.starts[first]),
                time(tokens.ends[last]),
                round(min(tokens.probabilities[first : last + 1]), 4),
            )
            for word, first, last in self._tokenizer.words(tokens.ids)
        ]
        name = os.fspath(audio) if isinstance(audio, str | os.PathLike) else None
        return Transcript(name, self._tokenizer.decode(tokens.ids), words)
