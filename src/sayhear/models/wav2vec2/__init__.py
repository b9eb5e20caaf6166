"""wav2vec 2.0 (Baevski et al., 2020): learned features, a transformer, and the quantiser that pre-trains them.

`PretrainedModel` has all three and no output layer. Pre-training makes one, and fine-tuning starts from it.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Self

import torch
import torch.nn.functional as F
from pydantic import Field, model_validator
from torch import Tensor, nn

from sayhear.base.errors import SayhearError
from sayhear.base.schema import Config
from sayhear.models.encoders import EncoderConfig, require_buildable
from sayhear.models.wav2vec2.extractor import WaveformConfig, WaveformFeatures
from sayhear.models.wav2vec2.transformer import TransformerConfig, TransformerEncoder
from sayhear.nn.mel import MelConfig

__all__ = [
    "PretrainedConfig",
    "PretrainedModel",
    "QuantizerConfig",
    "TransformerConfig",
    "TransformerEncoder",
    "WaveformConfig",
    "WaveformFeatures",
    "pretrainable",
]


class QuantizerConfig(Config):
    groups: int = Field(2, gt=0, le=64)
    """The number of codebooks."""
    codes: int = Field(320, gt=1, le=16384)
    """Codes per codebook."""
    code_width: int = Field(256, gt=0, le=16384)
    """The width of all groups' codes together."""
    width: int = Field(256, gt=0, le=16384)
    """The width at which frames are compared."""

    @model_validator(mode="after")
    def _divisible(self) -> Self:
        if self.code_width % self.groups:
            raise ValueError(f"a code_width of {self.code_width} cannot be shared among {self.groups} groups")
        return self


@dataclass(frozen=True)
class Quantized:
    targets: Tensor  # (frames, width)
    codes: Tensor  # (frames, groups): what the targets are made of
    likeliest: Tensor  # (frames, groups): the codes without noise
    usage: Tensor  # (groups, codes): each code's mean probability; outside training, its share of the frames


class Quantizer(nn.Module):
    """The Gumbel product quantiser, which turns frames into the targets of pre-training."""

    def __init__(self, config: QuantizerConfig, channels: int, encoder_width: int) -> None:
        super().__init__()
        self.config = config
        self.scores = nn.Linear(channels, config.groups * config.codes)
        nn.init.normal_(self.scores.weight)
        nn.init.zeros_(self.scores.bias)
        self.codebook = nn.Parameter(torch.rand(1, config.groups * config.codes, config.code_width // config.groups))
        self.target = nn.Linear(config.code_width, config.width)
        self.prediction = nn.Linear(encoder_width, config.width)  # predicts a target from an encoded frame

    def forward(self, frames: Tensor, temperature: float) -> Quantized:
        """Choose a code in each group for (frames, channels). In training the choice is drawn, and its gradient
        is that of a softmax at `temperature`."""
        shape = (self.config.groups, self.config.codes)
        scores = self.scores(frames).unflatten(1, shape)
        likeliest = scores.argmax(2)
        if self.training:
            choice, usage = F.gumbel_softmax(scores, temperature, hard=True), scores.softmax(2).mean(0)
        else:
            choice = F.one_hot(likeliest, self.config.codes).to(scores.dtype)
            usage = choice.mean(0)
        joined = torch.einsum("fgc,gcw->fgw", choice, self.codebook[0].unflatten(0, shape)).flatten(1)
        return Quantized(self.target(joined), choice.argmax(2), likeliest, usage)


class PretrainedConfig(Config):
    features: WaveformConfig
    encoder: TransformerConfig
    quantizer: QuantizerConfig | None = None  # None: it was not saved

    @model_validator(mode="after")
    def _widths_fit(self) -> Self:
        require_buildable(self.features.approximate_parameters + self.encoder.approximate_parameters)
        self.encoder.check_feature_width(self.features.width)
        return self


def pretrainable(
    features: MelConfig | WaveformConfig, encoder: EncoderConfig, source: object
) -> tuple[WaveformConfig, TransformerConfig]:
    """The given parts of a model, which must be those of wav2vec 2.0."""
    if not isinstance(features, WaveformConfig) or not isinstance(encoder, TransformerConfig):
        raise SayhearError(
            f"{source}: has {features.kind} features and a {encoder.kind} encoder; "
            "pre-training needs waveform features and a transformer"
        )
    return features, encoder


class PretrainedModel(nn.Module):
    task = "contrastive"

    def __init__(self, config: PretrainedConfig) -> None:
        super().__init__()
        self.config, self.sample_rate = config, config.features.sample_rate
        self.features = WaveformFeatures(config.features)
        self.encoder = TransformerEncoder(config.encoder)
        self.quantizer = None
        if config.quantizer:
            self.quantizer = Quantizer(config.quantizer, config.features.channels[-1], config.encoder.width)

    @property
    def device(self) -> torch.device:
        return self.encoder.norm.weight.device
