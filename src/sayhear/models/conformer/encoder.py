"""The Conformer (Gulati et al., 2020): subsampling, then layers of feed-forward, attention and convolution."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sayhear.models.conformer.attention import Attention
from sayhear.models.conformer.config import ConformerConfig, Context
from sayhear.models.conformer.subsampling import Subsampling
from sayhear.models.conformer.timeline import Step, Timeline
from sayhear.models.encoders import Encoder, EncoderStep
from sayhear.nn.batch_norm import BatchNorm
from sayhear.nn.compiled import Compilable
from sayhear.nn.conv import Pointwise, along_width, conv
from sayhear.nn.dropout import BATCH_DRAWS, Dropout
from sayhear.nn.padding import frame_mask


class _FeedForward(Compilable):
    def __init__(self, config: ConformerConfig) -> None:
        super().__init__()
        width, inner = config.width, config.inner_width or 4 * config.width
        self.norm = nn.LayerNorm(width)
        self.expand, self.contract = Pointwise(width, inner, config.bias), Pointwise(inner, width, config.bias)
        self.activation_dropout, self.dropout = Dropout(config.dropout), Dropout(config.dropout)

    def forward(self, x: Tensor) -> Tensor:
        hidden = self.activation_dropout(F.silu(self.expand(self.norm(x))))
        return x.add(self.dropout(self.contract(hidden)), alpha=0.5)


class _Convolution(nn.Module):
    def __init__(self, config: ConformerConfig) -> None:
        super().__init__()
        width, self._reach = config.width, (config.kernel - 1 - config.conv_right, config.conv_right)
        self.norm = nn.LayerNorm(width)
        self.expand, self.contract = Pointwise(width, 2 * width, config.bias), Pointwise(width, width, config.bias)
        self.depthwise = nn.Conv1d(width, width, config.kernel, groups=width, bias=config.bias)
        self.inner_norm = BatchNorm(width) if config.conv_norm == "batch" else nn.LayerNorm(width)
        self.dropout = Dropout(config.dropout)

    def forward(self, x: Tensor, timeline: Timeline) -> Tensor:
        gated, weight, bias = F.glu(self.expand(self.norm(x))), self.depthwise.weight, self.depthwise.bias
        gated = gated * timeline.real(x.shape[1])[:, :, None]
        if isinstance(timeline, Step):
            mixed = along_width(timeline.joined(gated, sum(self._reach)), weight, 0, groups=len(weight))
            x = timeline.delayed(x, self._reach[1])
        else:
            mixed = conv(gated, weight, self._reach, groups=len(weight))
        return x + self.dropout(self.contract(F.silu(self.inner_norm(mixed if bias is None else mixed + bias))))


class _Layer(nn.Module):
    def __init__(self, config: ConformerConfig) -> None:
        super().__init__()
        self.first, self.attention = _FeedForward(config), Attention(config)
        self.convolution, self.second = _Convolution(config), _FeedForward(config)
        self.norm = nn.LayerNorm(config.width)

    def forward(self, x: Tensor, context: Context, timeline: Timeline) -> Tensor:
        x = self.convolution(self.attention(self.first(x), context, timeline), timeline)
        normed: Tensor = self.norm(self.second(x))
        return normed


class ConformerEncoder(Encoder):
    optional_modules = ("input_norm",)  # it has only statistics, which the first training steps gather

    def __init__(self, bands: int, config: ConformerConfig) -> None:
        super().__init__(config.output_width or config.width)
        self.config = config
        self.input_norm = BatchNorm(bands, affine=False) if config.input_norm else None
        self.subsampling, self.input_dropout = Subsampling(bands, config), Dropout(config.input_dropout)
        self.layers = nn.ModuleList(_Layer(config) for _ in range(config.layers))
        self.output = Pointwise(config.width, self.width) if self.width != config.width else nn.Identity()

    def _chance_to_skip(self, layer: int) -> float:
        config = self.config
        if not self.training or layer < config.layer_drop_from:
            return 0.0
        risen = (layer + 1 - config.layer_drop_from) / (config.layers - config.layer_drop_from)
        return config.layer_drop * (risen if config.layer_drop_rises else 1.0)

    def _encode(self, features: Tensor, first: Tensor, read: Tensor, context: Context, timeline: Timeline) -> Tensor:
        x = self.subsampling(features, first, read, timeline)
        x = self.input_dropout(x * self.config.width**0.5 if self.config.scale_input else x)
        for number, layer in enumerate(self.layers):
            if not (chance := self._chance_to_skip(number)):
                x = layer(x, context, timeline)
            elif torch.rand((), generator=BATCH_DRAWS) >= chance:
                x = x + (layer(x, context, timeline) - x) / (1 - chance)
        encoded: Tensor = self.output(x)
        return encoded

    def forward(self, features: Tensor, lengths: Tensor, extents: Tensor, context: int | None = None) -> Tensor:
        """(batch, frames, bands) to (batch, about frames / stride, width). Training draws its `context`."""
        config = self.config
        if context is None and self.training and len(config.contexts) > 1:
            shares = torch.tensor(config.context_shares or [1.0] * len(config.contexts))
            context = int(shares.multinomial(1, generator=BATCH_DRAWS))
        if self.input_norm is not None and self.training:  # its statistics must not be those of the padding
            real = frame_mask(lengths, features.shape[1]).bool()
            features = features.masked_scatter(real, self.input_norm(features[real[:, :, 0]]))
        elif self.input_norm is not None:
            features = self.input_norm(features)
        read, timeline = lengths if config.mask_padding else extents, Timeline(config.output_lengths(lengths))
        return self._encode(features, torch.zeros_like(lengths), read, config.context(context or 0), timeline)

    def step(
        self,
        features: Tensor,
        start: Tensor,
        lengths: Tensor,
        extents: Tensor,
        context: int,
        caches: Sequence[Tensor],
        constants: dict[Hashable, Tensor],
    ) -> EncoderStep:
        config = self.config
        timeline = Step(config.output_lengths(lengths), start, caches, constants)
        features = features if self.input_norm is None else self.input_norm(features)
        first, read = start * config.stride - config.lead_features, lengths if config.mask_padding else extents
        encoded = self._encode(features, first, read, config.context(context), timeline)
        return EncoderStep(encoded, timeline.kept, timeline.growing)
