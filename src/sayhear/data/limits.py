"""The limits and tolerances that decide whether a clip is usable, and the faults that they give."""

from __future__ import annotations

from sayhear.base.text_files import is_decoded
from sayhear.data.corpus import Span

MAX_CLIP_SECONDS = 24 * 3600
MAX_CHARACTERS_PER_SECOND = 50
"""Twice the rate of very fast speech."""
SPARE_CHARACTERS = 40
MAX_OVERSHOOT_SECONDS = 0.5
"""How far a segment may run past the end of its recording. Kaldi allows the same."""


class Fault(Exception):
    """What is wrong with one row. The caller knows the file and the line."""

    def __init__(self, kind: str, message: str) -> None:
        super().__init__(message)
        self.kind = kind


def text_fits(text: str | None, seconds: float) -> bool:
    return text is None or len(text) <= MAX_CHARACTERS_PER_SECOND * seconds + SPARE_CHARACTERS


def check_length(text: str | None, seconds: float) -> None:
    if seconds > MAX_CLIP_SECONDS:
        hours, limit = seconds / 3600, MAX_CLIP_SECONDS // 3600
        raise Fault("out-of-range", f"the clip lasts {hours:.4g} hours and the limit is {limit}; cut it up")
    if not text_fits(text, seconds):
        raise Fault(
            "text-too-long",
            f"{len(text or '')} characters cannot be spoken in {seconds:.2f} s; "
            "check that this transcript belongs to this audio",
        )


def seconds_inside(span: Span, offset: float, seconds: float | None, recording_seconds: float) -> float:
    """The real length of a clip whose recording is known to last `recording_seconds`."""
    rest = recording_seconds - offset
    if rest <= 0:
        raise Fault(
            "out-of-range",
            f"the segment starts at {offset:g} s but the recording lasts {recording_seconds:.2f} s; "
            "correct the start (in seconds)",
        )
    if span is Span.WHOLE or seconds is None:
        return rest
    if span is Span.SEGMENT and seconds > rest + MAX_OVERSHOOT_SECONDS:
        raise Fault(
            "out-of-range",
            f"the segment ends at {offset + seconds:g} s but the recording lasts {recording_seconds:.2f} s; "
            "correct the end or the duration (in seconds)",
        )
    return min(seconds, rest)


def wrong_duration(span: Span, listed: float, measured: float) -> str | None:
    """The message for a listed duration that rounding and an encoder's padding do not explain."""
    if span is Span.SEGMENT or (listed > 0 and abs(listed - measured) <= 0.15 + 0.01 * measured):
        return None
    cause = " (milliseconds?)" if 900 < listed / measured < 1100 else ""
    if listed < measured and listed > 0:
        cause = " (add an offset to use only a part)"
    return (
        f"the listed duration is {listed:g} s{cause} but the audio lasts {measured:.3f} s; "
        "the measured length is used, so correct the listing or restore the file"
    )


def check_decoded(text: str) -> None:
    if not is_decoded(text):
        raise Fault(
            "bad-line",
            "this line is not valid UTF-8, or is not in the encoding of the others; correct it, or give --encoding",
        )
