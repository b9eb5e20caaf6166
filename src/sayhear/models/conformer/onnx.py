"""The Conformer's ONNX graph, over whole clips or over one step of some streams."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING

import torch

from sayhear.models.encoders import CacheSource
from sayhear.nn.onnx.graph import Size, Value, concat
from sayhear.nn.onnx.layers import HIDDEN, Part, conv, glu, image_conv, inside, join_heads, relu, silu, split_heads

if TYPE_CHECKING:
    from sayhear.models.conformer import ConformerConfig
    from sayhear.models.conformer.layers import Context

_MAX_FIXED_DISTANCES = 256  # up to so many are projected once, when the graph loads


class EncoderGraph:
    """Writes one pass. With `caches` it is a step after `start` frames, which leaves the next caches in `kept`."""

    def __init__(
        self, part: Part, config: ConformerConfig, context: Context, start: Value, caches: CacheSource | None = None
    ) -> None:
        self._part, self._config, self._context = part, config, context
        self._graph = start.graph
        self._start = start
        self._caches = caches
        self._delay = 0  # how far the current layer's input lags behind `start`
        self._known: dict[Hashable, Value] = {}  # what the layers share
        self.kept: list[Value] = []

    def _once(self, key: Hashable, make: Callable[[], Value]) -> Value:
        if key not in self._known:
            self._known[key] = make()
        return self._known[key]

    def _real(self, count: Value, earlier: Size = 0) -> Value:
        return inside((self._start - earlier - self._delay)[:, None] + self._graph.arange(count), self._lengths)

    def _joined(self, x: Value, earlier: int | None, *shape: int) -> Value:
        assert self._caches is not None
        if earlier == 0:
            return x
        whole = concat([self._caches(earlier, shape), x], 1)
        self.kept.append(whole if earlier is None else whole[:, -earlier:])
        return whole

    def _delayed(self, x: Value, frames: int) -> Value:
        self._delay += frames
        return self._joined(x, frames, self._config.width)[:, :-frames] if frames else x

    def _subsampled(self, features: Value, bands: int, read: Value) -> Value:
        part, config = self._part / "subsampling", self._config
        before = 2 if config.causal_subsampling else 1
        pads = (0, before, 0, 1) if self._caches else (before, before, 1, 1)
        x = features[:, :, :, None]
        channels = 1
        first = self._start * config.stride - (config.lead_features if self._caches else 0)
        for stage in range(config.subsampling_stages):
            x = x * inside(first[:, None] + self._graph.arange(x.size(1)), read).to()[:, :, None, None]
            x = self._joined(x, 1, bands, channels) if self._caches else x
            weight, bias = part[f"convs.{stage}.weight"], part[f"convs.{stage}.bias"]
            x = image_conv(x, weight, bias, pads, (2, 2), group=channels // weight.shape[1])
            if stage and config.subsampling == "dw_striding":
                x = (part / "mixers" / (stage - 1)).linear(x)
            x = relu(x)
            first, read = (first + 1) // 2, config.halved(read)
            bands, channels = config.halved(bands), len(weight)
        scale = config.width**0.5 if config.scale_input else 1
        return (part / "project").linear(x.transpose(0, 1, 3, 2).reshape(0, 0, -1), scale)

    def _distances(self, queries: Value, keys: Value) -> tuple[Value, Size]:
        """The sinusoids of all distances that a query can see, from the farthest key before it, and that distance."""
        left, right, width = self._context.left, self._context.right, self._config.width
        farthest: Size
        if left is not None and right is not None and left + 2 * right < _MAX_FIXED_DISTANCES:
            farthest = left + self._context.chunk - 1
            distances = farthest - self._graph.arange(farthest + right + 1)
        else:
            farthest = queries - 1 - keys[:1]
            distances = farthest - self._graph.arange(queries + keys.size(0) - 1)
        angles = distances.to()[:, None, None] * (10_000 ** (torch.arange(0.0, width, 2) / -width)).numpy()[:, None]
        return concat([angles.op("Sin"), angles.op("Cos")], 2).reshape(1, -1, width), farthest

    def _positions_and_mask(self, x: Value, count: Value, wait: int) -> tuple[Value, Value, Value]:
        """The distances' sinusoids, the index into them for each query and key, and the scores that hide keys."""
        context, frames = self._context, x.size(1)
        if ("places", wait) not in self._known:
            query = self._graph.arange(frames)[:, None]
            key = self._graph.arange(count) - (count - frames - wait)
            sinusoids, farthest = self._distances(frames, key)
            places = (farthest - (query - key)).at_least(0).at_most(sinusoids.size(1) - 1)
            ahead = key - (query - query % context.chunk)
            limits = (
                -(2**40) if context.left is None else -context.left,
                2**40 if context.right is None else context.right,
            )
            self._known["visible", wait] = (ahead >= limits[0]) & (ahead <= limits[1])
            self._known["places", wait] = places.expand(x.size(0), self._config.heads, 1, 1)
            self._known["sinusoids", wait] = sinusoids

        def hidden() -> Value:
            real = self._real(count, count - frames - wait)[:, None, None]
            return (self._known["visible", wait] & real).op("Not").to() * HIDDEN

        scores = self._once(("hidden", wait, self._delay), hidden)
        return self._known["sinusoids", wait], self._known["places", wait], scores

    def _attention(self, part: Part, x: Value) -> Value:
        context, width, heads = self._context, self._config.width, self._config.heads
        scale = (width // heads) ** -0.5
        wait = 0
        normed = (part / "norm").layer_norm(x)
        key, value = (part / "key").linear(normed), (part / "value").linear(normed)
        if self._caches:
            wait = -self._delay % context.chunk if context.chunked else context.right or 0
            earlier = None if context.left is None else context.left + wait
            key, value = self._joined(concat([key, value], 2), earlier, 2 * width).split(2)
            x = self._delayed(x, wait)
            normed = (part / "norm").layer_norm(x) if wait else normed
        query = (part / "query").linear(normed, scale)
        sinusoids, places, hidden = self._positions_and_mask(x, key.size(1), wait)
        distances = split_heads((part.in_float / "position").linear(sinusoids), heads, keys=True)
        by_distance = split_heads(query + part["position_bias"] * scale, heads) @ distances
        scores = split_heads(query + part["content_bias"] * scale, heads) @ split_heads(key, heads, keys=True)
        weights = (scores + by_distance.op("GatherElements", places, axis=3) + hidden).op("Softmax")
        return x + (part / "attended").linear(join_heads(weights @ split_heads(value, heads)))

    def _convolution(self, part: Part, x: Value) -> Value:
        config = self._config
        mask = self._once(("mask", self._delay), lambda: self._real(x.size(1)).to()[:, :, None])
        gated = glu((part / "expand").linear((part / "norm").layer_norm(x))) * mask
        padding = (config.kernel - 1 - config.conv_right, config.conv_right)
        if self._caches:
            gated = self._joined(gated, config.kernel - 1, config.width)
            padding = (0, 0)
            x = self._delayed(x, config.conv_right)
        weight, bias = part["depthwise.weight"], part.get("depthwise.bias")
        if config.conv_norm == "batch":
            scale, shift = (part / "inner_norm").norm_terms()
            weight = weight * scale[:, None, None]
            bias = shift if bias is None else bias * scale + shift
        mixed = conv(gated, weight, bias, padding, groups=config.width)
        mixed = (part / "inner_norm").layer_norm(mixed) if config.conv_norm == "layer" else mixed
        return x + (part / "contract").linear(silu(mixed))

    @staticmethod
    def _feed_forward(part: Part, x: Value) -> Value:
        return x + (part / "contract").linear(silu((part / "expand").linear((part / "norm").layer_norm(x))), 0.5)

    def __call__(self, features: Value, bands: int, lengths: Value, extents: Value) -> Value:
        part, config = self._part, self._config
        self._lengths: Value = config.output_lengths(lengths)
        features = (part / "input_norm").batch_norm(features) if config.input_norm else features
        x = self._subsampled(features, bands, lengths if config.mask_padding else extents)
        for layer in (part / "layers" / index for index in range(config.layers)):
            x = self._attention(layer / "attention", self._feed_forward(layer / "first", x))
            x = self._feed_forward(layer / "second", self._convolution(layer / "convolution", x))
            x = (layer / "norm").layer_norm(x)
        return (part / "output").linear(x) if (part / "output").exists else x
