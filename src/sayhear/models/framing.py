"""How a CTC model's frames lie in its audio, from its config alone, as an exported model has nothing else.

A count is a number, or a value in a graph that is being written.
"""

from __future__ import annotations

from dataclasses import dataclass

from sayhear.models.ctc import CtcConfig
from sayhear.models.encoders import StreamTiming
from sayhear.nn.layers import Count
from sayhear.nn.mel import MelConfig


def output_lengths(samples: Count, config: CtcConfig) -> Count:
    return config.encoder.output_lengths(config.features.lengths(samples))


def why_not_exact(config: CtcConfig, context: int) -> str | None:
    """What keeps the model from streaming through caches with this context, or None if it can."""
    timings = config.encoder.stream_timings
    if not timings or not isinstance(config.features, MelConfig):
        return "its encoder keeps no caches"
    reasons = []
    if timings[context] is None:
        reasons.append("it attends to the whole clip")
    if config.features.normalize != "none":
        reasons.append("its features are normalised over the whole clip")
    return " and ".join(reasons) or None


def stream_timing(config: CtcConfig, context: int) -> StreamTiming:
    """The encoder's timing with a context in which the model streams exactly."""
    timing = config.encoder.stream_timings[context]
    assert timing is not None
    return timing


@dataclass(frozen=True)
class StepLayout:
    """What the caller of an exported step has to know."""

    chunk_frames: int  # a step takes a multiple of these,
    frame_samples: int  # each of so many samples,
    overlap_samples: int  # and so many samples more,
    before_samples: int  # of which these lie before its first frame
    delay_frames: int  # a stream's first outputs, which belong to no audio


def step_layout(config: CtcConfig, context: int) -> StepLayout:
    timing, mel = stream_timing(config, context), config.features
    assert isinstance(mel, MelConfig)
    return StepLayout(
        chunk_frames=timing.chunk,
        frame_samples=config.encoder.subsampling_factor * mel.hop_samples,
        overlap_samples=mel.lead_in_samples + mel.final_samples - mel.hop_samples,
        before_samples=mel.lead_in_samples + timing.lead_features * mel.hop_samples,
        delay_frames=timing.delay,
    )
