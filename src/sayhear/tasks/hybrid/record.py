"""What a hybrid's run must keep beyond its identity: its epochs, and a fingerprint of its features.

The identity is compared exactly, also between machines, on which the last digits of features differ.
"""

from __future__ import annotations

from pathlib import Path

import numpy as np
from pydantic import BaseModel, ValidationError

from sayhear.base.errors import SayhearError
from sayhear.base.files import write_bytes
from sayhear.tasks.hybrid.prepare import HybridJob
from sayhear.training.checkpoints import last_checkpoints

RECORD = "hybrid.json"
FEATURE_VALUES = "the values of the features"

_GROUPS = 8
_TOLERANCE = 0.01  # of a dimension's deviation

Moments = list[tuple[list[float], list[float]]]  # each dimension's mean and deviation, in each group of frames


def _moments(batches: list[np.ndarray]) -> Moments:
    frames = np.concatenate([own.reshape(-1, own.shape[-1]) for own in batches], dtype=np.float64)
    return [(own.mean(0).tolist(), own.std(0).tolist()) for own in np.array_split(frames, min(_GROUPS, len(frames)))]


def _alike(old: Moments, new: Moments) -> bool:
    before, now = np.array(old), np.array(new)
    if before.shape != now.shape or not now.size:
        return before.shape == now.shape
    return bool((abs(now - before) <= _TOLERANCE * now[:, 1].max(0) + 1e-4 * abs(now) + 1e-6).all())


class Record(BaseModel):
    epochs: float | None
    features: Moments  # of a fixed sample, as the network gets it
    ivectors: Moments

    @classmethod
    def of(cls, job: HybridJob) -> Record:
        sample = [batch for _, batch in job.seen.batches()] if job.seen else []
        ivectors = [batch.ivectors for batch in sample if batch.ivectors is not None]
        return cls(
            epochs=job.config.epochs,
            features=_moments([batch.inputs for batch in sample]) if sample else [],
            ivectors=_moments(ivectors) if ivectors else [],
        )

    def write(self, folder: Path) -> None:
        write_bytes(folder / RECORD, self.model_dump_json().encode())

    def changes(self, folder: Path, fixed_length: bool) -> list[str]:
        """In what it differs from the run that has saved its work in `folder`, if one has."""
        if not (path := folder / RECORD).is_file() or not last_checkpoints(folder):
            return []
        try:
            old = Record.model_validate_json(path.read_bytes())
            found = [FEATURE_VALUES] * (not _alike(old.features, self.features))
            found += ["the values of the i-vectors"] * (not _alike(old.ivectors, self.ivectors))
        except (ValidationError, ValueError):
            raise SayhearError(f"{path}: is damaged; remove it, if the data and the epochs are as they were") from None
        if fixed_length and old.epochs != self.epochs:
            found.append(f"trainer.epochs ({old.epochs or 0:g}, now {self.epochs or 0:g})")
        return found
