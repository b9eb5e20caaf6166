"""What the trainer asks of a task."""

from __future__ import annotations

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, Protocol, Self, TypedDict, TypeVar

import torch
from torch import Tensor, nn

from sayhear.data.corpus import Clip
from sayhear.data.loader import AudioBatch
from sayhear.nn.device import sent
from sayhear.nn.layers import Scheduled
from sayhear.text.metrics import ErrorCounts

# Counts that add up over batches and ranks. Only `Task.figures` knows what they mean.
Counts = Mapping[str, float]
AddUp = Callable[[Sequence[float]], list[float]]  # over the processes that share a step

_WORST_KEPT = 12


class Example(TypedDict):
    row: int
    said: str
    heard: str
    errors: int


def worst_of(examples: Iterable[Example]) -> list[Example]:
    return sorted((own for own in examples if own["errors"]), key=lambda own: (-own["errors"], own["row"]))[
        :_WORST_KEPT
    ]


class AnyBatch(Protocol):
    """All that the trainer knows of a batch."""

    @property
    def seconds(self) -> float: ...
    @property
    def names(self) -> list[str]: ...
    @property
    def size(self) -> int:
        """The memory that it needs grows with this."""

    def halves(self) -> Sequence[Self]:
        """There are none if it cannot be split."""


B = TypeVar("B", bound=AnyBatch)


@dataclass(frozen=True)
class Batch:
    audio: AudioBatch
    clips: list[Clip]
    share: float = 1.0  # of the planned batch, if that was split

    @property
    def seconds(self) -> float:
        return self.audio.seconds

    @property
    def names(self) -> list[str]:
        return [clip.id for clip in self.clips]

    @property
    def size(self) -> int:
        return self.audio.samples.size

    def halves(self) -> list[Batch]:
        parts = (slice(0, None, 2), slice(1, None, 2)) if len(self.clips) > 1 else ()
        return [Batch(self.audio.part(own), self.clips[own], self.share / 2) for own in parts]

    def on(self, device: torch.device) -> tuple[Tensor, Tensor]:
        """The zero-padded (batch, samples) audio and its lengths."""
        return sent(self.audio.samples, device), sent(self.audio.lengths, device)


@dataclass(frozen=True)
class Position:
    """How far the run has come. Whatever changes during a run is a function of this."""

    step: int
    total: int
    logged: bool = False  # this step's figures are written down, so costly tallies are worth taking
    jobs: int = 1  # that train side by side, to be averaged
    fresh: bool = False  # the model has new layers, so steps are kept shorter


@dataclass(frozen=True)
class Loss:
    """A summed loss. The trainer divides by the `count` of the whole step, over all of its batches."""

    total: Tensor
    count: float
    tallies: Counts


def error_figures(tallies: Counts) -> dict[str, float]:
    """WER and CER, if the fields of `ErrorCounts` were tallied."""
    if "words" not in tallies:
        return {}
    counts = ErrorCounts(**{field.name: int(tallies[field.name]) for field in dataclasses.fields(ErrorCounts)})
    return {"wer": counts.wer, "cer": counts.cer}


class Task(ABC, Generic[B]):
    model: nn.Module
    monitor: str  # the figure that picks the best checkpoint unless the recipe names another; lower is better
    growth_rounds: tuple[int, ...] = ()  # the rounds of averaging at which the model gains layers
    worst: list[Example] | None = None  # of the latest validation

    def parameters(self) -> int:
        return sum(weight.numel() for weight in self.model.parameters())

    def dropouts(self) -> dict[str, Scheduled]:
        """By the names that a schedule's patterns are matched against."""
        return {name: module for name, module in self.model.named_modules() if isinstance(module, Scheduled)}

    def layers(self) -> list[tuple[list[Tensor], float | None]]:
        """The weights of each layer, with the limit that it sets on its own change in one update."""
        return [(list(module.parameters(recurse=False)), None) for module in self.model.modules()]

    def begin_job(self, round_index: int, lr: float) -> dict[str, float]:
        """Ready the averaged model for a job's updates, alike in every job. Returns figures to log."""
        return {}

    def can_run(self, batch: B) -> bool:
        """False if `loss` would leave all of it out, and so not run the model."""
        return True

    def begin_step(self, batches: Sequence[B], add_up: AddUp = list) -> None:
        """See all of this process's batches of a step before the loss of any is taken."""
        return

    @abstractmethod
    def loss(self, batch: B, position: Position) -> Loss: ...

    def backward(self, loss: Tensor) -> None:
        """Add to the weights' `grad`."""
        loss.backward()

    def forget(self) -> None:
        """Drop what the passes since the last update have left."""
        self.model.zero_grad()

    def end_step(self, position: Position) -> None:
        """Follow an update that was applied."""
        return

    def recalibrate(self, batches: Iterable[B]) -> None:
        """Measure anew what the model keeps of its training data, after its weights have been combined."""
        return

    @abstractmethod
    def evaluate(self, batch: B) -> Counts: ...

    @abstractmethod
    def figures(self, tallies: Counts) -> dict[str, float]:
        """Named figures, such as `wer`, from summed tallies."""

    def alarms(self, figures: Mapping[str, float]) -> dict[str, str]:
        """What a training step's figures show to be going wrong: for each kind of trouble, a warning with the fix."""
        return {}

    def illustrate(self, run: Path, step: int, epochs: float) -> None:
        """After a validation, write what shows a person how the model is doing, if figures cannot."""
        return

    @abstractmethod
    def save(self, folder: Path) -> None:
        """Write or refresh a model folder."""
