"""From tokens to the prior of each one's frames, and to how many frames it lasts."""

from __future__ import annotations

from typing import Annotated

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from sayhear.base.schema import Config
from sayhear.models.glow_tts.convolutional import GatedConfig, Residual, ResidualConfig, SeparableConfig, Stack
from sayhear.models.glow_tts.layers import Conv, Width, channel_norm
from sayhear.models.glow_tts.transformer import Transformer, TransformerConfig
from sayhear.nn.dropout import Dropout, Rate

EncoderConfig = Annotated[
    TransformerConfig | GatedConfig | ResidualConfig | SeparableConfig, Field(discriminator="kind")
]

_PRENET_LAYERS, _PRENET_KERNEL, _PRENET_DROPOUT = 3, 5, 0.5


class DurationsConfig(Config):
    width: Width = 256
    dropout: Rate = 0.1


class _Prenet(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.dropout = Dropout(_PRENET_DROPOUT)
        self.convs = nn.ModuleList(Conv(width, width, _PRENET_KERNEL) for _ in range(_PRENET_LAYERS))
        self.norms = nn.ModuleList(channel_norm(width) for _ in range(_PRENET_LAYERS))
        self.out = Conv(width, width, zero=True)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        inner = x
        for conv, norm in zip(self.convs, self.norms, strict=True):
            inner = self.dropout(F.relu(norm(conv(inner * mask))))
        out: Tensor = (x + self.out(inner)) * mask
        return out


class TextEncoder(nn.Module):
    def __init__(self, config: EncoderConfig, symbols: int) -> None:
        super().__init__()
        self.scale = config.width**0.5
        self.embedding = nn.Embedding(symbols, config.width)
        nn.init.normal_(self.embedding.weight, std=1 / self.scale)
        has_prenet = isinstance(config, TransformerConfig | SeparableConfig) and config.prenet
        self.prenet = _Prenet(config.width) if has_prenet else None
        self.body: nn.Module
        if isinstance(config, TransformerConfig):
            self.body = Transformer(config)
        else:
            self.body = Residual(config) if isinstance(config, ResidualConfig) else Stack(config)

    def forward(self, ids: Tensor, mask: Tensor) -> Tensor:
        x = self.embedding(ids) * self.scale * mask
        out: Tensor = self.body(self.prenet(x, mask) if self.prenet else x, mask)
        return out


class DurationPredictor(nn.Module):
    """log(1 + frames) for each token. It does not train the encoder that it reads."""

    def __init__(self, config: DurationsConfig, inputs: int) -> None:
        super().__init__()
        self.dropout = Dropout(config.dropout)
        self.convs = nn.ModuleList([Conv(inputs, config.width, 3), Conv(config.width, config.width, 3)])
        self.norms = nn.ModuleList(channel_norm(config.width) for _ in self.convs)
        self.out = Conv(config.width, 1)

    def forward(self, encoded: Tensor, mask: Tensor, speaker: Tensor | None) -> Tensor:
        x = encoded.detach()
        if speaker is not None:
            x = torch.cat([x, speaker.expand(-1, x.shape[1], -1)], 2)
        for conv, norm in zip(self.convs, self.norms, strict=True):
            x = self.dropout(norm(F.relu(conv(x * mask))))
        out: Tensor = (self.out(x) * mask).squeeze(2)
        return out
