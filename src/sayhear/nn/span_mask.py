"""Span masking as in wav2vec 2.0: runs of a fixed length that start at random places and may overlap."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import numpy.typing as npt
import torch
from pydantic import Field, NonNegativeInt, PositiveInt
from torch import Tensor

from sayhear.base.schema import Config
from sayhear.nn.device import sent

Spans = npt.NDArray[np.bool_]


class MaskingConfig(Config):
    """A `prob` is the share that the spans would cover if none overlapped."""

    time_prob: float = Field(0.0, ge=0, le=1)
    time_span: PositiveInt = 10  # frames
    min_time_spans: NonNegativeInt = 0
    channel_prob: float = Field(0.0, ge=0, le=1)
    channel_span: PositiveInt = 64


def step_rng() -> np.random.Generator:
    """A generator that follows torch's seed."""
    return np.random.default_rng(int(torch.randint(2**62, ())))


def draw_spans(
    lengths: Sequence[int], size: int, prob: float, span: int, least: int, rng: np.random.Generator
) -> Spans:
    """(rows, size): spans inside each row's length. A row shorter than two spans gets shorter ones."""
    hidden = np.zeros((len(lengths), size), bool)
    for row, length in zip(hidden, lengths, strict=True):
        if prob and (width := min(span, length // 2)):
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
    hidden = sent(times, features.device)[:, :, None]
    features = torch.where(hidden, 0.0 if fill is None else fill, features)
    if config.channel_prob:
        channels = draw_spans([width] * batch, width, config.channel_prob, config.channel_span, 0, rng)
        features = features.masked_fill(sent(channels, features.device)[:, None], 0.0)
    return features
