"""Strided convolutions over the features as an image, each of which halves its frames and its bands."""

from __future__ import annotations

import torch.nn.functional as F
from torch import Tensor, nn

from sayhear.models.conformer.config import ConformerConfig
from sayhear.models.conformer.timeline import Step, Timeline, inside
from sayhear.nn.conv import Pointwise
from sayhear.nn.image_conv import image_conv
from sayhear.nn.padding import masked_relu_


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
        self.project = Pointwise(channels * config.output_lengths(bands), config.width)
        self.config = config

    def forward(self, features: Tensor, first: Tensor, lengths: Tensor, timeline: Timeline) -> Tensor:
        """(batch, frames, bands), which begin at the frames `first` of clips of so many."""
        x = (features * inside(first, features.shape[1], lengths)[:, :, None])[:, :, :, None]
        for stage, conv in enumerate(self.convs):  # on channels last, which oneDNN prefers
            assert isinstance(conv, nn.Conv2d)
            padding = (0, 0)
            if isinstance(timeline, Step):
                x = F.pad(timeline.joined(x, 1), (0, 0, self._before, 1))
            elif self._before == 1:
                padding = (1, 1)
            else:
                x = F.pad(x, (0, 0, self._before, 1, self._before, 1))
            image = image_conv(x.permute(0, 3, 1, 2), conv.weight, conv.bias, (2, 2), padding, groups=conv.groups)
            if stage and self.mixers:
                mixer = self.mixers[stage - 1]
                assert isinstance(mixer, Pointwise)
                image = image_conv(image, mixer.weight[:, :, None, None], mixer.bias, (1, 1))
            first, lengths = (first + 1) // 2, self.config.halved(lengths)
            # In place on the image itself: on a view of it, the backward pass would copy the largest tensor twice.
            if stage < len(self.convs) - 1:
                image = masked_relu_(image, inside(first, image.shape[2], lengths)[:, None, :, None].to(image.dtype))
            else:
                image = image.relu_()
            x = image.permute(0, 2, 3, 1)
        projected: Tensor = self.project(x.mT.flatten(2))
        return projected
