"""Self-attention with relative positions (Dai et al., 2019), over a context that may be limited."""

from __future__ import annotations

import functools

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sayhear.models.conformer.config import ConformerConfig, Context
from sayhear.models.conformer.timeline import Step, Timeline
from sayhear.nn.conv import Pointwise
from sayhear.nn.dropout import Dropout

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
