"""SpecAugment: hide random bands, spans and rectangles of the features during training."""

from __future__ import annotations

from typing import Annotated

import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt
from torch import Tensor

from sayhear.base.schema import Config


class SpecAugmentConfig(Config):
    freq_masks: NonNegativeInt = 0
    freq_width: NonNegativeInt = 10
    time_masks: NonNegativeInt = 0
    time_masks_per_second: NonNegativeFloat = 0.0
    # A whole number counts frames; a fraction is a share of the clip.
    time_width: Annotated[int, Field(ge=0, strict=True)] | Annotated[float, Field(ge=0, le=1)] = 10
    rect_masks: NonNegativeInt = 0
    rect_freq: NonNegativeInt = 20
    rect_time: NonNegativeInt = 5
    value: float = 0.0


def _spans(count: int, limit: Tensor, room: Tensor, size: int) -> Tensor:
    """(batch, count, size): spans narrower than `limit`, each placed where it fits in the clip's `room`."""
    draws = torch.rand(2, len(room), count, device=room.device)
    widths = (draws[0] * torch.minimum(limit, room)[:, None]).floor()
    starts = (draws[1] * (room[:, None] - widths + 1)).floor()
    places = torch.arange(size, device=room.device)
    return (places >= starts[..., None]) & (places < (starts + widths)[..., None])


def spec_augment(features: Tensor, lengths: Tensor, config: SpecAugmentConfig, frame_seconds: float) -> Tensor:
    """Mask (batch, frames, bands) features, each clip in its own way and only within its length."""
    _, frames, bands = features.shape
    duration = lengths.float()
    one = torch.ones_like(duration)
    if config.rect_masks:
        in_time = _spans(config.rect_masks, one * config.rect_time, duration, frames)
        in_bands = _spans(config.rect_masks, one * config.rect_freq, one * bands, bands)
        features = features.masked_fill(in_time.transpose(1, 2).float() @ in_bands.float() > 0, 0.0)
    hidden = _spans(config.freq_masks, one * config.freq_width, one * bands, bands).any(1)[:, None, :]
    counts = config.time_masks + config.time_masks_per_second * frame_seconds * duration
    most = int(config.time_masks + config.time_masks_per_second * frame_seconds * frames) + 1
    limit = (duration if isinstance(config.time_width, float) else one) * config.time_width
    # A fractional count is rounded at random, so that short clips get their share too.
    used = torch.arange(1, most + 1, device=lengths.device) <= (counts + torch.rand_like(counts) * 0.999)[:, None]
    hidden = hidden | (_spans(most, limit, duration, frames) & used[..., None]).any(1)[:, :, None]
    inside = torch.arange(frames, device=lengths.device)[:, None] < lengths[:, None, None]
    return features.masked_fill(hidden & inside, config.value)
