"""Coqui's `audio` block."""

from __future__ import annotations

import pickle
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import NegativeFloat, PositiveFloat, PositiveInt

from sayhear.data.trim import SilenceTrim
from sayhear.formats.coqui.files import find_file
from sayhear.formats.keys import Section
from sayhear.nn.spectrogram import SpectrogramConfig

_KEYS = {"sample_rate": "sample_rate", "bands": "num_mels", "fft_samples": "fft_size", "window_samples": "win_length"}
_KEYS |= {"hop_samples": "hop_length", "low_hz": "mel_fmin", "high_hz": "mel_fmax", "preemphasis": "preemphasis"}
_KEYS |= {"gain": "spec_gain", "rms_db": "db_level", "mean": "stats_path", "deviation": "stats_path"}
_PEAK, _MARGIN_SECONDS = 0.95, 0.01


@dataclass(frozen=True)
class Audio:
    spectrogram: SpectrogramConfig
    trim: SilenceTrim | None
    griffin_lim: dict[str, Any]  # keys of `SpeechConfig`


class _Array:
    """Takes the place of a NumPy array in a pickle, so that nothing that the file names is ever called."""

    state: Any = None

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def numbers(self) -> tuple[float, ...]:
        _, _, kind, _, content = self.state
        return tuple(np.frombuffer(content, {"f4": "<f4", "f8": "<f8"}[kind.arguments[0]]).tolist())


class _StatisticsReader(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        return _Array


def _statistics(audio: Section, folder: Path) -> dict[str, Any]:
    if (path := find_file(written := audio.take("stats_path", str, ""), folder)) is None:
        audio.error("stats_path", f"{written} does not exist; put the file beside the config")
        return {}
    try:
        with path.open("rb") as file:
            np.lib.format.read_magic(file)
            np.lib.format.read_array_header_1_0(file)
            [content] = _StatisticsReader(file).load().state[-1]
        return {"mean": content["mel_mean"].numbers(), "deviation": content["mel_std"].numbers(), "limits": None}
    except Exception:  # a damaged pickle can fail with any error at all
        audio.error("stats_path", f"{path} holds no mel_mean and mel_std; give the file that Coqui computed")
        return {}


def _scale(audio: Section, folder: Path) -> dict[str, Any]:
    ranged = ("ref_level_db", "min_level_db", "max_norm", "symmetric_norm", "clip_norm")
    if not audio.take("signal_norm", bool, True):
        audio.ignore("signal_norm is false", *ranged, "stats_path")
        return {"mean": 0.0, "deviation": 1.0, "limits": None}
    if audio.take("stats_path", str):
        audio.ignore("the statistics in stats_path set the scale", *ranged)
        return _statistics(audio, folder)
    reference, lowest = audio.take("ref_level_db", float, 20.0), audio.take("min_level_db", NegativeFloat, -100.0)
    top = audio.take("max_norm", PositiveFloat, 4.0)
    bottom = -top if audio.take("symmetric_norm", bool, True) else 0.0
    deviation = -lowest / (top - bottom)
    limits = (bottom, top) if audio.take("clip_norm", bool, True) else None
    return {"mean": reference + lowest - bottom * deviation, "deviation": deviation, "limits": limits}


def _frames(audio: Section) -> dict[str, Any]:
    if "hop_length" not in audio.values or audio.given("hop_length"):
        audio.ignore("hop_length and win_length are given", "frame_shift_ms", "frame_length_ms")
        return {}
    audio.require("frame_shift_ms", "frame_length_ms")
    audio.ignore("the window follows from frame_length_ms", "win_length")
    shift, length = (audio.take(key, PositiveFloat, 10.0) for key in ("frame_shift_ms", "frame_length_ms"))
    hop = int(shift / 1000 * audio.take("sample_rate", PositiveInt, 22050))
    return {"hop_samples": hop, "window_samples": int(hop * length / shift)}


def read_audio(audio: Section, folder: Path) -> Audio | None:
    """`folder` is where the files that the config names may lie."""
    log = "ln" if audio.take("log_func", Literal["np.log10", "np.log"]) == "np.log" else "log10"
    values = _frames(audio) | _scale(audio, folder)
    values["log"] = log if audio.take("do_amp_to_db_mel", bool, True) else "none"
    values["pad_mode"] = (
        "zeros" if audio.take("stft_pad_mode", Literal["reflect", "constant"]) == "constant" else "reflect"
    )
    values["peak"] = _PEAK if audio.take("do_sound_norm", bool) else None
    if audio.take("do_rms_norm", bool):
        audio.require("db_level")
    else:
        audio.ignore("do_rms_norm is false", "db_level")
        values["rms_db"] = None
    audio.ignore("every clip is converted to sample_rate and to one channel, whatever this says", "resample")
    audio.ignore(
        "Glow-TTS reads neither pitch nor linear spectrograms", "pitch_fmin", "pitch_fmax", "do_amp_to_db_linear"
    )
    spectrogram = audio.build(
        SpectrogramConfig, {k: v for k, v in _KEYS.items() if v != "stats_path" or k in values}, values
    )

    trimmed, below_db = audio.take("do_trim_silence", bool, True), audio.take("trim_db", PositiveFloat, 45.0)
    if not trimmed:
        audio.ignore("do_trim_silence is false", "trim_db")
    # With momentum, half of the iterations come closer than all of Coqui's plain ones.
    iterations = (audio.take("griffin_lim_iters", PositiveInt, 60) + 1) // 2
    griffin_lim = {"power": audio.take("power", Any, 1.5), "iterations": iterations}
    if spectrogram is None:
        return None
    trim = SilenceTrim(
        below_db=below_db,
        frame_samples=spectrogram.window_samples,
        hop_samples=spectrogram.hop_samples,
        margin_samples=int(_MARGIN_SECONDS * spectrogram.sample_rate),
    )
    return Audio(spectrogram, trim if trimmed else None, griffin_lim)
