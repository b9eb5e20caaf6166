"""Conformer (Gulati et al., 2020) and FastConformer: subsampling, then feed-forward, attention and convolution.

The same layers take a whole clip, or a live stream one step at a time.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

import torch
import torch.nn.functional as F
from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveInt,
    ValidationInfo,
    field_validator,
    model_validator,
)
from torch import Tensor, nn

from sayhear.models.conformer.layers import Attention, Context, Step, Subsampling, Timeline
from sayhear.models.encoders import CacheSource, Encoder, EncoderConfig, EncoderStep, StreamTiming
from sayhear.nn.conv import KernelSize, Pointwise, along_width, conv
from sayhear.nn.layers import BATCH_DRAWS, BatchNorm, Compilable, Dropout, Length, Rate, frame_mask

if TYPE_CHECKING:
    from sayhear.nn.onnx.graph import Value
    from sayhear.nn.onnx.layers import Part


Reach = Annotated[int, Field(ge=0, le=100_000)] | None  # in encoder frames; None is without limit

_UNLIMITED_CACHE = 10_000  # as NeMo reports it


class ConformerConfig(EncoderConfig):
    kind: Literal["conformer"] = "conformer"
    """Conformer or FastConformer, with relative positions."""
    width: int = Field(176, gt=0, le=16384, multiple_of=2)
    """The model width."""
    inner_width: int | None = Field(None, gt=0, le=65536)
    """The feed-forward width, by default 4 x `width`."""
    output_width: int | None = Field(None, gt=0, le=16384)
    """Adds a final projection to this width."""
    layers: int = Field(16, gt=0, le=500)
    """The number of layers."""
    heads: PositiveInt = 4
    """The number of attention heads."""
    bias: bool = True
    """Give the layers biases."""

    input_norm: bool = False
    """Batch-normalise features that are not normalised per clip."""
    subsampling: Literal["striding", "dw_striding"] = "striding"
    """Plain or depthwise strided convolutions."""
    stride: Literal[2, 4, 8, 16] = 4
    """Feature frames per output frame."""
    subsampling_channels: int | None = Field(None, gt=0, le=4096)
    """The subsampling's channels, by default `width`."""
    causal_subsampling: bool = False
    """The subsampling reads no later frames."""
    mask_padding: bool = True
    """If false, the subsampling reads the `pad_to` frames."""
    scale_input: bool = True
    """Multiply the subsampled frames by the square root of `width`."""

    contexts: tuple[tuple[Reach, Reach], ...] = Field(((None, None),), min_length=1)
    """Pairs of frames that attention sees before and after. Null or -1 is unlimited. Each batch trains one pair."""
    context_shares: tuple[NonNegativeFloat, ...] | None = None
    """How often each context is trained, by default equally."""
    chunked: bool = False
    """Attend in whole chunks, so that the look-ahead does not add up over layers."""

    kernel: KernelSize = 31
    """The convolution's kernel size."""
    conv_look_ahead: NonNegativeInt | None = None
    """Taps after the current frame, by default half the kernel."""
    conv_norm: Literal["batch", "layer"] = "batch"
    """The convolution's normalisation."""

    dropout: Rate = 0.1
    """Dropout in the layers."""
    input_dropout: Rate = 0.1
    """Dropout after subsampling."""
    position_dropout: Rate = 0.0
    """Dropout on the positions."""
    attention_dropout: Rate = 0.0
    """Dropout on the attention weights."""
    layer_drop: Rate = 0.0
    """The probability of skipping a layer."""
    layer_drop_rises: bool = True
    """That probability rises with depth, up to `layer_drop`."""
    layer_drop_from: PositiveInt = 1
    """This many first layers are never skipped."""

    training_settings = frozenset({"dropout", "input_dropout", "position_dropout", "attention_dropout", "layer_drop"})

    @field_validator("contexts", mode="before")
    @classmethod
    def _from_one_pair(cls, value: Any) -> Any:
        """Accept one (left, right) pair as well as a list of them, and -1 for no limit."""
        if not isinstance(value, list | tuple):
            return value
        pairs = value if any(isinstance(pair, list | tuple) for pair in value) or not value else [value]
        return [[None if n == -1 else n for n in pair] if isinstance(pair, list | tuple) else pair for pair in pairs]

    @field_validator("context_shares")
    @classmethod
    def _one_for_each_context(cls, shares: tuple[float, ...] | None, info: ValidationInfo) -> tuple[float, ...] | None:
        if shares is None or "contexts" not in info.data:
            return shares
        count = len(info.data["contexts"])
        if len(shares) != count:
            raise ValueError(
                f"is {list(shares)}, but there {'is 1 context' if count == 1 else f'are {count} contexts'}; "
                "set it to one share for each, or to null to train them alike"
            )
        if not any(shares):
            raise ValueError("would train no context; raise a share above 0")
        return shares

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.width % self.heads:
            raise ValueError(f"{self.heads} heads do not divide a width of {self.width}; change one of them")
        if self.conv_right >= self.kernel:
            raise ValueError(f"a kernel of {self.kernel} cannot look {self.conv_right} frames ahead; lower that")
        for index in range(len(self.contexts)):
            context = self.context(index)
            left = context.left or 0
            if left % context.chunk:
                raise ValueError(
                    f"a left context of {left} is no whole number of chunks of {context.right} + 1 frames; "
                    f"use {left // context.chunk * context.chunk or context.chunk}"
                )
        return self

    @property
    def conv_right(self) -> int:
        return self.kernel // 2 if self.conv_look_ahead is None else self.conv_look_ahead

    def build(self, feature_width: int) -> ConformerEncoder:
        return ConformerEncoder(feature_width, self)

    @property
    def subsampling_stages(self) -> int:
        return self.stride.bit_length() - 1

    def halved(self, count: Length) -> Length:
        """The frames or bands that are left after one stage of subsampling."""
        return (count + (2 if self.causal_subsampling else 1)) // 2

    def output_lengths(self, frames: Length) -> Length:
        for _ in range(self.subsampling_stages):
            frames = self.halved(frames)
        return frames

    @property
    def subsampling_factor(self) -> int:
        return self.stride

    @property
    def lead_features(self) -> int:
        """A causal output needs no feature frame after its first, so a stream's steps begin this much earlier."""
        return self.stride - 1 if self.causal_subsampling else 0

    @property
    def approximate_parameters(self) -> int:
        return self.layers * self.width * (4 * (self.inner_width or 4 * self.width) + 8 * self.width)

    def context(self, index: int) -> Context:
        return Context(*self.contexts[index], self.chunked)

    @property
    def stream_timings(self) -> list[StreamTiming | None]:
        return [self._timing(self.context(index)) for index in range(len(self.contexts))]

    def _timing(self, context: Context) -> StreamTiming | None:
        if context.right is None:
            return None
        delay = 0
        for _ in range(self.layers):
            delay += (-delay % context.chunk if context.chunked else context.right) + self.conv_right
        return StreamTiming(context.chunk, delay, context.left, self.lead_features, self.cache_aware(context))

    def cache_aware(self, context: Context) -> dict[str, int | list[int]]:
        """NeMo's `CacheAwareStreamingConfig`. A pair is for the first step and the later ones."""
        assert context.right is not None
        stride = self.stride
        ahead = context.right if context.chunked else self.layers * (context.right + self.conv_right)
        dropped = 0 if context.chunked else ahead
        return {
            "chunk_size": [1 + stride * ahead, stride + stride * ahead],
            "shift_size": [1 + stride * (ahead - dropped), stride + stride * (ahead - dropped)],
            "cache_drop_size": dropped,
            "last_channel_cache_size": _UNLIMITED_CACHE if context.left is None else context.left,
            "valid_out_len": ahead - dropped + 1,
            "pre_encode_cache_size": [0, stride + 1],
            "drop_extra_pre_encoded": 2,  # the frames that subsampling makes of that cache
            "last_channel_num": 0,  # NeMo never counts its layers into these two
            "last_time_num": 0,
        }

    def onnx_graph(
        self, part: Part, features: Value, feature_width: int, lengths: Value, extents: Value, context: int
    ) -> Value:
        from sayhear.models.conformer import onnx

        whole = onnx.EncoderGraph(part, self, self.context(context), start=lengths * 0)
        return whole(features, feature_width, lengths, extents)

    def onnx_step(
        self,
        part: Part,
        features: Value,
        feature_width: int,
        lengths: Value,
        extents: Value,
        context: int,
        start: Value,
        caches: CacheSource,
    ) -> tuple[Value, list[Value]]:
        from sayhear.models.conformer import onnx

        step = onnx.EncoderGraph(part, self, self.context(context), start, caches)
        return step(features, feature_width, lengths, extents), step.kept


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
        width = config.width
        self._reach = (config.kernel - 1 - config.conv_right, config.conv_right)
        self.norm = nn.LayerNorm(width)
        self.expand, self.contract = Pointwise(width, 2 * width, config.bias), Pointwise(width, width, config.bias)
        self.depthwise = nn.Conv1d(width, width, config.kernel, groups=width, bias=config.bias)
        self.inner_norm = BatchNorm(width) if config.conv_norm == "batch" else nn.LayerNorm(width)
        self.dropout = Dropout(config.dropout)

    def forward(self, x: Tensor, timeline: Timeline) -> Tensor:
        weight, bias = self.depthwise.weight, self.depthwise.bias
        gated = F.glu(self.expand(self.norm(x))) * timeline.real(x.shape[1])[:, :, None]
        if isinstance(timeline, Step):
            mixed = along_width(timeline.joined(gated, sum(self._reach)), weight, 0, groups=len(weight))
            x = timeline.delayed(x, self._reach[1])
        else:
            mixed = conv(gated, weight, self._reach, groups=len(weight))
        return x + self.dropout(self.contract(F.silu(self.inner_norm(mixed if bias is None else mixed + bias))))


class _Layer(nn.Module):
    def __init__(self, config: ConformerConfig) -> None:
        super().__init__()
        self.first = _FeedForward(config)
        self.attention = Attention(config)
        self.convolution = _Convolution(config)
        self.second = _FeedForward(config)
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
        self.subsampling = Subsampling(bands, config)
        self.input_dropout = Dropout(config.input_dropout)
        self.layers = nn.ModuleList(_Layer(config) for _ in range(config.layers))
        self.output = Pointwise(config.width, self.width) if self.width != config.width else nn.Identity()

    def _drop_probability(self, layer: int) -> float:
        config = self.config
        if not self.training or layer < config.layer_drop_from:
            return 0.0
        risen = (layer + 1 - config.layer_drop_from) / (config.layers - config.layer_drop_from)
        return config.layer_drop * (risen if config.layer_drop_rises else 1.0)

    def _encode(self, features: Tensor, first: Tensor, read: Tensor, context: Context, timeline: Timeline) -> Tensor:
        """The features begin at each clip's frame `first`, and nothing from its frame `read` on is used."""
        x = self.subsampling(features, first, read, timeline)
        x = self.input_dropout(x * self.config.width**0.5 if self.config.scale_input else x)
        for number, layer in enumerate(self.layers):
            probability = self._drop_probability(number)
            if not probability:
                x = layer(x, context, timeline)
            elif torch.rand((), generator=BATCH_DRAWS) >= probability:
                x = x + (layer(x, context, timeline) - x) / (1 - probability)
        encoded: Tensor = self.output(x)
        return encoded

    def forward(self, features: Tensor, lengths: Tensor, extents: Tensor, context: int | None = None) -> Tensor:
        """Without a `context`, training draws one at random, and otherwise the first is used."""
        config = self.config
        if context is None and self.training and len(config.contexts) > 1:
            shares = torch.tensor(config.context_shares or [1.0] * len(config.contexts))
            context = int(shares.multinomial(1, generator=BATCH_DRAWS))
        if self.input_norm is not None and self.training:  # its statistics must not be those of the padding
            real = frame_mask(lengths, features.shape[1]).bool()
            features = features.masked_scatter(real, self.input_norm(features[real[:, :, 0]]))
        elif self.input_norm is not None:
            features = self.input_norm(features)
        read = lengths if config.mask_padding else extents
        timeline = Timeline(config.output_lengths(lengths))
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
        first = start * config.stride - config.lead_features
        read = lengths if config.mask_padding else extents
        encoded = self._encode(features, first, read, config.context(context), timeline)
        return EncoderStep(encoded, timeline.kept, timeline.growing)
