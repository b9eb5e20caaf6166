"""The file under `conf/` that says how a model's features are computed from audio."""

from __future__ import annotations

from pathlib import Path

from sayhear.errors import SayhearError
from sayhear.formats.kaldi.options import finish, read_options
from sayhear.nn.kaldi_features import KaldiFeatureConfig

_FOLDERS_ABOVE = 4


def read_feature_config(path: Path) -> KaldiFeatureConfig:
    """The file's name tells filterbanks from MFCCs, as Kaldi's own choice of program is not in it."""
    if not path.is_file():
        raise SayhearError(f"{path}: no such file; give the one that made the features, such as conf/mfcc.conf")
    options = read_options(path)
    for name in ("dither", "allow-downsample", "allow-upsample"):  # there is no dither, and any rate is converted
        options.given(name)
    options.only("round-to-power-of-two", ("true",), "remove it")
    keys = {name: name.replace("_", "-") for name in KaldiFeatureConfig.model_fields if name != "kind"}
    config = options.build(KaldiFeatureConfig, keys, {"kind": "fbank" if "fbank" in path.name.lower() else "mfcc"})
    finish(options, path)
    assert config is not None
    return config


def find_feature_config(model: Path, width: int) -> Path | None:
    """The one file in the nearest `conf/` above the model that gives features of this width."""
    for folder in [model.absolute(), *model.absolute().parents][: _FOLDERS_ABOVE + 1]:
        fitting = {}
        for path in sorted([*folder.glob("conf/*mfcc*.conf"), *folder.glob("conf/*fbank*.conf")], reverse=True):
            if (config := read_feature_config(path)).width == width:
                fitting[config] = path
        if len(fitting) > 1:
            names = " and ".join(map(str, fitting.values()))
            raise SayhearError(f"{names} all give {width} values; choose one with --feature-config")
        if fitting:
            return next(iter(fitting.values()))
    return None
