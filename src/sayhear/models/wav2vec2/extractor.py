"""Features learned from the waveform by strided convolutions, in which a clip never sees its batch's padding."""

from __future__ import annotations

import itertools
import math
from typing import Annotated, Literal, Self

import torch
import torch.nn.functional as F
from pydantic import Field, NonNegativeFloat, PositiveFloat, model_validator
from torch import Tensor, nn

from sayhear.base.schema import Config
from sayhear.nn.conv import along_width
from sayhear.nn.layers import Dropout, Length, Rate, at_least, frame_mask

_Sizes = Annotated[tuple[Annotated[int, Field(gt=0, le=16384)], ...], Field(min_length=1, max_length=32)]
# The first layer's output is a hundred times the audio's size. A CPU is quickest on about this many values at once.
_CPU_VALUES_AT_ONCE = 2**22


class WaveformConfig(Config):
    kind: Literal["waveform"] = "waveform"
    """Features learned by strided convolutions, as in wav2vec 2.0."""
    sample_rate: int = Field(16000, ge=1000, le=384000)
    """Audio is resampled to this rate."""
    normalize: bool = True
    """Bring each clip to mean 0 and variance 1."""
    normalize_eps: PositiveFloat = 1e-7
    """The epsilon for that."""
    channels: _Sizes = (512,) * 7
    """Each layer's channels."""
    kernels: _Sizes = (10, 3, 3, 3, 3, 2, 2)
    """Each layer's kernel size."""
    strides: _Sizes = (5, 2, 2, 2, 2, 2, 2)
    """Each layer's stride."""
    bias: bool = False
    """Give the convolutions biases."""
    init: Literal["kaiming_normal", "filterbank"] = "kaiming_normal"
    """`filterbank` starts from band-pass filters, which shortens a small pre-training."""
    conv_norm: Literal["group", "layer"] = "group"
    """A group norm in the first layer, or a layer norm in every layer."""
    width: int = Field(768, gt=0, le=16384)
    """The output width."""
    project: bool = True
    """Project the last convolution to `width`."""
    output_norm: Literal["before", "after", "none"] = "before"
    """Where the layer norm is, relative to the projection."""
    norm_eps: PositiveFloat = 1e-5
    """The norms' epsilon."""
    learned_mask: bool = True
    """Masked frames become a learned vector instead of zero."""
    dropout: Rate = 0.0
    """Dropout after the projection."""
    gradient_scale: NonNegativeFloat = 1.0
    """Scales the convolutions' gradient. 0 freezes them."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if not len(self.channels) == len(self.kernels) == len(self.strides):
            raise ValueError("channels, kernels and strides differ in length; give each one value for every layer")
        if not self.project and self.width != self.channels[-1]:
            raise ValueError(f"{self.channels[-1]} channels cannot become {self.width} unprojected; set project")
        if self.reach_samples > 10 * self.sample_rate:
            raise ValueError("one frame would span over ten seconds; shrink the kernels or strides")
        return self

    @property
    def hop_samples(self) -> int:
        return math.prod(self.strides)

    @property
    def reach_samples(self) -> int:
        """How many samples one frame is made of."""
        return 1 + sum((kernel - 1) * math.prod(self.strides[:index]) for index, kernel in enumerate(self.kernels))

    @property
    def approximate_parameters(self) -> int:
        layers = zip(itertools.pairwise((1, *self.channels)), self.kernels, strict=True)
        return sum(inputs * outputs * kernel for (inputs, outputs), kernel in layers)

    def lengths(self, samples: Length) -> Length:
        """The valid frames of a clip of so many samples. Even the shortest clip gets one."""
        return at_least(samples - self.reach_samples, 0) // self.hop_samples + 1

    def extents(self, samples: Length) -> Length:
        """The same as `lengths`, because these features add no padding."""
        return self.lengths(samples)


@torch.no_grad()
def _as_filterbank(conv: nn.Conv1d, first: bool, sample_rate: int) -> None:
    """Start a layer off as part of a spectrogram: band-passes on the waveform, and smoothing after that.

    Random filters give frames that depend on the waveform's phase, which no context can predict, so pre-training
    spends its first thousands of steps at chance.
    """
    outputs, _, kernel = conv.weight.shape
    window = torch.hann_window(kernel + 1)[1:]
    if first:
        hz = torch.logspace(math.log10(700), math.log10(700 + sample_rate / 2), outputs + 2)[1:-1, None] - 700
        waves = window * torch.cos(2 * math.pi * hz / sample_rate * torch.arange(kernel))
        conv.weight.copy_((waves * (2**0.5 / waves.norm(dim=1, keepdim=True)))[:, None])
    else:
        mix = conv.weight[:, :, :1]  # centred below, as its inputs are all positive on average
        conv.weight.copy_((mix - mix.mean(1, keepdim=True)) * window / window.square().mean().sqrt())
    if conv.bias is not None:
        conv.bias.zero_()


class WaveformFeatures(nn.Module):
    """(batch, samples) to (batch, frames, width)."""

    def __init__(self, config: WaveformConfig) -> None:
        super().__init__()
        self.dropout = Dropout(config.dropout)
        self.config = config
        self.convs = nn.ModuleList()
        widths = itertools.pairwise((1, *config.channels))
        for (inputs, outputs), kernel, stride in zip(widths, config.kernels, config.strides, strict=True):
            conv = nn.Conv1d(inputs, outputs, kernel, stride, bias=config.bias)
            self.convs.append(conv)
            nn.init.kaiming_normal_(conv.weight)
            if config.init == "filterbank":
                _as_filterbank(conv, len(self.convs) == 1, config.sample_rate)
        normed = config.channels[: 1 if config.conv_norm == "group" else None]
        self.conv_norms = nn.ModuleList(nn.LayerNorm(channels) for channels in normed)
        last = config.channels[-1]
        norm_width = last if config.output_norm == "before" else config.width
        self.norm = nn.Identity() if config.output_norm == "none" else nn.LayerNorm(norm_width, config.norm_eps)
        self.projection = nn.Linear(last, config.width) if config.project else nn.Identity()
        self.mask = nn.Parameter(torch.rand(config.width)) if config.learned_mask else None
        if config.gradient_scale == 0:
            self.convs.requires_grad_(False)
            self.conv_norms.requires_grad_(False)

    def forward(self, audio: Tensor, samples: Tensor) -> tuple[Tensor, Tensor]:
        return self.project(self.normed(self.convolve(audio, samples))), self.config.lengths(samples)

    def convolve(self, audio: Tensor, samples: Tensor) -> Tensor:
        """The last convolution's (batch, frames, channels), in float32 and zero past each clip's end."""
        config = self.config
        audio = F.pad(audio.float(), (0, max(config.reach_samples - audio.shape[1], 0)))
        inside = frame_mask(samples, audio.shape[1])[:, :, 0]
        audio = audio * inside
        if config.normalize:
            count = samples[:, None].clamp(min=1)
            audio = (audio - audio.sum(1, keepdim=True) / count) * inside
            audio = audio * (audio.square().sum(1, keepdim=True) / count + config.normalize_eps).rsqrt()
        samples = samples.clamp(min=config.reach_samples)

        x = self._in_parts(audio, samples) if audio.device.type == "cpu" else self._layers(audio, samples)
        x = x * frame_mask(self.config.lengths(samples), x.shape[1])
        if x.requires_grad and config.gradient_scale != 1:
            x = torch.lerp(x.detach(), x, config.gradient_scale)
        return x

    def normed(self, convolved: Tensor) -> Tensor:
        """The frames that are projected, and that pre-training quantises."""
        x: Tensor = self.norm(convolved) if self.config.output_norm == "before" else convolved
        return x

    def project(self, normed: Tensor) -> Tensor:
        x: Tensor = self.projection(normed).float()
        return self.dropout(self.norm(x) if self.config.output_norm == "after" else x)

    def _in_parts(self, audio: Tensor, samples: Tensor) -> Tensor:
        """Run the layers on a few clips at a time, each group cut to its longest clip."""
        config = self.config
        clips = max(_CPU_VALUES_AT_ONCE // (audio.shape[1] // config.strides[0] * config.channels[0]), 1)
        frames = (audio.shape[1] - config.reach_samples) // config.hop_samples + 1
        parts = []
        for group_audio, lengths in zip(audio.split(clips), samples.split(clips), strict=True):
            x = self._layers(group_audio[:, : int(lengths.max())], lengths)
            parts.append(F.pad(x, (0, 0, 0, frames - x.shape[1])))
        return torch.cat(parts)

    def _layers(self, audio: Tensor, samples: Tensor) -> Tensor:
        x = audio
        for index, conv in enumerate(self.convs):
            assert isinstance(conv, nn.Conv1d)
            if index:
                x = along_width(x, conv.weight, 0, conv.stride[0], bias=conv.bias)
            else:
                with torch.autocast(x.device.type, enabled=False):  # half precision would add noise to the waveform
                    x = self._first_layer(conv, x, samples)
                if torch.is_autocast_enabled(x.device.type):
                    x = x.to(torch.get_autocast_dtype(x.device.type))
            x = self.conv_norms[index](x) if self.config.conv_norm == "layer" else x
            x = F.gelu(x) if x.requires_grad else torch.ops.aten.gelu_(x)  # these are the largest tensors by far
        return x.float()

    def _first_layer(self, conv: nn.Conv1d, audio: Tensor, samples: Tensor) -> Tensor:
        """The first convolution, with its group norm if it has one.

        The layer is linear in a few samples, so each channel's mean and variance over a clip follow from those
        of the valid windows. The norm then folds into the weights, and its pass over the largest tensor is saved.
        """
        windows = audio.unfold(1, conv.kernel_size[0], conv.stride[0])
        weight = conv.weight[:, 0]
        if self.config.conv_norm == "layer":
            return F.linear(windows, weight, conv.bias)
        norm = self.conv_norms[0]
        assert isinstance(norm, nn.LayerNorm)
        counts = (samples - conv.kernel_size[0]) // conv.stride[0] + 1
        inside = frame_mask(counts, windows.shape[1])
        counts = counts[:, None, None]
        centred = (windows - (windows * inside).sum(1, keepdim=True) / counts) * inside
        # A high-pass filter's variance is a small difference of large covariances, which float32 would lose.
        exact, filters = centred.double(), weight.double()
        variance = ((filters @ (exact.mT @ exact / counts)) * filters).sum(2).clamp(min=0).float()
        scaled = weight * (norm.weight * (variance + norm.eps).rsqrt())[:, :, None]
        return torch.baddbmm(norm.bias, centred, scaled.mT)
