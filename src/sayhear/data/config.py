"""The settings of one split: what is read, what is left out, how it is batched and augmented."""

from __future__ import annotations

import itertools
import os
from collections.abc import Callable, Mapping
from typing import Any, Literal, Self

import numpy as np
from pydantic import Field, field_validator, model_validator

from sayhear.audio import Samples
from sayhear.base.schema import Config
from sayhear.data.augment import Augmentor
from sayhear.data.listing import Listing

DEFAULT_BATCH_SECONDS = 60.0  # where no limit is given


_POWER_FLOOR = 1e-10


class SilenceTrim(Config):
    """Cuts the silence off both ends of a clip."""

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


class Source(Listing):
    weight: float | None = Field(None, gt=0)  # its share of an epoch's clips, against the other weights
    repeat: float = Field(1.0, gt=0, le=1000)  # passes over it in an epoch
    batch_size: int | None = Field(None, ge=1)  # gives it batches of its own


class Bucket(Config):
    """The clips longer than the previous bucket's, up to `max_seconds`. No batch mixes buckets."""

    max_seconds: float = Field(gt=0)
    batch_size: int | None = Field(None, ge=1)


class Balance(Config):
    """Draw clips so that every speaker, language or tenth of the range of lengths is heard alike; each is a weight."""

    speaker: float = Field(0.0, ge=0)
    language: float = Field(0.0, ge=0)
    length: float = Field(0.0, ge=0)


class DataConfig(Config):
    sources: tuple[Source, ...] = ()
    temperature: float = Field(1.0, gt=0)  # shares are raised to 1/temperature: above 1 favours small sources
    balance: Balance = Balance()
    skip_unlisted: bool = False  # tolerate tar members that the manifest lacks
    parse_line: Callable[[str], Mapping[str, Any]] | None = Field(None, exclude=True)

    min_seconds: float | None = Field(None, ge=0)
    max_seconds: float | None = Field(None, gt=0)
    max_clips: int | None = Field(None, ge=1)
    min_characters: int | None = Field(None, ge=0)
    max_characters: int | None = Field(None, ge=1)
    skip_speakers: tuple[str, ...] = ()
    channel: int | None = Field(None, ge=0)  # None: the mean of all channels
    trim_silence: SilenceTrim | None = None

    batch_seconds: float | None = Field(None, gt=0)  # cap on clips times the longest clip
    batch_size: int | None = Field(None, ge=1)
    quadratic_seconds: float | None = Field(None, gt=0)  # q: towards the cap, d seconds count as d + d*d/q
    buckets: tuple[Bucket, ...] = ()
    source_order: Literal["mixed", "interleaved", "shuffled", "listed"] = "mixed"
    shuffle: bool = True
    group_by_length: bool = True
    drop_last: bool = False

    augment: tuple[Augmentor, ...] = ()
    workers: int | None = Field(None, ge=0, le=256)  # None: a few for a GPU; a CPU has no core to spare
    cache_megabytes: float = Field(1024.0, ge=0)

    @field_validator("sources", mode="before")
    @classmethod
    def _from_one_source(cls, value: Any) -> Any:
        return [value] if isinstance(value, str | os.PathLike | Mapping | Source) else value

    @field_validator("sources")
    @classmethod
    def _check_weights(cls, sources: tuple[Source, ...]) -> tuple[Source, ...]:
        if len({source.weight is None for source in sources}) > 1:
            raise ValueError("only some sources have a weight; give one to each or to none")
        if any(source.weight is not None and source.repeat != 1 for source in sources):
            raise ValueError("weight and repeat both say how often a source is used; remove one")
        return sources

    @field_validator("parse_line", mode="before")
    @classmethod
    def _refuse_names(cls, value: Any) -> Any:
        if value is not None and not callable(value):
            raise ValueError("takes a function, so it can be set only from Python; remove it from the file")
        return value

    @field_validator("trim_silence", mode="before")
    @classmethod
    def _from_switch(cls, value: Any) -> Any:
        return ({} if value else None) if isinstance(value, bool) else value

    @field_validator("buckets")
    @classmethod
    def _check_ascending(cls, buckets: tuple[Bucket, ...]) -> tuple[Bucket, ...]:
        if any(low.max_seconds >= high.max_seconds for low, high in itertools.pairwise(buckets)):
            raise ValueError("the edges should ascend; list the shortest bucket first")
        return buckets

    @model_validator(mode="after")
    def _check_durations(self) -> Self:
        if self.min_seconds and self.max_seconds and self.min_seconds > self.max_seconds:
            raise ValueError(
                f"the shortest duration allowed ({self.min_seconds:g} s) is above the longest "
                f"({self.max_seconds:g} s); swap them"
            )
        return self
