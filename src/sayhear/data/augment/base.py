"""What every augmentor has, and what it is given."""

from __future__ import annotations

import functools
from abc import abstractmethod
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
import numpy.typing as npt
from pydantic import AfterValidator, BeforeValidator, Field

from sayhear.audio import Samples
from sayhear.base.schema import Config
from sayhear.data.augment.sounds import SoundBank
from sayhear.data.cache import AudioCache
from sayhear.data.listing import Listing


def _as_pair(value: Any) -> Any:
    return (value, value) if isinstance(value, int | float) else value


def _ascending(pair: tuple[float, float]) -> tuple[float, float]:
    if pair[0] > pair[1]:
        raise ValueError(f"the minimum {pair[0]:g} is above the maximum {pair[1]:g}; swap them")
    return pair


# A range is [minimum, maximum], drawn from evenly; one number stands for both ends.
RANGE = (BeforeValidator(_as_pair), AfterValidator(_ascending))
Decibels = Annotated[float, Field(ge=-300, le=300)]
DecibelRange = Annotated[tuple[Decibels, Decibels], *RANGE]
Probability = Annotated[float, Field(ge=0, le=1)]


@dataclass(frozen=True)
class AugmentContext:
    """One use of one clip."""

    batch_key: tuple[int, ...]
    row: int
    repeat: int  # tells apart the copies of a row in one batch
    recorded_rate: Callable[[], int]  # the sample rate of the clip's file

    @functools.cached_property
    def rng(self) -> np.random.Generator:
        """Made on first use, because seeding costs more than fetching a cached clip."""
        return np.random.default_rng([*self.batch_key, self.row, self.repeat])


@functools.lru_cache(maxsize=256)
def _draw_for_batch(batch_key: tuple[int, ...], step: int) -> float:
    # No clip has the repeat 0, so no clip has this seed.
    return np.random.default_rng([*batch_key, step, 0, 1]).random()


@dataclass(frozen=True, slots=True)
class Context:
    occasion: AugmentContext
    step: int  # the augmentor's place in the chain
    sample_rate: int
    banks: Mapping[Listing, SoundBank]
    cache: AudioCache
    unchanged: bool  # no earlier augmentor has touched the clip

    @property
    def rng(self) -> np.random.Generator:
        return self.occasion.rng

    def draw_for_batch(self) -> float:
        """A random number in [0, 1) that is the same for every clip of the batch."""
        return _draw_for_batch(self.occasion.batch_key, self.step)

    def remember(self, variant: Hashable, make: Callable[[], Samples]) -> Samples:
        """`make()`, kept for later epochs if it depends on nothing but the clip and `variant`."""
        return self.cache.get((self.occasion.row, variant), make) if self.unchanged else make()


class Step(Config):
    name: str
    prob: Probability = 1.0

    @abstractmethod
    def apply(self, samples: Samples, context: Context) -> Samples:
        """The changed clip. `samples` is never written to."""

    def listings(self) -> list[Listing]:
        """The corpora of sounds that it draws from."""
        return []

    def planned_seconds(self, seconds: npt.NDArray[np.float64]) -> npt.NDArray[np.float64]:
        """The durations to plan batches by."""
        return seconds


def amplitude(db: float) -> float:
    return float(10 ** (db / 20))


def rms(samples: Samples) -> float:
    return float(np.sqrt(np.square(samples).mean(dtype=np.float64)))
