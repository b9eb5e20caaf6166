"""Text encoders made of convolutions alone."""

from __future__ import annotations

from typing import Annotated, Literal

import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from sayhear.base.schema import Config
from sayhear.models.glow_tts.layers import Conv, Depth, Kernel, MaskedBatchNorm, Width, channel_norm
from sayhear.nn.conv import KernelSize
from sayhear.nn.dropout import Dropout, Rate
from sayhear.nn.padding import frame_mask


class GatedConfig(Config):
    kind: Literal["gated_conv"] = "gated_conv"
    width: Width = 192
    layers: Depth = 9
    kernel: KernelSize = 5
    dropout: Rate = 0.1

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
    width: Width = 192
    prenet: bool = True
    layers: Depth = 9
    kernel: KernelSize = 5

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


class Stack(nn.Module):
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
    width: Width = 192
    kernel: Kernel = 4
    dilations: tuple[Annotated[int, Field(gt=0, le=1024)], ...] = Field((*(1, 2, 4) * 4, 1), min_length=1)
    convs: Depth = 2  # in each block; there is a block for each dilation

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


class Residual(nn.Module):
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
