"""Where a pass through the layers lies in time, and what it has of the frames before it.

A whole clip has nothing before it, and all that follows. One step of a stream has what the step before left, and
nothing of what follows, so a layer that looks ahead answers for older frames than it is given. Frames before a stream's
start and after its end are computed like any others, and masked wherever a layer looks across time. All steps thus have
one shape, whatever their streams' ages, and can be batched.

Strided convolutions over the features as an image, each of which halves its frames and its bands.

Self-attention with relative positions (Dai et al., 2019), over a context that may be limited.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sayhear.nn.conv import Pointwise, image_conv
from sayhear.nn.layers import Dropout, masked_relu_

if TYPE_CHECKING:
    from sayhear.models.conformer import ConformerConfig


@dataclass(frozen=True)
class Context:
    """What a frame attends to: so many frames on each side, or in chunks its own chunk and `left` frames before it."""

    left: int | None
    right: int | None
    chunked: bool

    @property
    def chunk(self) -> int:
        return self.right + 1 if self.chunked and self.right is not None else 1


class Timeline:
    """For whole clips."""

    def __init__(self, lengths: Tensor, start: Tensor | None = None) -> None:
        """Both are (batch,), in encoder frames. `start` is the first frame that this pass is given."""
        self._lengths, self._start = lengths, torch.zeros_like(lengths) if start is None else start
        self.delay = 0  # how far the frames that reach the present layer lag those
        self._known: dict[Hashable, Tensor] = {}
        self.constants = self._known  # what does not depend on the frames

    def real(self, count: int, earlier: int = 0) -> Tensor:
        """(batch, count): which are part of their clip, of the frames from so many before the present layer's first."""
        if (key := ("real", count, earlier + self.delay)) not in self._known:
            self._known[key] = inside(self._start - key[2], count, self._lengths)
        return self._known[key]

    def constant(self, key: Hashable, make: Callable[[], Tensor]) -> Tensor:
        if (found := self.constants.get(key)) is None:
            found = self.constants[key] = make()
        return found


class Step(Timeline):
    """For one step of some streams. `kept` becomes the next step's `caches`; the first step has none."""

    def __init__(
        self, lengths: Tensor, start: Tensor, caches: Sequence[Tensor], constants: dict[Hashable, Tensor]
    ) -> None:
        super().__init__(lengths, start)
        self._caches, self.constants = caches, constants
        self.kept: list[Tensor] = []
        self.growing: list[bool] = []  # which of them hold all frames so far

    def joined(self, x: Tensor, earlier: int | None) -> Tensor:
        """`x` after so many earlier frames, or after all of them."""
        before = self._caches[len(self.kept)] if self._caches else x.new_zeros(len(x), earlier or 0, *x.shape[2:])
        whole = torch.cat([before, x], 1)
        self.kept.append(whole if earlier is None else whole[:, x.shape[1] :])
        self.growing.append(earlier is None)
        return whole

    def delayed(self, x: Tensor, frames: int) -> Tensor:
        """The frames for which a layer answers that looks so far ahead."""
        self.delay += frames
        return self.joined(x, frames)[:, : x.shape[1]] if frames else x


def inside(first: Tensor, count: int, lengths: Tensor) -> Tensor:
    frames = first[:, None] + torch.arange(count, device=first.device)
    return (frames >= 0) & (frames < lengths[:, None])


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


_QUERIES_AT_ONCE = 512  # so that the scores of a long clip fit in memory
_HIDDEN = -1e4  # it also fits fp16


def _sinusoids(farthest: int, count: int, width: int, like: Tensor) -> Tensor:
    """(count, width) for the distances from `farthest` downwards."""
    distances = torch.arange(farthest, farthest - count, -1, device=like.device, dtype=like.dtype)
    angles = distances[:, None] * 10_000 ** (torch.arange(0, width, 2, device=like.device, dtype=like.dtype) / -width)
    return torch.stack([angles.sin(), angles.cos()], 2).flatten(1)


def _visible(queries: int, keys: int, lead: int, context: Context, device: torch.device) -> Tensor:
    """(queries, keys), where `lead` keys come before the first query, which begins a chunk."""
    query, key = torch.arange(queries, device=device)[:, None], torch.arange(-lead, keys - lead, device=device)
    since = query - query % context.chunk
    visible = torch.ones(queries, keys, dtype=torch.bool, device=device)
    if context.left is not None:
        visible &= key >= since - context.left
    return visible if context.right is None else visible & (key <= since + context.right)


def _fuses(query: Tensor) -> bool:
    """A CPU's fused attention gives no gradient for the scores of the distances, and takes no dropout."""
    return query.device.type != "cpu"


class Attention(nn.Module):
    def __init__(self, config: ConformerConfig) -> None:
        super().__init__()
        width, self._heads = config.width, config.heads
        self.norm = nn.LayerNorm(width)
        self.query, self.key, self.value, self.attended = (Pointwise(width, width, config.bias) for _ in range(4))
        self.position = nn.Linear(width, width, bias=False)
        self.content_bias, self.position_bias = nn.Parameter(torch.zeros(width)), nn.Parameter(torch.zeros(width))
        self.position_dropout, self.attention_dropout = (
            Dropout(config.position_dropout),
            Dropout(config.attention_dropout),
        )
        self.dropout = Dropout(config.dropout)

    def _split(self, x: Tensor) -> Tensor:
        """(..., frames, width) to (..., heads, frames, width of a head)."""
        return torch.unflatten(x, -1, (self._heads, -1)).transpose(-2, -3)

    def _distances(self, farthest: int, count: int, timeline: Timeline) -> Tensor:
        make = functools.partial(_sinusoids, farthest, count, self.position.in_features, self.position.weight)
        return self._split(
            self.position(self.position_dropout(timeline.constant(("sinusoids", farthest, count), make)))
        ).mT

    def _attend(
        self, query: Tensor, key: Tensor, value: Tensor, lead: int, hidden: Tensor, timeline: Timeline
    ) -> Tensor:
        queries, keys, scale = query.shape[1], key.shape[1], (query.shape[2] // self._heads) ** -0.5
        make = functools.partial(self._distances, lead + queries - 1, queries + keys - 1, timeline)
        distances = timeline.constant((self, queries, keys, lead), make)
        by_distance = (self._split((query + self.position_bias) * scale) @ distances).contiguous()
        # Each query's row of distances begins one place earlier than that of the query before.
        skewed = (*by_distance.stride()[:2], queries + keys - 2, 1)
        scores = by_distance.as_strided(
            (*by_distance.shape[:3], keys), skewed, by_distance.storage_offset() + queries - 1
        )
        query, key, value = self._split(query + self.content_bias), self._split(key), self._split(value)
        if _fuses(query) and not self.attention_dropout.per_frame:
            rate = self.attention_dropout.rate * self.training
            mixed = F.scaled_dot_product_attention(query, key, value, scores + hidden.to(scores.dtype), rate)
        else:
            scores = ((query * scale) @ key.mT).add_(scores).add_(hidden)
            mixed = self.attention_dropout(scores.softmax(3)) @ value
        return mixed.transpose(1, 2).flatten(2)

    def forward(self, x: Tensor, context: Context, timeline: Timeline) -> Tensor:
        """`x` with what it attends to added."""
        normed = self.norm(x)
        key, value, frames, earlier = self.key(normed), self.value(normed), x.shape[1], 0
        if isinstance(timeline, Step):
            # A convolution that looks ahead has moved the frames, and chunks must stay whole.
            wait = -timeline.delay % context.chunk if context.chunked else context.right or 0
            both = timeline.joined(torch.cat([key, value], 2), None if context.left is None else context.left + wait)
            (key, value), earlier = both.chunk(2, 2), both.shape[1] - frames - wait
            x = timeline.delayed(x, wait)
            normed = self.norm(x) if wait else normed
        query, real, parts = self.query(normed), timeline.real(key.shape[1], earlier), []
        size = max(_QUERIES_AT_ONCE // context.chunk, 1) * context.chunk
        for first in range(0, frames, size):
            queries = min(size, frames - first)
            start = 0 if context.left is None else max(earlier + first - context.left, 0)
            end = (
                key.shape[1] if context.right is None else min(earlier + first + queries + context.right, key.shape[1])
            )
            shape = (queries, end - start, lead := earlier + first - start)
            visible = timeline.constant(("visible", *shape), functools.partial(_visible, *shape, context, x.device))
            hidden = _HIDDEN * ~(visible & real[:, None, None, start:end])
            own = query[:, first : first + queries], key[:, start:end], value[:, start:end]
            parts.append(self._attend(*own, lead, hidden, timeline))
        return x + self.dropout(self.attended(parts[0] if len(parts) == 1 else torch.cat(parts, 1)))
