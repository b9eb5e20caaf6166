"""A voice's text encoders, for one text, which needs no mask."""

from __future__ import annotations

import numpy as np

from sayhear.models.glow_tts.encoder import (
    EncoderConfig,
    GatedConfig,
    ResidualConfig,
    SeparableConfig,
    TransformerConfig,
)
from sayhear.nn.onnx.graph import Value
from sayhear.nn.onnx.layers import HIDDEN, Part, conv, glu, join_heads, relu, silu, split_heads

_EPS = 1e-4


def same_length(part: Part, x: Value, dilation: int = 1, groups: int = 1) -> Value:
    weight, gain = part["weight"], part.get("gain")
    if gain is not None:
        weight = weight * (gain[:, None, None] / np.sqrt(np.square(weight).sum((1, 2), keepdims=True)))
    reach = dilation * (weight.shape[2] - 1)
    return conv(x, weight, part["bias"], (reach // 2, reach - reach // 2), 1, dilation, groups, part.int8)


def _normed_conv(part: Part, name: str, x: Value, groups: int = 1) -> Value:
    return (part / f"{name}_norm").batch_norm(same_length(part / name, x, groups=groups))


def _transformer(part: Part, config: TransformerConfig, x: Value) -> Value:
    tokens, heads, window = x.graph.arange(x.size(1)), config.heads, config.window or 0
    distances = tokens - tokens[:, None]
    # For each query, which distance each key has, or a spare place; and which key lies at each distance, if any.
    places = (distances + window).where(distances.op("Abs") <= window, 2 * window + 1).expand(1, heads, 1, 1)
    neighbours = tokens[:, None] + np.arange(-window, window + 1)
    neighbours = neighbours.where((neighbours >= 0) & (neighbours < x.size(1)), x.size(1)).expand(1, heads, 1, 1)
    for layer in (part / "layers" / index for index in range(config.layers)):
        own = layer / "attention"
        query, key, value = (same_length(own / name, x) for name in ("query", "key", "value"))
        query = split_heads(query, heads) * (config.width // heads) ** -0.5
        scores = query @ split_heads(key, heads, keys=True)
        if config.window is not None:
            scores = scores + (query @ own["distance_keys"].T).pad(None, None, None, (0, 1)).op(
                "GatherElements", places, axis=3
            )
        if config.reach is not None:
            scores = scores + (distances.op("Abs") > config.reach).to() * HIDDEN
        mixed = (weights := scores.op("Softmax")) @ split_heads(value, heads)
        if config.window is not None:
            mixed = (
                mixed
                + weights.pad(None, None, None, (0, 1)).op("GatherElements", neighbours, axis=3)
                @ own["distance_values"]
            )
        x = (layer / "attention_norm").layer_norm(x + same_length(own / "out", join_heads(mixed)), config.norm_eps)
        inner = same_length(layer / "reduce", relu(same_length(layer / "expand", x)))
        x = (layer / "final_norm").layer_norm(x + inner, config.norm_eps)
    return x


def _residual(part: Part, config: ResidualConfig, x: Value) -> Value:
    tokens = x.graph.arange(x.size(1))[:, None]
    for index, dilation in enumerate(config.dilations):
        inner, reach = x, dilation * (config.kernel - 1)
        covered = ((tokens >= reach // 2) & (tokens < x.size(1) - (reach - reach // 2))).to()
        for own in (part / "blocks" / index / number for number in range(config.convs)):
            inner = (own / "norm").batch_norm(relu(same_length(own / "conv", inner, dilation) * covered))
        x = x + inner
    return _normed_conv(part, "out", x)


def encode_text(part: Part, config: EncoderConfig, ids: Value) -> Value:
    """(tokens,) to (1, tokens, width)."""
    x: Value = ids.graph.constant(part["embedding.weight"]).take(ids[None], 0) * config.width**0.5
    if (prenet := part / "prenet").exists:
        inner, index = x, 0
        while (own := prenet / "convs" / index).exists:
            inner, index = relu((prenet / "norms" / index).layer_norm(same_length(own, inner), _EPS)), index + 1
        x = x + same_length(prenet / "out", inner)
    match config:
        case TransformerConfig():
            return _transformer(part / "body", config, x)
        case ResidualConfig():
            return _residual(part / "body", config, x)
        case GatedConfig():
            for layer in (part / "body" / "layers" / index for index in range(config.layers)):
                x = x + glu((layer / "norm").layer_norm(same_length(layer / "conv", x), _EPS))
        case SeparableConfig():
            for layer in (part / "body" / "layers" / index for index in range(config.layers)):
                inner = silu(_normed_conv(layer, "depthwise", glu(_normed_conv(layer, "expand", x)), config.width))
                x = x + _normed_conv(layer, "out", inner)
    return x
