"""Knowing a clip by its sound, whatever its name, format, level or sample rate.

A fingerprint is 256 bits, after Haitsma and Kalker (2002): the clip is cut into 17 spans of time and 17 bands, and each
bit says whether the step in energy from one band to the next grows from one span to the next. Speech cannot be
recovered from it.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import numpy.typing as npt

from sayhear.audio import AudioError, Samples
from sayhear.data.corpus import Clip, Span

Bits = npt.NDArray[np.uint8]
Mask = npt.NDArray[np.bool_]

FINGERPRINT_BYTES = 32
LENGTH_TOLERANCE_SECONDS = 0.12
"""How much a copy's length may differ: lossy encoders pad, and listings round."""

_SAMPLE_RATE, _WINDOW_SAMPLES, _HOP_SAMPLES = 8000, 256, 128
_SPANS = _BANDS = 17
_BAND_EDGES = np.rint(np.geomspace(300, 3400, _BANDS + 1) * _WINDOW_SAMPLES / _SAMPLE_RATE).astype(int)
_WINDOW = np.hanning(_WINDOW_SAMPLES).astype(np.float32)
_EXCERPT_SECONDS = 8.0  # from the middle of a longer clip
_SILENCE = 1e-8  # of the highest energy
_MAX_DISTANCE = 0.25  # the share of set bits that differ; unrelated clips are near 0.67
_BITS_SET = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1).sum(axis=1).astype(np.uint8)


def _bits_of(samples: Samples) -> Bits:
    samples = np.pad(samples, (0, max(_WINDOW_SAMPLES - len(samples), 0)))
    frames = np.lib.stride_tricks.sliding_window_view(samples, _WINDOW_SAMPLES)[::_HOP_SAMPLES]
    power = np.abs(np.fft.rfft(frames * _WINDOW)[:, : _BAND_EDGES[-1]]).astype(np.float64) ** 2
    bands = np.add.reduceat(power, _BAND_EDGES[:-1], axis=1)
    # The spans are triangular and overlap, so that a small shift in time changes them little.
    position = np.linspace(-1, _SPANS, len(bands))
    energy = np.maximum(1 - np.abs(position - np.arange(_SPANS)[:, None]), 0) @ bands
    level = np.log(np.maximum(energy, energy.max() * _SILENCE + 1e-30))
    return np.packbits(np.diff(np.diff(level, axis=0), axis=1) > 0)


def fingerprint(clip: Clip) -> Bits:
    """No bit is set for a clip that is silent or cannot be read, and that matches nothing."""
    if clip.seconds > _EXCERPT_SECONDS:
        start = clip.offset + (clip.seconds - _EXCERPT_SECONDS) / 2
        clip = dataclasses.replace(clip, span=Span.SEGMENT, offset=start, seconds=_EXCERPT_SECONDS)
    try:
        return _bits_of(clip.load(_SAMPLE_RATE))
    except AudioError:  # whatever trains on the clip or scores it reports that
        return np.zeros(FINGERPRINT_BYTES, np.uint8)


@dataclass(frozen=True, eq=False)
class Fingerprints:
    """The length and the fingerprint of each of some clips."""

    seconds: npt.NDArray[np.float32] = field(default_factory=lambda: np.zeros(0, np.float32))
    bits: Bits = field(default_factory=lambda: np.zeros((0, FINGERPRINT_BYTES), np.uint8))

    def __len__(self) -> int:
        return len(self.seconds)

    def __add__(self, other: Fingerprints) -> Fingerprints:
        return Fingerprints(np.concatenate([self.seconds, other.seconds]), np.concatenate([self.bits, other.bits]))

    def select(self, rows: Mask | slice) -> Fingerprints:
        return Fingerprints(self.seconds[rows], self.bits[rows])

    def found_in(self, known: Fingerprints) -> Mask:
        """Which of these clips are the same audio as one of `known`."""
        found = np.zeros(len(self), bool)
        for row, (seconds, bits) in enumerate(zip(self.seconds, self.bits, strict=True)):
            others = known.bits[np.abs(known.seconds - seconds) <= LENGTH_TOLERANCE_SECONDS]
            differing, either = _BITS_SET[others ^ bits].sum(axis=1), _BITS_SET[others | bits].sum(axis=1)
            found[row] = np.any(differing < _MAX_DISTANCE * either)
        return found


class Fingerprinter:
    """Fingerprints clips, and decodes each stretch of audio once, however many links lead to it."""

    def __init__(self) -> None:
        self._known: dict[int, bytes] = {}

    def _bytes_of(self, clip: Clip) -> bytes:
        file: object = clip.source.path
        with suppress(OSError, ValueError):
            status = Path(clip.source.path).stat()
            file = (status.st_dev, status.st_ino or file)
        key = hash((file, clip.source.start_byte, clip.offset, clip.seconds, clip.channel))
        if key not in self._known:
            self._known[key] = fingerprint(clip).tobytes()
        return self._known[key]

    def __call__(self, clips: Iterable[Clip]) -> Fingerprints:
        seconds, bits = [], bytearray()
        for clip in clips:
            seconds.append(clip.seconds)
            bits += self._bytes_of(clip)
        return Fingerprints(np.array(seconds, np.float32), np.frombuffer(bits, np.uint8).reshape(-1, FINGERPRINT_BYTES))
