"""Glow-TTS's text encoder and duration predictor.

The encoder's body is the paper's transformer with relative positions, or one of three stacks of convolutions.
"""

from __future__ import annotations

from typing import Annotated, Literal, Self

import torch
import torch.nn.functional as F
from pydantic import Field, NonNegativeInt, PositiveFloat, model_validator
from torch import Tensor, nn

from sayhear.base.schema import Config
from sayhear.models.glow_tts.layers import Conv, Depth, Kernel, MaskedBatchNorm, Width, channel_norm
from sayhear.nn.conv import KernelSize
from sayhear.nn.layers import Dropout, Rate, frame_mask

_MASKED_SCORE = -1e4


class TransformerConfig(Config):
    kind: Literal["transformer"] = "transformer"
    """A transformer with relative positions."""
    width: Width = 192
    """The model width."""
    prenet: bool = True
    """Start with a convolutional pre-net."""
    layers: Depth = 6
    """The number of layers."""
    heads: Depth = 2
    """The number of attention heads."""
    inner_width: Width = 768
    """The feed-forward width."""
    kernel: Kernel = 3
    """The feed-forward's kernel size."""
    dropout: Rate = 0.1
    """The dropout rate."""
    window: int | None = Field(4, ge=0, le=1024)
    """Relative positions are learned up to this distance."""
    reach: NonNegativeInt | None = None
    """Limits attention to this distance."""
    norm_eps: PositiveFloat = 1e-4
    """The norms' epsilon."""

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
        self.config = config
        width = config.width
        self.query, self.key, self.value, self.out = (Conv(width, width) for _ in range(4))
        for projection in (self.query, self.key, self.value):
            nn.init.xavier_uniform_(projection.weight)
        if config.window is not None:
            shape = (2 * config.window + 1, width // config.heads)
            self.distance_keys = nn.Parameter(torch.randn(shape) * shape[1] ** -0.5)
            self.distance_values = nn.Parameter(torch.randn(shape) * shape[1] ** -0.5)

    def forward(self, x: Tensor, bias: Tensor) -> Tensor:
        config = self.config
        tokens = x.shape[1]
        query, key, value = (
            projection(x).unflatten(2, (config.heads, -1)).transpose(1, 2)
            for projection in (self.query, self.key, self.value)
        )
        query = query * query.shape[3] ** -0.5
        scores = query @ key.mT
        if config.window is not None:
            # `places` has each token's neighbours. A neighbour beyond an end of the text is masked by `exist`.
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


class _Transformer(nn.Module):
    def __init__(self, config: TransformerConfig) -> None:
        super().__init__()
        self.reach = config.reach
        self.layers = nn.ModuleList(_Layer(config) for _ in range(config.layers))

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        seen = mask.mT[:, None]  # (batch, 1, 1, tokens)
        if self.reach is not None:
            seen = seen * x.new_ones(x.shape[1], x.shape[1]).triu(-self.reach).tril(self.reach)
        bias = (1 - seen) * _MASKED_SCORE
        for layer in self.layers:
            x = layer(x, mask, bias)
        return x * mask


class GatedConfig(Config):
    kind: Literal["gated_conv"] = "gated_conv"
    """Gated convolutions."""
    width: Width = 192
    """The model width."""
    layers: Depth = 9
    """The number of layers."""
    kernel: KernelSize = 5
    """The kernel size."""
    dropout: Rate = 0.1
    """The dropout rate."""

    @property
    def parameters(self) -> int:
        return self.layers * 2 * self.width**2 * self.kernel


class _GatedLayer(nn.Module):
    def __init__(self, config: GatedConfig) -> None:
        super().__init__()
        self.dropout = Dropout(config.dropout)
        self.conv, self.norm = Conv(config.width, 2 * config.width, config.kernel), channel_norm(2 * config.width)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        return x + F.glu(self.norm(self.conv(self.dropout(x) * mask)))


class SeparableConfig(Config):
    kind: Literal["separable_conv"] = "separable_conv"
    """Depthwise separable convolutions."""
    width: Width = 192
    """The model width."""
    prenet: bool = True
    """Start with a convolutional pre-net."""
    layers: Depth = 9
    """The number of layers."""
    kernel: KernelSize = 5
    """The kernel size."""

    @property
    def parameters(self) -> int:
        return self.layers * self.width * (3 * self.width + self.kernel)


class _SeparableLayer(nn.Module):
    def __init__(self, config: SeparableConfig) -> None:
        super().__init__()
        width = config.width
        self.expand, self.expand_norm = Conv(width, 2 * width), MaskedBatchNorm(2 * width)
        self.depthwise, self.depthwise_norm = Conv(width, width, config.kernel, groups=width), MaskedBatchNorm(width)
        self.out, self.out_norm = Conv(width, width), MaskedBatchNorm(width)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        inner = F.glu(self.expand_norm.over(self.expand(x), mask))
        inner = F.silu(self.depthwise_norm.over(self.depthwise(inner), mask))
        return x + self.out_norm.over(self.out(inner), mask)


class _ConvStack(nn.Module):
    def __init__(self, config: GatedConfig | SeparableConfig) -> None:
        super().__init__()
        self.layers = nn.ModuleList(
            _GatedLayer(config) if isinstance(config, GatedConfig) else _SeparableLayer(config)
            for _ in range(config.layers)
        )

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        for layer in self.layers:
            x = layer(x, mask)
        return x * mask


class ResidualConfig(Config):
    kind: Literal["residual_conv"] = "residual_conv"
    """Residual convolutions with batch norm."""
    width: Width = 192
    """The model width."""
    kernel: Kernel = 4
    """The kernel size."""
    dilations: tuple[Annotated[int, Field(gt=0, le=1024)], ...] = Field((*(1, 2, 4) * 4, 1), min_length=1)
    """Each block's dilation."""
    convs: Depth = 2
    """Convolutions per block."""

    @property
    def parameters(self) -> int:
        return len(self.dilations) * self.convs * self.width**2 * self.kernel


class _Unpadded(nn.Module):
    """A convolution whose output is zero wherever its kernel reaches past an end of the text."""

    def __init__(self, width: int, kernel: int, dilation: int) -> None:
        super().__init__()
        self.conv, self.norm = Conv(width, width, kernel, dilation=dilation), MaskedBatchNorm(width)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        before = self.conv.reach // 2
        covered = frame_mask(mask.sum((1, 2)) - (self.conv.reach - before), x.shape[1])
        covered[:, :before] = 0
        return self.norm.over(F.relu(self.conv(x) * covered), mask)


class _ResidualStack(nn.Module):
    def __init__(self, config: ResidualConfig) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(
            nn.ModuleList(_Unpadded(config.width, config.kernel, dilation) for _ in range(config.convs))
            for dilation in config.dilations
        )
        self.out, self.out_norm = Conv(config.width, config.width), MaskedBatchNorm(config.width)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        for block in self.blocks:
            inner = x
            for conv in block.children():
                inner = conv(inner, mask)
            x = x + inner
        return self.out_norm.over(self.out(x), mask)


TextEncoderConfig = Annotated[
    TransformerConfig | GatedConfig | ResidualConfig | SeparableConfig, Field(discriminator="kind")
]

PRENET_LAYERS, _PRENET_KERNEL, _PRENET_DROPOUT = 3, 5, 0.5


class DurationsConfig(Config):
    width: Width = 256
    """The hidden width."""
    dropout: Rate = 0.1
    """The dropout rate."""


class _Prenet(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.dropout = Dropout(_PRENET_DROPOUT)
        self.convs = nn.ModuleList(Conv(width, width, _PRENET_KERNEL) for _ in range(PRENET_LAYERS))
        self.norms = nn.ModuleList(channel_norm(width) for _ in range(PRENET_LAYERS))
        self.out = Conv(width, width, zero=True)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        inner = x
        for conv, norm in zip(self.convs, self.norms, strict=True):
            inner = self.dropout(F.relu(norm(conv(inner * mask))))
        out: Tensor = (x + self.out(inner)) * mask
        return out


class TextEncoder(nn.Module):
    def __init__(self, config: TextEncoderConfig, symbols: int) -> None:
        super().__init__()
        self.scale = config.width**0.5
        self.embedding = nn.Embedding(symbols, config.width)
        nn.init.normal_(self.embedding.weight, std=1 / self.scale)
        has_prenet = isinstance(config, TransformerConfig | SeparableConfig) and config.prenet
        self.prenet = _Prenet(config.width) if has_prenet else None
        self.body: nn.Module
        if isinstance(config, TransformerConfig):
            self.body = _Transformer(config)
        else:
            self.body = _ResidualStack(config) if isinstance(config, ResidualConfig) else _ConvStack(config)

    def forward(self, ids: Tensor, mask: Tensor) -> Tensor:
        x = self.embedding(ids) * self.scale * mask
        out: Tensor = self.body(self.prenet(x, mask) if self.prenet else x, mask)
        return out


class DurationPredictor(nn.Module):
    """Predicts log(1 + frames) for each token. Its gradient does not reach the encoder."""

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
