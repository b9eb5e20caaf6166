"""Strided convolutions over the features as an image, each of which halves its frames and its bands."""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sayhear.models.conformer.config import ConformerConfig
from sayhear.models.conformer.timeline import Step, Timeline, inside
from sayhear.nn.conv import Pointwise


class Subsampling(nn.Module):
    def __init__(self, bands: int, config: ConformerConfig) -> None:
        super().__init__()
        channels, stages = config.subsampling_channels or config.width, config.stride.bit_length() - 1
        self._before, separable = 1 + config.causal_subsampling, config.subsampling == "dw_striding"
        self.convs = nn.ModuleList([nn.Conv2d(1, channels, 3, 2)])
        self.convs += [
            nn.Conv2d(channels, channels, 3, 2, groups=channels if separable else 1) for _ in range(stages - 1)
        ]
        self.mixers = nn.ModuleList(Pointwise(channels, channels) for _ in range((stages - 1) * separable))
        self.project = Pointwise(channels * int(self.lengths(torch.tensor(bands))), config.width)
        # A causal output needs no frame after its own first, so a stream's steps begin this much earlier.
        self.lead = (config.stride - 1) * config.causal_subsampling

    def _halved(self, lengths: Tensor) -> Tensor:
        return (lengths + self._before) // 2

    def lengths(self, lengths: Tensor) -> Tensor:
        for _ in self.convs:
            lengths = self._halved(lengths)
        return lengths

    def forward(self, features: Tensor, first: Tensor, lengths: Tensor, timeline: Timeline) -> Tensor:
        """(batch, frames, bands), which begin at the frames `first` of clips of so many."""
        x = features[:, :, :, None]  # channels last, which oneDNN prefers
        for stage, conv in enumerate(self.convs):
            x = x * inside(first, x.shape[1], lengths)[:, :, None, None]
            if isinstance(timeline, Step):
                x = F.pad(timeline.joined(x, 1), (0, 0, self._before, 1))
            else:
                x = F.pad(x, (0, 0, self._before, 1, self._before, 1))
            x = conv(x.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
            if stage and self.mixers:
                x = self.mixers[stage - 1](x.flatten(1, 2)).view(x.shape)
            x, first, lengths = torch.relu_(x), (first + 1) // 2, self._halved(lengths)
        projected: Tensor = self.project(x.mT.flatten(2))
        return projected
