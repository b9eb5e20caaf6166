"""The forms in which a Python caller may give audio."""

from __future__ import annotations

import numbers
import os
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt
import torch

from sayhear.audio import Samples, read_audio, resample
from sayhear.errors import SayhearError

Array = npt.NDArray[Any] | torch.Tensor
Audio = str | os.PathLike[str] | Array | tuple[Array, int]

_MOST_CHANNELS = 32


def samples_of(audio: Audio, sample_rate: int | None, wanted_rate: int) -> Samples:
    """Mono samples at `wanted_rate`, which an array is also taken to have if its own is not given."""
    if isinstance(audio, str | os.PathLike):
        return read_audio(Path(audio), wanted_rate)[0]
    if isinstance(audio, tuple):
        if len(audio) != 2 or not isinstance(audio[1], numbers.Integral):
            raise SayhearError("audio: a tuple must be (samples, sample_rate); give several clips as a list")
        return samples_of(audio[0], int(audio[1]), wanted_rate)
    samples = audio.detach().cpu().numpy() if isinstance(audio, torch.Tensor) else np.asarray(audio)
    if samples.dtype.kind not in "fiu" or not (
        samples.ndim == 1 or (samples.ndim == 2 and min(samples.shape) <= _MOST_CHANNELS)
    ):
        raise SayhearError(
            f"audio: got {samples.dtype} values of shape {samples.shape}; give a path, a numpy array of "
            "(samples,) or (samples, channels), or a list of those"
        )
    if samples.size == 0 or not np.isfinite(samples).all():
        raise SayhearError("audio: the samples are empty or not finite; give real audio")
    if sample_rate is not None and sample_rate <= 0:
        raise SayhearError(f"sample_rate: {sample_rate} is no rate; give the samples per second")
    if samples.dtype.kind != "f":
        half_range = 2.0 ** (8 * samples.dtype.itemsize - 1)
        samples = samples / half_range - (samples.dtype.kind == "u")
    if samples.ndim == 2:
        samples = samples.mean(axis=int(np.argmin(samples.shape)))
    return resample(np.ascontiguousarray(samples, np.float32), sample_rate or wanted_rate, wanted_rate)
