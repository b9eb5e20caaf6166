"""wav2vec 2.0 without an output layer: what pre-training makes and fine-tuning starts from."""

from __future__ import annotations

from typing import Self

import torch
from pydantic import model_validator
from torch import nn

from sayhear.base.errors import SayhearError
from sayhear.base.schema import Config
from sayhear.models.encoders import EncoderConfig, require_buildable
from sayhear.models.wav2vec2.extractor import WaveformConfig, WaveformFeatures
from sayhear.models.wav2vec2.quantizer import Quantizer, QuantizerConfig
from sayhear.models.wav2vec2.transformer import TransformerConfig, TransformerEncoder
from sayhear.nn.mel import MelConfig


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
