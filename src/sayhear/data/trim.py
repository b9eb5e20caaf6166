"""Cutting the silence off both ends of a clip."""

from __future__ import annotations

import numpy as np
from pydantic import Field

from sayhear.audio import Samples
from sayhear.base.schema import Config

_POWER_FLOOR = 1e-10


class SilenceTrim(Config):
    below_db: float = Field(60.0, gt=0)  # a frame this far under the loudest one is silent
    frame_samples: int = Field(2048, ge=1, le=1 << 20)
    hop_samples: int = Field(512, ge=1, le=1 << 20)
    margin_samples: int = Field(0, ge=0)  # cut off both ends first, where a click may be

    def apply(self, samples: Samples) -> Samples:
        """`samples` from the first to the last frame that is not silent. Frames are centred on their hop."""
        if 0 < 2 * self.margin_samples < len(samples):
            samples = samples[self.margin_samples : -self.margin_samples]
        energy = np.concatenate([[0.0], np.cumsum(np.square(samples, dtype=np.float64))])
        starts = np.arange(0, len(samples) + 1, self.hop_samples) - self.frame_samples // 2
        first, last = (np.clip(edge, 0, len(samples)) for edge in (starts, starts + self.frame_samples))
        power = np.maximum((energy[last] - energy[first]) / self.frame_samples, _POWER_FLOOR)
        loud = np.flatnonzero(power >= power.max() * 10 ** (-self.below_db / 10))
        kept = samples[loud[0] * self.hop_samples : (loud[-1] + 1) * self.hop_samples]
        return kept.copy() if 0 < len(kept) < len(samples) else samples
