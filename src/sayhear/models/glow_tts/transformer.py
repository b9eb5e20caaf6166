"""The paper's text encoder: self-attention with relative positions, and convolutions as the feed-forward part."""

from __future__ import annotations

from typing import Literal, Self

import torch
import torch.nn.functional as F
from pydantic import Field, NonNegativeInt, PositiveFloat, model_validator
from torch import Tensor, nn

from sayhear.base.schema import Config
from sayhear.models.glow_tts.layers import Conv, Depth, Kernel, Width, channel_norm
from sayhear.nn.dropout import Dropout, Rate

_OUT_OF_SIGHT = -1e4


class TransformerConfig(Config):
    kind: Literal["transformer"] = "transformer"
    width: Width = 192
    prenet: bool = True
    layers: Depth = 6
    heads: Depth = 2
    inner_width: Width = 768
    kernel: Kernel = 3
    dropout: Rate = 0.1
    window: int | None = Field(4, ge=0, le=1024)  # tokens to each side whose distance attention knows
    reach: NonNegativeInt | None = None  # tokens to each side that it sees at all
    norm_eps: PositiveFloat = 1e-4

    @model_validator(mode="after")
    def _heads_divide(self) -> Self:
        if self.width % self.heads:
            raise ValueError(f"the width ({self.width}) must be a multiple of the heads ({self.heads}); change one")
        return self

    @property
    def parameters(self) -> int:
        return self.layers * self.width * (4 * self.width + 2 * self.inner_width * self.kernel)


class _Attention(nn.Module):
    def __init__(self, config: TransformerConfig) -> None:
        super().__init__()
        self.dropout = Dropout(config.dropout)
        self.config, width = config, config.width
        self.query, self.key, self.value, self.out = (Conv(width, width) for _ in range(4))
        for projection in (self.query, self.key, self.value):
            nn.init.xavier_uniform_(projection.weight)
        if config.window is not None:
            shape = (2 * config.window + 1, width // config.heads)
            self.distance_keys = nn.Parameter(torch.randn(shape) * shape[1] ** -0.5)
            self.distance_values = nn.Parameter(torch.randn(shape) * shape[1] ** -0.5)

    def forward(self, x: Tensor, bias: Tensor) -> Tensor:
        config, tokens = self.config, x.shape[1]
        query, key, value = (
            projection(x).unflatten(2, (config.heads, -1)).transpose(1, 2)
            for projection in (self.query, self.key, self.value)
        )
        query = query * query.shape[3] ** -0.5
        scores = query @ key.mT
        if config.window is not None:
            # For each token, where its neighbours are. Those beyond an end add and receive nothing.
            distances = torch.arange(-config.window, config.window + 1, device=x.device)
            places = torch.arange(tokens, device=x.device)[:, None] + distances
            exist = (places >= 0) & (places < tokens)
            places = places.clamp(0, tokens - 1).expand(*scores.shape[:2], -1, -1)
            scores = scores.scatter_add(3, places, query @ self.distance_keys.T * exist)
        weights = self.dropout((scores + bias).softmax(3))
        mixed = weights @ value
        if config.window is not None:
            mixed = mixed + (weights.gather(3, places) * exist) @ self.distance_values
        out: Tensor = self.out(mixed.transpose(1, 2).flatten(2))
        return out


class _Layer(nn.Module):
    def __init__(self, config: TransformerConfig) -> None:
        super().__init__()
        self.dropout = Dropout(config.dropout)
        self.attention = _Attention(config)
        self.expand = Conv(config.width, config.inner_width, config.kernel)
        self.reduce = Conv(config.inner_width, config.width, config.kernel)
        self.attention_norm, self.final_norm = (channel_norm(config.width, config.norm_eps) for _ in range(2))

    def forward(self, x: Tensor, mask: Tensor, bias: Tensor) -> Tensor:
        x = self.attention_norm(x + self.dropout(self.attention(x, bias)))
        inner = self.dropout(F.relu(self.expand(x * mask)))
        out: Tensor = self.final_norm(x + self.dropout(self.reduce(inner * mask)))
        return out


class Transformer(nn.Module):
    def __init__(self, config: TransformerConfig) -> None:
        super().__init__()
        self.reach = config.reach
        self.layers = nn.ModuleList(_Layer(config) for _ in range(config.layers))

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        seen = mask.mT[:, None]  # (batch, 1, 1, tokens)
        if self.reach is not None:
            seen = seen * x.new_ones(x.shape[1], x.shape[1]).triu(-self.reach).tril(self.reach)
        bias = (1 - seen) * _OUT_OF_SIGHT
        for layer in self.layers:
            x = layer(x, mask, bias)
        return x * mask
