"""The file under `conf/` that says how a model's features are computed from audio."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path

import numpy as np

from sayhear.base.errors import SayhearError
from sayhear.formats.kaldi.options import finish, read_options
from sayhear.nn.kaldi_features import KaldiFeatureConfig, compute_features

_FOLDERS_ABOVE = 4
# There is no dither, any rate is converted, and no speaker is warped.
_NO_EFFECT = ("dither", "allow-downsample", "allow-upsample", "vtln-low", "vtln-high", "debug-mel", "min-duration")
_FIXED = {"round-to-power-of-two": ("true",), "subtract-mean": ("false",), "vtln-warp": ("1", "1.0")}


def read_feature_config(path: Path) -> KaldiFeatureConfig:
    """The file's name tells filterbanks from MFCCs, as Kaldi's own choice of program is not in it."""
    if not path.is_file():
        raise SayhearError(f"{path}: no such file; give the one that made the features, such as conf/mfcc.conf")
    options = read_options(path)
    for name in _NO_EFFECT:
        options.given(name)
    for name, usual in _FIXED.items():
        options.only(name, usual, "remove it")
    keys = {name: name.replace("_", "-") for name in KaldiFeatureConfig.model_fields if name != "kind"}
    config = options.build(KaldiFeatureConfig, keys, {"kind": "fbank" if "fbank" in path.name.lower() else "mfcc"})
    finish(options, path)
    assert config is not None
    try:
        compute_features(np.zeros(0, np.float32), config)
    except (ValueError, RuntimeError):
        raise SayhearError(f"{path}: some mel bins are too narrow to hold a frequency; lower num-mel-bins") from None
    return config


def feature_options(config: KaldiFeatureConfig) -> str:
    values = config.model_dump(exclude={"kind"}, exclude_defaults=True)
    return "\n".join(f"--{name.replace('_', '-')}={value}".lower() for name, value in values.items())


def fitting_feature_configs(model: Path, width: int) -> dict[KaldiFeatureConfig, Path]:
    """The files in the nearest `conf/` above the model that give features of this width."""
    model = Path(os.path.abspath(model))  # noqa: PTH100, as links must not be followed
    for folder in [model, *model.parents][: _FOLDERS_ABOVE + 1]:
        fitting = {}
        for path in sorted([*folder.glob("conf/*mfcc*.conf"), *folder.glob("conf/*fbank*.conf")], reverse=True):
            with suppress(SayhearError):  # it may be for another model; naming it shows what is wrong with it
                if (config := read_feature_config(path)).width == width:
                    fitting[config] = path
        if fitting:
            return fitting
    return {}
