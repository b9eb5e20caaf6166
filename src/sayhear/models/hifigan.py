"""The HiFi-GAN generator (Kong, Kim and Bae, 2020), which turns a mel into sound."""

from __future__ import annotations

import math
from typing import Annotated, Self

import torch
import torch.nn.functional as F
from pydantic import Field, model_validator
from torch import Tensor, nn

from sayhear.base.schema import Config
from sayhear.models.encoders import require_buildable
from sayhear.nn.conv import KernelSize
from sayhear.nn.spectrogram import SpectrogramConfig

_Size = Annotated[int, Field(gt=0, le=1024)]
_SLOPE, _LAST_SLOPE = 0.1, 0.01
_OUTER_KERNEL = 7
_EDGE_FRAMES = 5


class HifiGanConfig(Config):
    audio: SpectrogramConfig
    width: int = Field(512, gt=0, le=16384)  # each stage halves it
    factors: tuple[_Size, ...] = (8, 8, 2, 2)
    upsample_kernels: tuple[_Size, ...] = (16, 16, 4, 4)
    block_kernels: tuple[KernelSize, ...] = Field((3, 7, 11), min_length=1)
    block_dilations: tuple[tuple[_Size, ...], ...] = ((1, 3, 5),) * 3
    paired: bool = True  # each dilated convolution is followed by a plain one

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if len(self.factors) != len(self.upsample_kernels) or len(self.block_kernels) != len(self.block_dilations):
            raise ValueError("each factor needs a kernel, and each block's kernel its dilations; correct the lists")
        if any(k < factor for k, factor in zip(self.upsample_kernels, self.factors, strict=True)):
            raise ValueError("an upsampling kernel is shorter than its factor; correct the lists")
        if math.prod(self.factors) != self.audio.hop_samples:
            raise ValueError(
                f"the factors multiply to {math.prod(self.factors)}, but the hop is {self.audio.hop_samples}; "
                "use the config that the vocoder was trained with"
            )
        if not self.width >> len(self.factors):
            raise ValueError("the width is too small to be halved at every stage; raise it")
        require_buildable(self.width**2 * (sum(self.upsample_kernels) + 2 * sum(self.block_kernels)))
        return self


def _conv(inputs: int, outputs: int, kernel: int, dilation: int = 1) -> nn.Conv2d:
    """Time is the width of an image one row high, whose channels-last layout has the quickest kernels."""
    return nn.Conv2d(inputs, outputs, (1, kernel), dilation=(1, dilation), padding=(0, dilation * (kernel // 2)))


class _Block(nn.Module):
    def __init__(self, width: int, kernel: int, dilations: tuple[int, ...], paired: bool) -> None:
        super().__init__()
        self.dilated = nn.ModuleList(_conv(width, width, kernel, dilation) for dilation in dilations)
        self.plain = nn.ModuleList(_conv(width, width, kernel) for _ in dilations if paired)

    def forward(self, x: Tensor) -> Tensor:
        for index, dilated in enumerate(self.dilated):
            inner = dilated(F.leaky_relu(x, _SLOPE))
            x = x + (self.plain[index](F.leaky_relu(inner, _SLOPE)) if self.plain else inner)
        return x


class HifiGan(nn.Module):
    task = "vocoder"

    def __init__(self, config: HifiGanConfig) -> None:
        super().__init__()
        self.config = config
        widths = [config.width >> stage for stage in range(len(config.factors) + 1)]
        self.first = _conv(config.audio.bands, widths[0], _OUTER_KERNEL)
        self.upsamplers = nn.ModuleList(
            nn.ConvTranspose2d(wide, narrow, (1, kernel), (1, factor), (0, (kernel - factor) // 2))
            for wide, narrow, factor, kernel in zip(
                widths, widths[1:], config.factors, config.upsample_kernels, strict=False
            )
        )
        self.blocks = nn.ModuleList(
            _Block(width, kernel, dilations, config.paired)
            for width in widths[1:]
            for kernel, dilations in zip(config.block_kernels, config.block_dilations, strict=True)
        )
        self.last = _conv(widths[-1], 1, _OUTER_KERNEL)

    def forward(self, mel: Tensor) -> Tensor:
        """(batch, frames, bands) to (batch, samples)."""
        blocks_per_stage = len(self.config.block_kernels)
        x = self.first(mel.contiguous().unsqueeze(1).permute(0, 3, 1, 2))
        for stage, upsampler in enumerate(self.upsamplers):
            x = upsampler(F.leaky_relu(x, _SLOPE))
            blocks = (self.blocks[stage * blocks_per_stage + index] for index in range(blocks_per_stage))
            x = sum(block(x) for block in blocks) / blocks_per_stage
        return torch.tanh(self.last(F.leaky_relu(x, _LAST_SLOPE))).flatten(1)

    @torch.no_grad()
    def sound(self, mel: Tensor) -> Tensor:
        """Turn one mel into audio, a hop for each frame. The edge frames are repeated, to avoid a click."""
        hop = self.config.audio.hop_samples
        padded = F.pad(mel[None], (0, 0, _EDGE_FRAMES, _EDGE_FRAMES), "replicate")
        samples: Tensor = self(padded)[0, _EDGE_FRAMES * hop :][: len(mel) * hop]
        return samples
