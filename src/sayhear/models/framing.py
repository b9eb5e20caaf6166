"""How a CTC model's frames lie in its audio, from its config alone, as an exported model has nothing else.

A count is a number, or a value in a graph that is being written.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from sayhear.models.conformer import ConformerConfig
from sayhear.models.ctc import CtcConfig
from sayhear.models.gated_conv.encoder import GatedConvConfig
from sayhear.models.jasper.encoder import JasperConfig
from sayhear.models.wav2vec2 import WaveformConfig
from sayhear.nn.mel import MelConfig

Count = Any


def _at_least(count: Count, least: int) -> Count:
    return max(count, least) if isinstance(count, int) else count.at_least(least)


def edge_samples(config: MelConfig) -> int:
    return (config.fft_samples - (0 if config.centered else config.hop_samples)) // 2


def lead_in_samples(config: MelConfig) -> int:
    """Those before its own time that a frame may need, with what pre-emphasis and reflection add."""
    return edge_samples(config) + 4


def _whole_hops(samples: Count, config: MelConfig) -> Count:
    return (samples + (2 * edge_samples(config) - config.fft_samples)) // config.hop_samples


def feature_lengths(samples: Count, config: MelConfig | WaveformConfig) -> Count:
    if isinstance(config, WaveformConfig):
        return _at_least(samples - config.reach_samples, 0) // config.hop_samples + 1
    return _at_least(_whole_hops(samples, config) + int(config.keep_last_frame), 1)


def feature_extents(samples: Count, config: MelConfig | WaveformConfig) -> Count:
    """With the padding that a clip has when it is alone."""
    if isinstance(config, WaveformConfig):
        return feature_lengths(samples, config)
    multiple = max(config.pad_to, 1)
    return (_at_least(_whole_hops(samples, config) + 1, 1) + (multiple - 1)) // multiple * multiple


def halved(frames: Count, config: ConformerConfig) -> Count:
    return (frames + (1 + config.causal_subsampling)) // 2


def encoded_lengths(frames: Count, config: CtcConfig) -> Count:
    match encoder := config.encoder:
        case ConformerConfig():
            for _ in range(encoder.stride.bit_length() - 1):
                frames = halved(frames, encoder)
        case GatedConvConfig():
            frames = (frames + (encoder.stride - 1)) // encoder.stride
        case JasperConfig():
            for stride in (stride for block in encoder.blocks for stride in block.strides if stride > 1):
                frames = (frames + (stride - 1)) // stride
    return frames


def output_lengths(samples: Count, config: CtcConfig) -> Count:
    return encoded_lengths(feature_lengths(samples, config.features), config)


def why_not_exact(config: CtcConfig, context: int) -> str | None:
    """What keeps the model from streaming through caches with this context."""
    if not isinstance(config.encoder, ConformerConfig) or not isinstance(config.features, MelConfig):
        return "its encoder keeps no caches"
    reasons = {
        "it attends to the whole clip": config.encoder.context(context).right is None,
        "its features are normalised over the whole clip": config.features.normalize != "none",
    }
    return " and ".join(reason for reason, holds in reasons.items() if holds) or None


def lead_frames(config: ConformerConfig) -> int:
    """A stream's steps begin so many feature frames early."""
    return (config.stride - 1) * config.causal_subsampling


def final_samples(config: MelConfig) -> int:
    """A frame is final once its window has come, whose last samples some settings erase at a clip's end."""
    edge, hop = edge_samples(config), config.hop_samples
    return max(config.fft_samples - edge + 1, hop) + (0 if config.centered else edge + hop)


@dataclass(frozen=True)
class StepLayout:
    """What the caller of an exported step has to know."""

    chunk_frames: int  # a step takes a multiple of these,
    frame_samples: int  # each of so many samples,
    overlap_samples: int  # and so many samples more,
    before_samples: int  # of which these lie before its first frame
    delay_frames: int  # a stream's first outputs, which belong to no audio


def step_layout(config: CtcConfig, context: int) -> StepLayout:
    encoder, mel = config.encoder, config.features
    assert isinstance(encoder, ConformerConfig) and isinstance(mel, MelConfig)
    return StepLayout(
        chunk_frames=encoder.context(context).chunk,
        frame_samples=encoder.stride * mel.hop_samples,
        overlap_samples=lead_in_samples(mel) + final_samples(mel) - mel.hop_samples,
        before_samples=lead_in_samples(mel) + lead_frames(encoder) * mel.hop_samples,
        delay_frames=encoder.delay(encoder.context(context)) or 0,
    )
