"""Training a voice: the likelihood of its recordings, and the error of its durations."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from sayhear.base.errors import SayhearError
from sayhear.data.corpus import Clip, Problem
from sayhear.models.glow_tts import GlowTts, Likelihood
from sayhear.models.voice import StoredVoice
from sayhear.nn.device import sent
from sayhear.runtime.recognizer import Recognizer
from sayhear.runtime.voice import UNNAMED, Voice
from sayhear.tasks.tts.flat_start import FlatStart, Utterances
from sayhear.tasks.tts.folder import save_voice
from sayhear.tasks.tts.recipe import FlowTrainingConfig, SamplesConfig
from sayhear.tasks.tts.samples import Samples
from sayhear.tasks.tts.synthesizer import GlowSynthesizer
from sayhear.text.frontend import TextFrontend, Tokens
from sayhear.text.metrics import ErrorCounts, count_errors
from sayhear.text.tags import without_tags
from sayhear.training.task import AddUp, Batch, Counts, Loss, Position, Task, error_metrics

_END_TOKENS, _TOKENS_TO_JUDGE_BY = 2, 10


@dataclass(frozen=True)
class _Inputs(Utterances):
    speaker: Tensor | None


def does_not_fit(tokens: int, frames: int) -> str:
    return (
        f"the text has {tokens} symbols, but its clip only {frames} frames, and each needs one; "
        "check that this transcript belongs to this audio"
    )


def _crowding(durations: Tensor, tokens: Tensor) -> dict[str, float]:
    """The frames beyond the one that each token must have, and those of them that the longest tenth of tokens takes.

    The tokens at a clip's ends do not count, as its silence rightly goes to them.
    """
    place, inner = torch.arange(durations.shape[1], device=durations.device), tokens[:, None] - 2 * _END_TOKENS
    counted = (place >= _END_TOKENS) & (place < _END_TOKENS + inner) & (inner >= _TOKENS_TO_JUDGE_BY)
    spare = ((durations - 1).clamp(min=0) * counted).sort(1, descending=True).values
    return {"spare": float(spare.sum()), "longest": float((spare * (place < inner / 10)).sum())}


class TtsTask(Task[Batch]):
    model: GlowTts
    monitor = "loss"
    non_hidden_weights = ("encoder.embedding.*", "speakers", "mean.*", "log_deviation.*", "*.mixing", "*.distance_*")

    def __init__(
        self,
        voice: StoredVoice,
        flow: FlowTrainingConfig,
        samples: SamplesConfig,
        readings: dict[str, str],
        clip_vector: Callable[[Clip], Tensor | None] | None = None,
    ) -> None:
        """`readings` holds the symbols of texts that were read before. `clip_vector` gives a clip's own d-vector."""
        self.voice, self.model, self.reader, self.readings = voice, voice.model, TextFrontend(voice.reading), readings
        self.clip_vector, self.samples = clip_vector, Samples(voice, samples)
        self.judge: Recognizer | None = None
        self.report: Callable[[Problem], None] = lambda problem: None
        self.first_batches: Callable[[], Iterable[Batch]] = list  # those that the guide is fitted to
        self._flow, self._frames_per_token = flow, 1.0
        self._rows = {name: row for row, name in enumerate(voice.speakers)}
        self._reported: set[tuple[str, int, str]] = set()

    def tokens(self, transcript: str) -> Tokens:
        """Of what is spoken of a transcript."""
        if (text := without_tags(transcript)) not in self.readings:
            self.readings[text] = self.reader.symbols(text)
        return self.reader.encode(self.readings[text])

    def speaker_row(self, speaker: str) -> int | None:
        """A voice with one speaker takes any name for that one."""
        return self._rows.get(speaker or UNNAMED, 0 if len(self._rows) == 1 else None)

    def _fitting(self, batch: Batch) -> dict[int, list[int]]:
        """The ids of each clip that still has room for them. Trimming its silence may have left it too short."""
        frames, fitting = self.model.usable_frames(torch.from_numpy(batch.audio.lengths)).tolist(), {}
        for index, clip in enumerate(batch.clips):
            if len(ids := self.tokens(clip.text or "").ids) <= frames[index]:
                fitting[index] = ids
            elif (place := (clip.file, clip.line, clip.id)) not in self._reported:
                self._reported.add(place)
                fault = f"clip {clip.id} once trimmed or sped up: {does_not_fit(len(ids), frames[index])}"
                self.report(Problem(clip.file, clip.line, "text-does-not-fit", fault))
        return fitting

    def _vectors(self, clips: Sequence[Clip]) -> Tensor | None:
        if (table := self.model.speakers) is None:
            return None
        if self.clip_vector:
            return torch.stack([v for v in map(self.clip_vector, clips) if v is not None]).to(table.device)
        return table[[self.speaker_row(clip.speaker) or 0 for clip in clips]]

    def _inputs(self, batch: Batch) -> _Inputs | None:
        if not (fitting := self._fitting(batch)):
            return None
        samples, lengths = batch.on(device := self.model.device)
        if len(fitting) < len(samples):
            samples, lengths = samples[list(fitting)], lengths[list(fitting)]
        with torch.no_grad():
            mel, frames = self.model.features(samples, lengths)
        ids = pad_sequence([torch.tensor(own) for own in fitting.values()], batch_first=True)
        tokens = torch.tensor([len(own) for own in fitting.values()])
        vectors = self._vectors([batch.clips[index] for index in fitting])
        return _Inputs(sent(ids, device), sent(tokens, device), mel, frames, vectors)

    def can_run(self, batch: Batch) -> bool:
        return bool(self._fitting(batch))

    def begin_step(self, batches: Sequence[Batch], add_up: AddUp = list) -> None:
        frames = tokens = 0.0
        for batch in batches:
            fitting = self._fitting(batch)
            frames += int(self.model.features.lengths(torch.from_numpy(batch.audio.lengths[list(fitting)])).sum())
            tokens += sum(map(len, fitting.values()))
            if not self.model.initialized and self._flow.initialize and (inputs := self._inputs(batch)):
                self.model.initialize(inputs.mel, inputs.frames, inputs.speaker)
        frames, tokens = add_up([frames, tokens])
        if tokens:
            self.model.initialized.fill_(True)
            self._frames_per_token = frames / tokens

    @functools.cached_property
    def _flat_start(self) -> FlatStart | None:
        """It follows from the corpus alone, so a resumed run fits the same one again."""
        self.model.features.eval()  # no dither
        batches = [inputs for inputs in map(self._inputs, self.first_batches()) if inputs]
        self.model.features.train(self.model.training)
        return FlatStart(batches, len(self.voice.reading.symbols)) if batches else None

    @torch.no_grad()
    def _guide(self, inputs: _Inputs, position: Position) -> Tensor | None:
        weight = self._flow.guide * (1 - position.step / (self._flow.guide_share * position.total))
        with torch.autocast(self.model.device.type, enabled=False):
            return weight * self._flat_start.scores(inputs) if weight > 0 and self._flat_start else None

    def _measure(self, inputs: _Inputs, guide: Tensor | None = None) -> tuple[Likelihood, dict[str, float]]:
        found = self.model.likelihood(inputs.ids, inputs.tokens, inputs.mel, inputs.frames, inputs.speaker, guide)
        sums = {"likelihood": found.negative_log, "duration": found.duration_error, "frames": inputs.frames.sum()}
        sums |= {"tokens": inputs.tokens.sum()}
        values = torch.stack([value.detach().double() for value in sums.values()]).tolist()  # one wait for the device
        return found, dict(zip(sums, values, strict=True))

    def loss(self, batch: Batch, position: Position) -> Loss:
        if (inputs := self._inputs(batch)) is None:
            return Loss(0 * self.model.mean.bias.sum(), 0, {})
        found, counts = self._measure(inputs, self._guide(inputs, position))
        # One loss is a mean over frames and the other over tokens, and the trainer divides by frames alone.
        total = found.negative_log + self._frames_per_token * found.duration_error
        counts |= _crowding(found.durations, inputs.tokens) if position.logged else {}
        return Loss(total, counts["frames"], counts)

    def evaluate(self, batch: Batch) -> Counts:
        if (inputs := self._inputs(batch)) is None:
            return {}
        found, counts = self._measure(inputs)
        self.samples.note_alignment(inputs.mel[0, : inputs.frames[0]], found.durations[0, : inputs.tokens[0]])
        return counts | (self._judged(self.judge, batch.clips) if self.judge else {})

    def _judged(self, judge: Recognizer, clips: Sequence[Clip]) -> dict[str, float]:
        voice = Voice(GlowSynthesizer(self.voice.model, self.voice.speakers), self.voice.reading, quiet=True)
        counts = ErrorCounts()
        for clip in clips:
            text, vector = without_tags(clip.text or ""), self._vectors([clip])
            try:
                samples = voice.speak(text, speaker=None if vector is None else vector[0].tolist()).samples
            except SayhearError:  # a voice that cannot speak yet has said nothing
                samples = np.zeros(0, np.float32)
            heard = judge.transcribe(samples, voice.sample_rate).text if len(samples) else ""
            counts += count_errors(text, heard, language=clip.language or self.voice.reading.language or "")
        return dataclasses.asdict(counts)

    def metrics(self, counts: Counts) -> dict[str, float]:
        if not counts.get("tokens"):
            return {}
        likelihood, duration = counts["likelihood"] / counts["frames"], counts["duration"] / counts["tokens"]
        metrics = {"loss": likelihood + duration, "likelihood_loss": likelihood, "duration_loss": duration}
        metrics |= {"longest_tokens_share": counts["longest"] / counts["spare"]} if counts.get("spare") else {}
        return metrics | error_metrics(counts)

    def alarms(self, metrics: Mapping[str, float]) -> dict[str, str]:
        fault = "no clip of this step has frames enough for its text, so it taught nothing; check the trimming"
        return {} if "likelihood_loss" in metrics else {"no clip fits": fault}

    def illustrate(self, run: Path, step: int, epochs: float) -> None:
        self.samples.write(run / "samples", step, epochs)

    def save(self, folder: Path) -> None:
        save_voice(folder, self.voice)
