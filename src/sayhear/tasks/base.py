"""What the trainer asks of a task."""

from __future__ import annotations

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn

from sayhear.data.corpus import Clip
from sayhear.data.loader import AudioBatch
from sayhear.metrics import ErrorCounts

# Counts that add up over batches and ranks. Only `Task.figures` knows what they mean.
Tallies = Mapping[str, float]


@dataclass(frozen=True)
class Batch:
    audio: AudioBatch
    clips: list[Clip]

    def on(self, device: torch.device) -> tuple[Tensor, Tensor]:
        """The zero-padded (batch, samples) audio and its lengths."""
        return torch.from_numpy(self.audio.samples).to(device), torch.from_numpy(self.audio.lengths).to(device)


@dataclass(frozen=True)
class Position:
    """How far the run has come. Whatever changes during a run is a function of this."""

    step: int
    total: int
    logged: bool = False  # this step's figures are written down, so costly tallies are worth taking


@dataclass(frozen=True)
class Loss:
    """A summed loss. The trainer divides by the `count` of the whole step, over all of its batches."""

    total: Tensor
    count: float
    tallies: Tallies


def error_figures(tallies: Tallies) -> dict[str, float]:
    """WER and CER, if the fields of `ErrorCounts` were tallied."""
    if "words" not in tallies:
        return {}
    counts = ErrorCounts(**{field.name: int(tallies[field.name]) for field in dataclasses.fields(ErrorCounts)})
    return {"wer": counts.wer, "cer": counts.cer}


class Task(ABC):
    model: nn.Module
    monitor: str  # the figure that picks the best checkpoint unless the recipe names another; lower is better

    def begin_step(self, batches: Sequence[Batch]) -> None:
        """See all of a step's batches before the loss of any is taken."""
        return

    @abstractmethod
    def loss(self, batch: Batch, position: Position) -> Loss: ...

    @abstractmethod
    def evaluate(self, batch: Batch) -> Tallies: ...

    @abstractmethod
    def figures(self, tallies: Tallies) -> dict[str, float]:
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
