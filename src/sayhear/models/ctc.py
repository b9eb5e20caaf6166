"""A CTC recogniser: features, an encoder and a linear head, with the blank as the last class."""

from __future__ import annotations

from typing import Annotated, Any, Self

import torch
from pydantic import Field, NonNegativeInt, PositiveFloat, ValidationError, field_validator, model_validator
from torch import Tensor, nn

from sayhear.base.schema import Config, explain
from sayhear.decode.settings import SearchConfig
from sayhear.models.conformer import ConformerConfig, ConformerEncoder
from sayhear.models.gated_conv.encoder import GatedConvConfig, GatedConvEncoder
from sayhear.models.jasper.encoder import JasperConfig, JasperEncoder
from sayhear.models.sizes import require_buildable, require_same_width
from sayhear.models.wav2vec2 import TransformerConfig, TransformerEncoder, WaveformConfig, WaveformFeatures
from sayhear.nn.dropout import Dropout, Rate
from sayhear.nn.init import InitMode, initialize
from sayhear.nn.mel import MelConfig, MelFeatures


class CtcConfig(Config):
    features: Annotated[MelConfig | WaveformConfig, Field(discriminator="kind")] = MelConfig()
    encoder: Annotated[
        JasperConfig | GatedConvConfig | TransformerConfig | ConformerConfig, Field(discriminator="kind")
    ]
    head_init: InitMode = "default"
    temperature: PositiveFloat = 1.0  # divides the logits outside training
    head_dropout: Rate = 0.0
    # Where callers find the blank among the classes, as in the model that this was imported from. None: last.
    blank_position: NonNegativeInt | None = None
    decoding: dict[str, Any] | None = None  # the beam search that it is loaded with: `lm` and the search's settings

    @field_validator("decoding")
    @classmethod
    def _is_a_search(cls, value: dict[str, Any] | None) -> dict[str, Any] | None:
        settings = dict(value or {})
        if not isinstance(settings.pop("lm", ""), str):
            raise ValueError("lm should be the path of an ARPA file")
        try:
            SearchConfig.model_validate(settings)
        except ValidationError as error:
            raise ValueError("; ".join(f"{key}: {why}" for key, why in explain(SearchConfig, error))) from None
        return value

    @field_validator("features", mode="before")
    @classmethod
    def _mel_unless_named(cls, value: Any) -> Any:
        return {"kind": "mel"} | value if isinstance(value, dict) else value

    @model_validator(mode="after")
    def _widths_fit(self) -> Self:
        learned = self.features.rough_size if isinstance(self.features, WaveformConfig) else 0
        require_buildable(learned + self.encoder.rough_size)
        if isinstance(self.encoder, TransformerConfig):
            require_same_width(self.features.width, self.encoder.width)
        if isinstance(self.encoder, JasperConfig):
            self.encoder.check(self.features.width)
        return self


def _encoder(config: CtcConfig) -> JasperEncoder | GatedConvEncoder | TransformerEncoder | ConformerEncoder:
    match config.encoder:
        case JasperConfig():
            return JasperEncoder(config.features.width, config.encoder)
        case GatedConvConfig():
            return GatedConvEncoder(config.features.width, config.encoder)
        case TransformerConfig():
            return TransformerEncoder(config.encoder)
        case ConformerConfig():
            return ConformerEncoder(config.features.width, config.encoder)


class CtcModel(nn.Module):
    def __init__(self, config: CtcConfig, symbols: int) -> None:
        super().__init__()
        self.head_dropout = Dropout(config.head_dropout)
        self.config, self.blank = config, symbols
        if (config.blank_position or 0) > symbols:
            raise RuntimeError(f"blank_position is beyond its {symbols + 1} classes")
        front = config.features
        self.features = MelFeatures(front) if isinstance(front, MelConfig) else WaveformFeatures(front)
        self.encoder = _encoder(config)
        self.head = nn.Linear(self.encoder.width, symbols + 1)
        initialize(self.head.weight, config.head_init)
        self.sample_rate = config.features.sample_rate
        self.feature_seconds = config.features.hop_samples / self.sample_rate
        self.frame_seconds = self.feature_seconds * self.encoder.stride

    @property
    def device(self) -> torch.device:
        return self.head.weight.device

    @property
    def class_order(self) -> list[int]:
        """The head's rows in the order in which callers get the classes."""
        order, position = list(range(self.blank)), self.config.blank_position
        order.insert(self.blank if position is None else position, self.blank)
        return order

    def lengths(self, samples: Tensor) -> Tensor:
        """Output frames for each count of samples."""
        return self.encoder.lengths(self.features.lengths(samples))

    @property
    def look_aheads_ms(self) -> list[float | None]:
        """One for each of a Conformer's contexts, of which None is without limit."""
        if not isinstance(config := self.config.encoder, ConformerConfig):
            return []
        frames = (config.look_ahead(config.context(index)) for index in range(len(config.contexts)))
        return [None if own is None else round(1000 * own * self.frame_seconds, 3) for own in frames]

    def encode(self, features: Tensor, samples: Tensor, context: int | None = None) -> Tensor:
        """(batch, frames, width) from the features of clips of `samples` samples. `context` is a Conformer's."""
        lengths, chosen = (
            (self.features.lengths(samples), self.features.extents(samples)),
            [context] * (context is not None),
        )
        encoded: Tensor = self.encoder(features, *lengths, *chosen)
        return encoded

    def classify(self, encoded: Tensor) -> Tensor:
        """(batch, frames, classes) log-probabilities, in float32 under any precision."""
        with torch.autocast(encoded.device.type, enabled=False):
            logits = self.head(self.head_dropout(encoded.float()))
        if not self.training and self.config.temperature != 1:
            logits = logits / self.config.temperature
        return torch.log_softmax(logits, dim=-1)

    def forward(self, audio: Tensor, samples: Tensor, context: int | None = None) -> tuple[Tensor, Tensor]:
        """Zero-padded (batch, samples) audio to log-probabilities and their lengths."""
        return self.classify(self.encode(self.features(audio, samples)[0], samples, context)), self.lengths(samples)
