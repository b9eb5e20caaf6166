"""NeMo's `augmentor` mapping, and its Lhotse loader's augmentation keys, as augmentors."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal

import numpy as np
from pydantic import FiniteFloat

from sayhear.base.errors import suggest
from sayhear.data.augment.base import Step
from sayhear.data.augment.effects import (
    Gain,
    Impulse,
    Noise,
    NoiseAtLevel,
    RandomSegment,
    Room,
    Shift,
    Silence,
    Speed,
    TimeStretch,
    Transcode,
    WhiteNoise,
)
from sayhear.formats.keys import Section

_BY_OFFSET = "tars are read by offset, so every sound is equally likely without a buffer"


def _range(section: Section, name: str, low: float, high: float, scale: float = 1.0) -> list[float]:
    """The range that the keys min_NAME and max_NAME give."""
    ends = section.take(f"min_{name}", FiniteFloat, low), section.take(f"max_{name}", FiniteFloat, high)
    return sorted(end * scale for end in ends)


def _rates(section: Section, inverse: bool) -> dict[str, Any]:
    low, high = _range(section, "speed_rate", 0.9, 1.1)
    count = section.take("num_rates", int, 5)
    if low < 0.1 or high > 10:
        section.error("min_speed_rate" if low < 0.1 else "max_speed_rate", "should be from 0.1 to 10")
        low = high = 1.0
    if count == 0 or count > 1000:
        section.error("num_rates", f"is {count}; give 1 to 1000, or -1 for any rate in the range")
        count = 1
    rates = np.linspace(low, high, count if count > 0 else 2)
    rounded = [round(1 / rate if inverse else rate, 6) for rate in rates.tolist()]
    return {"rates": sorted(rounded), "continuous": count < 0, "per_batch": False}


def _speed(section: Section) -> Step | None:
    section.ignore("clips are resampled from the model's rate", "sr")
    section.ignore("soxr does the resampling", "resample_type")
    # NeMo's rate multiplies the length, so its 1.1 is slower.
    return section.build(Speed, {"prob": "prob"}, _rates(section, inverse=True))


def _time_stretch(section: Section) -> Step | None:
    keys = {"prob": "prob", "window_samples": "n_fft"}
    return section.build(TimeStretch, keys, _rates(section, inverse=False))


def _gain(section: Section) -> Step | None:
    keys = {"prob": "prob", "db": "min_gain_dbfs"}
    return section.build(Gain, keys, {"db": _range(section, "gain_dbfs", -10, 10)})


def _shift(section: Section) -> Step | None:
    # In NeMo a positive shift advances the sound.
    seconds = _range(section, "shift_ms", -5, 5, scale=-0.001)
    return section.build(Shift, {"prob": "prob", "seconds": "min_shift_ms"}, {"seconds": seconds})


def _silence(section: Section) -> Step | None:
    ends = {"before_seconds": "start_silence_secs", "after_seconds": "end_silence_secs"}
    keys = {"prob": "prob", "value": "value"} | {ours: f"min_{theirs}" for ours, theirs in ends.items()}
    return section.build(Silence, keys, {ours: _range(section, theirs, 0, 0) for ours, theirs in ends.items()})


def _white_noise(section: Section) -> Step | None:
    keys = {"prob": "prob", "db": "min_level"}
    return section.build(WhiteNoise, keys, {"db": _range(section, "level", -90, -46)})


def _random_segment(section: Section) -> Step | None:
    section.ignore("the loudest stretch drawn is used when none is loud enough", "verbose")
    keys = {"seconds": "duration_sec", "pad": "pad_to_duration", "min_db": "min_rms_db"}
    return section.build(RandomSegment, {"prob": "prob", "retries": "max_trials"} | keys)


def _transcode(section: Section) -> Step | None:
    codecs = section.take("codecs", list[Literal["g711", "amr-nb", "ogg", "gsm"]], ["g711", "amr-nb", "ogg"])
    if "amr-nb" in codecs:
        section.warn("codecs", "there is no AMR encoder here, so GSM 06.10, another mobile codec, stands in")
    ours = ["gsm" if codec == "amr-nb" else codec for codec in codecs]
    return section.build(Transcode, {"prob": "prob"}, {"codecs": ours})


def flattened(paths: Any) -> Any:
    """NeMo takes a list of lists of paths wherever it takes a list."""
    if not isinstance(paths, list):
        return paths
    return [path for item in paths for path in (item if isinstance(item, list) else [item])]


def _listing(section: Section, manifest: str, tars: str) -> dict[str, Any] | None:
    path, shards = section.take(manifest, Any), section.take(tars, Any)
    return None if path is None else {"path": flattened(path), "tars": flattened(shards) or None}


def _with_sounds(section: Section, step: type[Step], keys: dict[str, str], values: dict[str, Any]) -> Step | None:
    section.ignore(_BY_OFFSET, "shuffle_n")
    sounds = _listing(section, "manifest_path", "audio_tar_filepaths")
    keys = keys | {"prob": "prob", "sounds": "manifest_path", "snr_db": "min_snr_db"}
    return section.build(
        step,
        {ours: theirs for ours, theirs in keys.items() if ours in step.model_fields},
        values | ({"sounds": sounds} if sounds else {}),
    )


def _noise(section: Section) -> Step | None:
    section.ignore("noise is resampled from whatever rate it has", "orig_sr")
    snr_db = _range(section, "snr_db", 10, 50)
    return _with_sounds(section, Noise, {"max_gain_db": "max_gain_db"}, {"snr_db": snr_db})


def _noise_norm(section: Section) -> Step | None:
    section.ignore("noise is resampled from whatever rate it has", "orig_sr")
    section.ignore("every process draws from all the noise", "global_rank", "world_size", "shard_strategy")
    section.ignore("a silent clip or noise is not scaled, so nothing is divided by zero", "epsilon")
    keys = {"snr_choices_db": "snr_samples", "speech_db": "norm_to_db"}
    return _with_sounds(section, NoiseAtLevel, keys, {"snr_db": _range(section, "snr_db", 10, 50)})


def _impulse(section: Section) -> Step | None:
    align = section.take("shift_impulse", bool, False)
    return _with_sounds(section, Impulse, {"remove_offset": "normalize_impulse"}, {"align": align})


def _noise_sets(section: Section, prefix: str, min_snr_db: float) -> list[dict[str, Any]]:
    """The parallel lists that describe the foreground's or the background's noise."""
    manifests = section.take(f"{prefix}noise_manifest_paths", list[Any] | str, [])
    manifests = [manifests] if isinstance(manifests, str) else manifests

    def column(name: str, kind: Any, default: Any) -> list[Any]:
        value = section.take(prefix + name, list[kind] | kind, default)
        if not isinstance(value, list):
            return [value] * len(manifests)
        if manifests and len(value) != len(manifests):
            section.error(prefix + name, f"has {len(value)} entries; give one for each of {len(manifests)} manifests")
            return [default] * len(manifests)
        return value

    columns = (
        column("noise_tar_filepaths", list[str] | str | None, None),
        column("min_snr_db", FiniteFloat, min_snr_db),
        column("max_snr_db", FiniteFloat, 50),
        column("orig_sample_rate", int, 16000),
    )
    return [
        {"path": path, "tars": tars or None, "snr_db": sorted([low, high]), "recorded_rate": rate}
        for path, tars, low, high, rate in zip(manifests, *columns, strict=False)
    ]


def _room(section: Section) -> Step | None:
    section.ignore(_BY_OFFSET, "rir_shuffle_n")
    keys = {
        "prob": "prob",
        "impulses": "rir_manifest_path",
        "impulse_prob": "rir_prob",
        "foreground": "noise_manifest_paths",
        "foreground_prob": "noise_prob",
        "reverberate_foreground": "apply_noise_rir",
        "max_bursts": "max_additions",
        "max_burst_seconds": "max_duration",
        "background": "bg_noise_manifest_paths",
        "background_prob": "bg_noise_prob",
    }
    values = {
        "impulses": _listing(section, "rir_manifest_path", "rir_tar_filepaths"),
        "foreground": _noise_sets(section, "", 0),
        "background": _noise_sets(section, "bg_", 10),
    }
    return section.build(Room, keys, values)


_READERS: dict[str, Callable[[Section], Step | None]] = {
    "speed": _speed,
    "time_stretch": _time_stretch,
    "gain": _gain,
    "shift": _shift,
    "silence": _silence,
    "white_noise": _white_noise,
    "random_segment": _random_segment,
    "transcode_aug": _transcode,
    "noise": _noise,
    "noise_norm": _noise_norm,
    "impulse": _impulse,
    "rir_noise_aug": _room,
}


def read_augmentors(dataset: Section) -> list[Step]:
    """The augmentors of a dataset section, in the order in which they apply."""
    steps, augmentors = [], dataset.section("augmentor")
    for name in augmentors.values:
        if name not in _READERS:
            augmentors.error(name, f"unknown augmentor; {suggest(name, _READERS)}")
        elif augmentors.take(name, dict[str, Any]) is not None:
            section = augmentors.section(name)
            if section.values.get("prob") is None:
                section.error("prob", "a value is required; give the chance of applying it, from 0 to 1")
            section.ignore("the run's seed decides every draw", "rng")
            steps.append(_READERS[name](section))
            section.finish()
    return [step for step in [*steps, *_lhotse_augmentors(dataset)] if step]


def _lhotse_augmentors(section: Section) -> list[Step | None]:
    steps: list[Step | None] = []
    if path := section.take("noise_path", str):
        keys = {"sounds": "noise_path", "snr_db": "noise_snr", "prob": "noise_mix_prob"}
        snr_db, prob = section.take("noise_snr", Any, (10, 20)), section.take("noise_mix_prob", Any, 0.5)
        steps.append(section.build(NoiseAtLevel, keys, {"sounds": path, "snr_db": snr_db, "prob": prob}))
    else:
        section.ignore("there is no noise_path", "noise_snr", "noise_mix_prob")

    if section.take("perturb_speed", bool):
        steps.append(Speed())

    if section.take("truncate_duration", Any) is not None:
        section.only("truncate_offset_type", ("random",), "set it to random")
        steps.append(section.build(RandomSegment, {"seconds": "truncate_duration"}))
    else:
        section.ignore("there is no truncate_duration", "truncate_offset_type")

    if section.take("rir_enabled", bool):
        prob = section.take("rir_prob", Any, 0.5)
        steps.append(section.build(Impulse, {"sounds": "rir_path", "prob": "rir_prob"}, {"prob": prob}))
    else:
        section.ignore("rir_enabled is not set", "rir_path", "rir_prob")
    return steps
