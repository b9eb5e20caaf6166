"""The Jasper family: Jasper (Li et al., 2019), QuartzNet (Kriman et al., 2020), Citrinet (Majumdar et al., 2021)."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, Self

import torch
import torch.nn.functional as F
from pydantic import Field, NonNegativeInt, PositiveInt, model_validator
from torch import Tensor, nn

from sayhear.base.schema import Config
from sayhear.models.encoders import Encoder, EncoderConfig
from sayhear.nn.conv import KernelSize, TimeConv
from sayhear.nn.layers import (
    BatchNorm,
    Compilable,
    Dropout,
    InitMode,
    Length,
    Rate,
    frame_mask,
    initialize,
    masked_relu_,
    strided_lengths,
)

if TYPE_CHECKING:
    from sayhear.nn.onnx.graph import Value
    from sayhear.nn.onnx.layers import Part


# Each maps zero to zero, so padding that is zeroed before an activation stays zero.
ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": torch.relu_,
    "hardtanh": F.hardtanh,
    "selu": F.selu,
    "silu": F.silu,
    "gelu": F.gelu,
    "identity": lambda x: x,
}


class BlockConfig(Config):
    channels: int = Field(gt=0, le=65536)
    """The output channels."""
    kernel: KernelSize = 1
    """The kernel size, which is odd."""
    repeat: int = Field(1, gt=0, le=100)
    """The number of convolutions."""
    stride: PositiveInt = 1
    """The stride of each convolution."""
    stride_last: bool = False
    """Stride only the last convolution."""
    dilation: PositiveInt = 1
    """The dilation."""
    look_ahead: NonNegativeInt | None = None
    """Taps after the current frame, by default half the kernel."""
    dropout: Rate = 0.0
    """The dropout rate."""
    separable: bool = False
    """Use depthwise separable convolutions."""
    groups: PositiveInt = 1
    """Convolution groups, with a channel shuffle."""
    shared_kernels: PositiveInt | None = None
    """Share this many depthwise kernels among the channels."""
    residual: Literal["none", "input", "dense", "oldest"] = "none"
    """`dense` also adds the inputs of the dense blocks just before, and `oldest` only the first of those."""
    combine: Literal["add", "max"] = "add"
    """How residuals are merged."""
    squeeze_ratio: PositiveInt | None = None
    """Adds squeeze-and-excitation with this reduction."""
    squeeze_frames: PositiveInt | None = None
    """The frames that it pools in training."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.look_ahead is not None and self.look_ahead >= self.kernel:
            raise ValueError(f"a kernel of {self.kernel} looks at most {self.kernel - 1} frames ahead; lower that")
        if self.squeeze_ratio and self.squeeze_ratio > self.channels:
            raise ValueError(f"the squeeze ratio is above the {self.channels} channels; lower it")
        if self.shared_kernels and not self.separable:
            raise ValueError("only separable blocks can share kernels; make it separable")
        return self

    @property
    def strides(self) -> list[int]:
        return [1 if self.stride_last else self.stride] * (self.repeat - 1) + [self.stride]

    @property
    def projection(self) -> BlockConfig:
        """The settings of the layer that a residual input passes through."""
        return BlockConfig(channels=self.channels)


class JasperConfig(EncoderConfig):
    kind: Literal["jasper"] = "jasper"
    """Jasper, QuartzNet or Citrinet."""
    blocks: tuple[BlockConfig, ...] = Field(min_length=1, max_length=500)
    """The blocks, in order."""
    activation: Literal["relu", "hardtanh", "selu", "silu", "gelu", "identity"] = "relu"
    """The activation function."""
    norm: Literal["batch", "group"] = "batch"
    """The kind of normalisation."""
    norm_groups: PositiveInt | None = None
    """The groups of a group norm, by default one per channel."""
    mask_padding: bool = True
    """If false, convolutions read the `pad_to` frames."""
    init: InitMode = "xavier_uniform"
    """How weights are initialised."""

    training_settings = frozenset({"dropout", "init"})

    def build(self, feature_width: int) -> JasperEncoder:
        return JasperEncoder(feature_width, self)

    def output_lengths(self, frames: Length) -> Length:
        return strided_lengths(frames, self.subsampling_factor)

    @property
    def subsampling_factor(self) -> int:
        return math.prod(stride for block in self.blocks for stride in block.strides)

    @property
    def approximate_parameters(self) -> int:
        return sum(
            block.repeat * block.channels**2 * (1 if block.separable else block.kernel) // block.groups
            for block in self.blocks
        )

    def check_feature_width(self, width: int) -> None:
        inputs = width
        for index, block in enumerate(self.blocks):
            widths = {inputs, block.channels}
            for what, parts, sizes in (
                ("groups", block.groups, widths),
                ("shared kernels", block.shared_kernels, widths if block.repeat > 1 else {inputs}),
                ("norm groups", self.norm_groups if self.norm == "group" else None, {block.channels}),
            ):
                uneven = [size for size in sizes if parts and size % parts]
                if uneven:
                    raise ValueError(f"block {index}: {parts} {what} do not divide {uneven[0]} channels; change one")
            inputs = block.channels

    def onnx_graph(
        self, part: Part, features: Value, feature_width: int, lengths: Value, extents: Value, context: int
    ) -> Value:
        from sayhear.models.jasper import onnx

        return onnx.encode(part, self, features, lengths, extents)


@dataclass(frozen=True)
class _Frames:
    """Where the clips lie at one frame rate. The masks are (batch, frames, 1)."""

    lengths: Tensor
    extents: Tensor  # the frames that a clip would have alone, with its padding
    valid: Tensor  # the mask of `lengths`
    padded: Tensor  # the mask of `extents`
    visible: Tensor  # what convolutions may read: one of the two masks above

    @classmethod
    def of(cls, lengths: Tensor, extents: Tensor, frames: int, mask_padding: bool) -> _Frames:
        valid, padded = frame_mask(lengths, frames), frame_mask(extents, frames)
        return cls(lengths, extents, valid, padded, valid if mask_padding else padded)

    def strided(self, stride: int) -> _Frames:
        if stride == 1:
            return self
        lengths, extents = strided_lengths(self.lengths, stride), strided_lengths(self.extents, stride)
        return self.of(lengths, extents, math.ceil(self.valid.shape[1] / stride), self.visible is self.valid)


class _BatchNorm(BatchNorm):
    def over(self, x: Tensor, frames: _Frames) -> Tensor:
        return self.forward(x)


class _GroupNorm(nn.GroupNorm):
    def over(self, x: Tensor, frames: _Frames) -> Tensor:
        padded = frames.padded[..., None]
        grouped = x.unflatten(2, (self.num_groups, -1))
        count = padded.sum(1, keepdim=True) * grouped.shape[3]
        grouped = (grouped - (grouped * padded).sum((1, 3), keepdim=True) / count) * padded
        grouped = grouped * (grouped.square().sum((1, 3), keepdim=True) / count + self.eps).rsqrt()
        return torch.addcmul(self.bias, grouped.flatten(2), self.weight)


class _Layer(nn.Module):
    """A convolution, plain or separable, and its norm."""

    def __init__(self, inputs: int, block: BlockConfig, stride: int, config: JasperConfig) -> None:
        super().__init__()
        self.groups = block.groups
        outputs = block.channels
        over_time = TimeConv(
            inputs,
            inputs if block.separable else outputs,
            block.kernel,
            stride=stride,
            dilation=block.dilation,
            groups=inputs if block.separable else block.groups,
            look_ahead=block.look_ahead,
            shared_kernels=block.shared_kernels,
        )
        self.depthwise = over_time if block.separable else None
        self.conv = TimeConv(inputs, outputs, groups=block.groups) if block.separable else over_time
        self.stride = stride
        self.norm = (
            _BatchNorm(outputs, eps=1e-3)
            if config.norm == "batch"
            else _GroupNorm(config.norm_groups or outputs, outputs)
        )

    def forward(self, x: Tensor, frames: _Frames) -> Tensor:
        """`frames` describes the output."""
        if self.depthwise is not None:
            x = self.depthwise(x) * frames.visible
        x = self.norm.over(self.conv(x), frames)
        # Shuffle, so that the next grouped convolution draws on every group.
        return x if self.groups == 1 else x.unflatten(2, (self.groups, -1)).transpose(2, 3).flatten(2)


class _SqueezeExcite(nn.Module):
    """Scale each channel by a gate that is computed from the whole clip."""

    def __init__(self, channels: int, ratio: int, context_frames: int | None, activation: str) -> None:
        super().__init__()
        self.context_frames, self.activation = context_frames, activation
        self.down = nn.Linear(channels, channels // ratio, bias=False)
        self.up = nn.Linear(channels // ratio, channels, bias=False)

    def forward(self, x: Tensor, frames: _Frames) -> Tensor:
        pooled = frames.valid
        if self.training and self.context_frames:
            spare = (frames.lengths - self.context_frames).clamp(min=0)
            starts = (torch.rand(len(x), device=x.device) * (spare + 1)).long()
            pooled = pooled * (frame_mask(starts + self.context_frames, x.shape[1]) - frame_mask(starts, x.shape[1]))
        mean = (pooled / pooled.sum(1, keepdim=True)).mT @ x
        x = x * torch.sigmoid(self.up(ACTIVATIONS[self.activation](self.down(mean))))
        return x if frames.visible is frames.valid else x * frames.valid


class _Block(Compilable):
    def __init__(self, inputs: int, block: BlockConfig, shortcuts: list[tuple[int, int]], config: JasperConfig) -> None:
        """`shortcuts` has the channels of each residual input and its stride to this block's output."""
        super().__init__()
        self.dropout = Dropout(block.dropout)
        self.config, self.activation = block, config.activation
        self.layers = nn.ModuleList(
            _Layer(block.channels if index else inputs, block, stride, config)
            for index, stride in enumerate(block.strides)
        )
        self.squeeze = (
            _SqueezeExcite(block.channels, block.squeeze_ratio, block.squeeze_frames, config.activation)
            if block.squeeze_ratio
            else None
        )
        projection = block.projection
        self.residuals = nn.ModuleList(_Layer(channels, projection, stride, config) for channels, stride in shortcuts)

    def forward(self, x: Tensor, shortcuts: list[Tensor], frames: _Frames) -> tuple[Tensor, _Frames]:
        for index, (layer, stride) in enumerate(zip(self.layers, self.config.strides, strict=True)):
            if index:
                x = self._activate(x, frames)
            frames = frames.strided(stride)
            x = layer(x, frames)
        if self.squeeze is not None:
            x = self.squeeze(x, frames)
        for residual, shortcut in zip(self.residuals, shortcuts, strict=True):
            x = (torch.add if self.config.combine == "add" else torch.maximum)(x, residual(shortcut, frames))
        return self._activate(x, frames), frames

    def _activate(self, x: Tensor, frames: _Frames) -> Tensor:
        if self.activation == "relu":
            return self.dropout(masked_relu_(x, frames.visible))
        return self.dropout(ACTIVATIONS[self.activation](x * frames.visible))


class JasperEncoder(Encoder):
    def __init__(self, inputs: int, config: JasperConfig) -> None:
        super().__init__(config.blocks[-1].channels)
        self.config = config
        self.blocks = nn.ModuleList()
        self.sources: list[list[int]] = []  # for each block, the blocks whose inputs are its shortcuts
        widths = [inputs]  # of each block's input
        rates = [1]  # the stride up to each block's input
        oldest = 0  # the first block of the current run of dense ones
        for index, block in enumerate(config.blocks):
            if index and config.blocks[index - 1].residual != "dense":
                oldest = index
            sources = {"none": [], "input": [index], "oldest": [oldest], "dense": list(range(oldest, index + 1))}
            self.sources.append(sources[block.residual])
            widths.append(block.channels)
            rates.append(rates[-1] * math.prod(block.strides))
            shortcuts = [(widths[source], rates[-1] // rates[source]) for source in self.sources[-1]]
            self.blocks.append(_Block(widths[index], block, shortcuts, config))
        for module in self.modules():
            if isinstance(module, TimeConv | nn.Linear):
                initialize(module.weight, config.init)

    def forward(self, features: Tensor, lengths: Tensor, extents: Tensor) -> Tensor:
        frames = _Frames.of(lengths, extents, features.shape[1], self.config.mask_padding)
        x = features * frames.visible
        inputs: dict[int, Tensor] = {}
        for index, (block, sources) in enumerate(zip(self.blocks, self.sources, strict=True)):
            inputs[index] = x
            inputs = {source: inputs[source] for source in sources}
            x, frames = block(x, list(inputs.values()), frames)
        return x
