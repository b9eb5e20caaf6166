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

    below_db: float = Field(60.0, gt=0)
    """A frame this far below the loudest is silent."""
    frame_samples: int = Field(2048, ge=1, le=1 << 20)
    """The frame length."""
    hop_samples: int = Field(512, ge=1, le=1 << 20)
    """The frame step."""
    margin_samples: int = Field(0, ge=0)
    """Samples to cut off each end first, such as a click."""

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
    weight: float | None = Field(None, gt=0)
    """Its relative share of an epoch. Give one to every source or to none."""
    repeat: float = Field(1.0, gt=0, le=1000)
    """Passes over it per epoch, instead of a weight."""
    batch_size: int | None = Field(None, ge=1)
    """Gives it separate batches of this size."""


class Bucket(Config):
    """The clips longer than the previous bucket's, up to `max_seconds`. No batch mixes buckets."""

    max_seconds: float = Field(gt=0)
    """The bucket's longest clip."""
    batch_size: int | None = Field(None, ge=1)
    """Replaces both batch limits in this bucket."""


class Balance(Config):
    """Draw clips so that every speaker, language or tenth of the range of lengths is heard alike; each is a weight."""

    speaker: float = Field(0.0, ge=0)
    """Balances speakers."""
    language: float = Field(0.0, ge=0)
    """Balances languages."""
    length: float = Field(0.0, ge=0)
    """Balances ten equal ranges of length."""


class DataConfig(Config):
    sources: tuple[Source, ...] = ()
    """The corpora. Each is a path or a section."""
    temperature: float = Field(1.0, gt=0)
    """Each source's share is raised to 1/temperature, so values above 1 favour small sources."""
    balance: Balance = Balance()
    """Weights for drawing all groups of a kind equally often."""
    skip_unlisted: bool = False
    """Allow tar members that the manifest lacks."""
    parse_line: Callable[[str], Mapping[str, Any]] | None = Field(None, exclude=True)
    """Parses a manifest line. It works only from Python and is not saved."""

    min_seconds: float | None = Field(None, ge=0)
    """Skip shorter clips."""
    max_seconds: float | None = Field(None, gt=0)
    """Skip longer clips."""
    max_clips: int | None = Field(None, ge=1)
    """Keep only this many of the clips that pass the filters."""
    min_characters: int | None = Field(None, ge=0)
    """Skip clips with shorter texts."""
    max_characters: int | None = Field(None, ge=1)
    """Skip clips with longer texts."""
    skip_speakers: tuple[str, ...] = ()
    """Skip these speakers."""
    channel: int | None = Field(None, ge=0)
    """Use this channel, counted from 0, instead of the mix."""
    trim_silence: SilenceTrim | None = None
    """Cut silence off both ends of each clip. `true` takes the defaults."""

    batch_seconds: float | None = Field(None, gt=0)
    """The limit on a batch's padded audio. It is 60 if there is no `batch_size`."""
    batch_size: int | None = Field(None, ge=1)
    """The limit on a batch's clips."""
    quadratic_seconds: float | None = Field(None, gt=0)
    """With value q, a clip of d seconds counts as d + d²/q towards `batch_seconds`."""
    buckets: tuple[Bucket, ...] = ()
    """Ranges of length, in ascending order. No batch mixes buckets."""
    source_order: Literal["mixed", "interleaved", "shuffled", "listed"] = "mixed"
    """`mixed` sources share batches and `interleaved` ones do not. The others take one source at a time."""
    shuffle: bool = True
    """If false, batches go from short to long, or in listing order without `group_by_length`."""
    group_by_length: bool = True
    """Batch clips of similar length, which saves padding."""
    drop_last: bool = False
    """Skip the batch that is not full."""

    augment: tuple[Augmentor, ...] = ()
    """The augmentors, in order."""
    workers: int | None = Field(None, ge=0, le=256)
    """Loading threads, by default 4 for a GPU and otherwise 0."""
    cache_megabytes: float = Field(1024.0, ge=0)
    """A corpus that fits (230 MB per hour at 16 kHz) is decoded only once."""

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
