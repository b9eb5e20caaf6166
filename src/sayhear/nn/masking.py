"""Hiding parts of the features during training: SpecAugment, and the span masking of wav2vec 2.0."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated

import numpy as np
import numpy.typing as npt
import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt
from torch import Tensor

from sayhear.base.schema import Config
from sayhear.nn.device import to_device


class SpecAugmentConfig(Config):
    freq_masks: NonNegativeInt = 0
    """Frequency masks per clip."""
    freq_width: NonNegativeInt = 10
    """Each is narrower than this many bands."""
    time_masks: NonNegativeInt = 0
    """Time masks per clip."""
    time_masks_per_second: NonNegativeFloat = 0.0
    """Time masks per second of audio."""
    time_width: Annotated[int, Field(ge=0, strict=True)] | Annotated[float, Field(ge=0, le=1)] = 10
    """Their width limit, in frames or as a fraction of the clip."""
    rect_masks: NonNegativeInt = 0
    """Rectangles set to zero per clip."""
    rect_freq: NonNegativeInt = 20
    """Their height limit in bands."""
    rect_time: NonNegativeInt = 5
    """Their width limit in frames."""
    value: float = 0.0
    """The value that fills frequency and time masks."""


def _random_spans(count: int, limit: Tensor, extent: Tensor, size: int) -> Tensor:
    """(batch, count, size): spans narrower than `limit`, each placed where it fits in the clip's `extent`."""
    draws = torch.rand(2, len(extent), count, device=extent.device)
    widths = (draws[0] * torch.minimum(limit, extent)[:, None]).floor()
    starts = (draws[1] * (extent[:, None] - widths + 1)).floor()
    places = torch.arange(size, device=extent.device)
    return (places >= starts[..., None]) & (places < (starts + widths)[..., None])


def spec_augment(features: Tensor, lengths: Tensor, config: SpecAugmentConfig, frame_seconds: float) -> Tensor:
    """Mask (batch, frames, bands) features, each clip in its own way and only within its length."""
    _, frames, bands = features.shape
    duration = lengths.float()
    one = torch.ones_like(duration)
    if config.rect_masks:
        in_time = _random_spans(config.rect_masks, one * config.rect_time, duration, frames)
        in_bands = _random_spans(config.rect_masks, one * config.rect_freq, one * bands, bands)
        features = features.masked_fill(in_time.transpose(1, 2).float() @ in_bands.float() > 0, 0.0)
    hidden = _random_spans(config.freq_masks, one * config.freq_width, one * bands, bands).any(1)[:, None, :]
    counts = config.time_masks + config.time_masks_per_second * frame_seconds * duration
    max_masks = int(config.time_masks + config.time_masks_per_second * frame_seconds * frames) + 1
    limit = (duration if isinstance(config.time_width, float) else one) * config.time_width
    # A fractional count is rounded at random, so that short clips get their share too.
    used = torch.arange(1, max_masks + 1, device=lengths.device) <= (counts + torch.rand_like(counts) * 0.999)[:, None]
    hidden = hidden | (_random_spans(max_masks, limit, duration, frames) & used[..., None]).any(1)[:, :, None]
    inside = torch.arange(frames, device=lengths.device)[:, None] < lengths[:, None, None]
    return features.masked_fill(hidden & inside, config.value)


Spans = npt.NDArray[np.bool_]


class MaskingConfig(Config):
    """Spans of a fixed length that start at random places and may overlap, as in wav2vec 2.0.

    A `prob` is the share that the spans would cover if none overlapped.
    """

    time_prob: float = Field(0.0, ge=0, le=1)
    """The share of frames that would be masked without overlaps."""
    time_span: PositiveInt = 10
    """Frames per mask."""
    min_time_spans: NonNegativeInt = 0
    """The fewest masks per clip."""
    channel_prob: float = Field(0.0, ge=0, le=1)
    """The same share for channels."""
    channel_span: PositiveInt = 64
    """Channels per mask."""


def step_rng() -> np.random.Generator:
    """A generator that follows torch's seed."""
    return np.random.default_rng(int(torch.randint(2**62, ())))


def draw_spans(
    lengths: Sequence[int], size: int, prob: float, span: int, least: int, rng: np.random.Generator
) -> Spans:
    """(rows, size): spans inside each row's length. A row shorter than two spans gets shorter ones."""
    hidden = np.zeros((len(lengths), size), bool)
    for row, length in zip(hidden, lengths, strict=True):
        width = min(span, length // 2)
        if prob and width:
            places = length - width + 1
            count = min(max(int(prob * length / width + rng.random()), least), length // width)
            row[rng.choice(places, count, replace=False)[:, None] + np.arange(width)] = True
    return hidden


def time_spans(frames: Sequence[int], size: int, config: MaskingConfig, rng: np.random.Generator) -> Spans:
    return draw_spans(frames, size, config.time_prob, config.time_span, config.min_time_spans, rng)


def hide(
    features: Tensor, times: Spans, fill: Tensor | None, config: MaskingConfig, rng: np.random.Generator
) -> Tensor:
    """(batch, frames, width) features with the frames in `times` set to `fill` or zero, and some channels zeroed."""
    batch, _, width = features.shape
    hidden = to_device(times, features.device)[:, :, None]
    features = torch.where(hidden, 0.0 if fill is None else fill, features)
    if config.channel_prob:
        channels = draw_spans([width] * batch, width, config.channel_prob, config.channel_span, 0, rng)
        features = features.masked_fill(to_device(channels, features.device)[:, None], 0.0)
    return features
