"""One stream's samples and place, and what turns them into frames."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
import numpy.typing as npt
import torch
from torch import Tensor

from sayhear.audio import Samples
from sayhear.base.results import StreamInfo

LogProbs = npt.NDArray[np.float32]


@dataclass
class Track:
    """Only the samples that are still needed are kept."""

    samples: int = 0  # of the whole stream so far
    ended: bool = False
    taken: int = 0  # frames that the model has been given
    caches: list[Tensor] = field(default_factory=list)
    _first: int = 0
    _pieces: list[Samples] = field(default_factory=list)

    def add(self, samples: Samples) -> None:
        self._pieces.append(samples)
        self.samples += len(samples)

    def between(self, start: int, end: int) -> Samples:
        """What lies before `start` is let go."""
        whole = self._pieces[0] if len(self._pieces) == 1 else np.concatenate(self._pieces)
        self._pieces, self._first = [whole := whole[start - self._first :]], start
        return whole[: end - start]


def padded(clips: Sequence[Samples], device: torch.device) -> tuple[Tensor, Tensor]:
    """(batch, samples) and the lengths."""
    audio = torch.nn.utils.rnn.pad_sequence([torch.tensor(clip) for clip in clips], batch_first=True)
    return audio.to(device), torch.tensor([len(clip) for clip in clips], device=device)


class Engine(Protocol):
    """It holds nothing of any one stream, so it serves them all."""

    info: StreamInfo

    def ready(self, track: Track) -> bool:
        """Whether a step would give the track new frames."""

    def step(self, tracks: Sequence[Track]) -> list[LogProbs]:
        """Move some ready tracks on together."""
