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

from sayhear.audio import DEFAULT_SELECTION, Samples, Selection
from sayhear.audio.reading import BLOCK_SAMPLES, mono_blocks, read_blocks, resampled_blocks
from sayhear.base.errors import OptionError, SayhearError

Array = npt.NDArray[Any] | torch.Tensor
Audio = str | os.PathLike[str] | Array | tuple[Array, int]

_MOST_CHANNELS = 32
_SAME_SOUND = 0.5  # the least correlation of two rows that are taken for stereo
_NO_AUDIO = "audio: the samples are empty or not finite; give real audio"


def samples_of(
    audio: Audio, sample_rate: int | None, wanted_rate: int, selection: Selection = DEFAULT_SELECTION
) -> Samples:
    """Mono samples at `wanted_rate`, which an array is also taken to have if its own is not given."""
    return np.concatenate(list(blocks_of(audio, sample_rate, wanted_rate, selection)))


def blocks_of(
    audio: Audio, sample_rate: int | None, wanted_rate: int, selection: Selection = DEFAULT_SELECTION
) -> Generator[Samples]:
    """The same samples in blocks. A file is not read whole, and an array is not converted whole."""
    if isinstance(audio, str | os.PathLike):
        yield from read_blocks(Path(audio), wanted_rate, selection)
    elif isinstance(audio, tuple):
        if len(audio) != 2 or not isinstance(audio[1], numbers.Integral):
            raise SayhearError("audio: a tuple must be (samples, sample_rate); give several clips as a list")
        yield from blocks_of(audio[0], int(audio[1]), wanted_rate, selection)
    elif sample_rate is not None and sample_rate <= 0:
        raise SayhearError(f"sample_rate: {sample_rate} is no rate; give the samples per second")
    elif selection.track is not None:
        raise OptionError("track", "--track", "is for a file, and this audio is an array; leave it out")
    else:
        samples = _time_first(audio, live=False)
        if selection.channel is None:
            _refuse_batch(audio, samples)
        mono = mono_blocks(_float_blocks(samples), selection.channel, "audio")
        yield from resampled_blocks(mono, sample_rate or wanted_rate, wanted_rate)


def live_chunk(audio: Array) -> Samples:
    """As (samples, channels). It may be empty, and too short to tell its channels by, so they must come second."""
    return _floats(_time_first(audio, live=True))


def _time_first(audio: Array, live: bool) -> npt.NDArray[Any]:
    """As (samples, channels)."""
    samples = audio.detach().cpu().numpy() if isinstance(audio, torch.Tensor) else np.asarray(audio)
    channel_axis = 1 if live or samples.ndim != 2 else int(np.argmin(samples.shape))
    shaped = samples.ndim == 1 or (samples.ndim == 2 and 0 < samples.shape[channel_axis] <= _MOST_CHANNELS)
    if samples.dtype.kind not in "fiu" or not shaped:
        others = "; for bytes, use numpy.frombuffer" if live else ", a path, or a list of those"
        raise SayhearError(
            f"audio: got {samples.dtype} values of shape {samples.shape}; give a numpy array of "
            f"(samples,) or (samples, channels){others}"
        )
    if samples.size == 0 and not live:
        raise SayhearError(_NO_AUDIO)
    if samples.ndim == 1:
        return samples[:, None]
    return samples if channel_axis else samples.T


def _is_stereo(samples: npt.NDArray[Any]) -> bool:
    """Whether (samples, channels) is one sound twice over."""
    if samples.shape[1] != 2:
        return False
    products, sums = np.zeros((2, 2)), np.zeros(2)
    for block in _float_blocks(samples):
        exact = block.astype(np.float64)
        products, sums = products + exact.T @ exact, sums + exact.sum(axis=0)
    covariance = products - np.outer(sums, sums) / len(samples)
    return bool(covariance[0, 1] ** 2 >= _SAME_SOUND**2 * covariance[0, 0] * covariance[1, 1])


def _refuse_batch(audio: Array, samples: npt.NDArray[Any]) -> None:
    """Only NumPy's (samples, channels) is sure to be one recording. A batch of clips has the shape of the others."""
    shape = tuple(np.shape(audio))
    time_first = shape[0] == len(samples)
    if samples.shape[1] == 1 or (time_first and not isinstance(audio, torch.Tensor)) or _is_stereo(samples):
        return
    rows, time_first_array = ("audio.T", "numpy.asarray(audio)") if time_first else ("audio", "numpy.asarray(audio).T")
    raise SayhearError(
        f"audio: the shape {shape} may be {samples.shape[1]} clips or {samples.shape[1]} channels; give clips as "
        f"list({rows}), and for channels choose one with channel=, or give {time_first_array} to mix them"
    )


def _float_blocks(samples: npt.NDArray[Any]) -> Generator[Samples]:
    for start in range(0, len(samples), BLOCK_SAMPLES):
        yield _floats(samples[start : start + BLOCK_SAMPLES])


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
    return np.ascontiguousarray(samples, np.float32)
