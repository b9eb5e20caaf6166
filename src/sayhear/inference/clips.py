"""The forms in which a Python caller may give audio."""

from __future__ import annotations

import numbers
import os
from collections.abc import Generator
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt
import torch

from sayhear.audio import Samples, read_audio
from sayhear.audio.blocks import BLOCK_SAMPLES, read_blocks, resampled_blocks
from sayhear.errors import SayhearError

Array = npt.NDArray[Any] | torch.Tensor
Audio = str | os.PathLike[str] | Array | tuple[Array, int]

_MOST_CHANNELS = 32
_NO_AUDIO = "audio: the samples are empty or not finite; give real audio"


def samples_of(audio: Audio, sample_rate: int | None, wanted_rate: int) -> Samples:
    """Mono samples at `wanted_rate`, which an array is also taken to have if its own is not given."""
    if isinstance(audio, str | os.PathLike):
        return read_audio(Path(audio), wanted_rate)[0]
    return np.concatenate(list(blocks_of(audio, sample_rate, wanted_rate)))


def blocks_of(audio: Audio, sample_rate: int | None, wanted_rate: int) -> Generator[Samples]:
    """The same samples in blocks. A file is not read whole, and an array is not converted whole."""
    if isinstance(audio, str | os.PathLike):
        yield from read_blocks(Path(audio), wanted_rate)
    elif isinstance(audio, tuple):
        if len(audio) != 2 or not isinstance(audio[1], numbers.Integral):
            raise SayhearError("audio: a tuple must be (samples, sample_rate); give several clips as a list")
        yield from blocks_of(audio[0], int(audio[1]), wanted_rate)
    elif sample_rate is not None and sample_rate <= 0:
        raise SayhearError(f"sample_rate: {sample_rate} is no rate; give the samples per second")
    else:
        samples = _time_first(audio, live=False)
        blocks = (_floats(samples[start : start + BLOCK_SAMPLES]) for start in range(0, len(samples), BLOCK_SAMPLES))
        yield from resampled_blocks(blocks, sample_rate or wanted_rate, wanted_rate)


def mono(audio: Array, live: bool = False) -> Samples:
    """A `live` chunk may be empty, and may be too short to tell its channels by, so they must come second."""
    return _floats(_time_first(audio, live))


def _time_first(audio: Array, live: bool) -> npt.NDArray[Any]:
    samples = audio.detach().cpu().numpy() if isinstance(audio, torch.Tensor) else np.asarray(audio)
    channels = 1 if live or samples.ndim != 2 else int(np.argmin(samples.shape))
    shaped = samples.ndim == 1 or (samples.ndim == 2 and 0 < samples.shape[channels] <= _MOST_CHANNELS)
    if samples.dtype.kind not in "fiu" or not shaped:
        others = "; for bytes, use numpy.frombuffer" if live else ", a path, or a list of those"
        raise SayhearError(
            f"audio: got {samples.dtype} values of shape {samples.shape}; give a numpy array of "
            f"(samples,) or (samples, channels){others}"
        )
    if samples.size == 0 and not live:
        raise SayhearError(_NO_AUDIO)
    return samples if channels else samples.T


def _floats(samples: npt.NDArray[Any]) -> Samples:
    if not np.isfinite(samples).all():
        raise SayhearError(_NO_AUDIO)
    if samples.dtype.kind != "f":
        if samples.dtype.itemsize > 4:
            raise SayhearError(
                f"audio: got {samples.dtype} values, as Python's ints become, whose full scale is unknown; give them "
                "the recording's own type, as in numpy.asarray(samples, numpy.int16), or give floats in [-1, 1]"
            )
        half_range = 2.0 ** (8 * samples.dtype.itemsize - 1)
        samples = samples / half_range - (samples.dtype.kind == "u")
    return np.ascontiguousarray(samples.mean(axis=1) if samples.ndim == 2 else samples, np.float32)
