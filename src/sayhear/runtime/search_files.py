"""The files of the search that a model keeps. Its folder holds copies, so that it decodes alike wherever it goes.

`model.json` names them relative to the folder. A model in memory has their full paths.
"""

from __future__ import annotations

import filecmp
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar

from sayhear.base import console
from sayhear.base.files import replacing
from sayhear.base.schema import Config
from sayhear.decode.ngrams import is_arpa
from sayhear.decode.search import LM_WEIGHTS

SEARCH_FOLDER = "language_model"  # as in Hugging Face's models
FILE_KEYS = ("lm", "boost_file")

C = TypeVar("C", bound=Config)  # a model's config, with its search settings as `decoding`


def _copy(source: Path, target: Path) -> None:
    """A run saves its model again and again, and a language model may be gigabytes."""
    if not (target.is_file() and filecmp.cmp(source, target)):
        target.parent.mkdir(exist_ok=True)
        with replacing(target) as partial:
            shutil.copyfile(source, partial)


def write_search_files(folder: Path, config: C) -> C:
    """Copy the files into `folder`, and return the config that is to be stored there."""
    decoding = dict(getattr(config, "decoding", None) or {})
    for key in FILE_KEYS:
        if not decoding.get(key):
            continue
        source = Path(decoding.pop(key))
        if key == "lm":
            name = "lm.arpa.gz" if source.suffix == ".gz" else "lm.arpa"
            is_usable = is_arpa(source)
            its_weights: Sequence[str] = LM_WEIGHTS
        else:
            name = "boost.txt"
            is_usable = source.is_file()
            its_weights = () if decoding.get("boost") else ("boost_weight",)
        target = folder / SEARCH_FOLDER / name
        if is_usable:
            _copy(source, target)
        if target.is_file():  # even if the original has gone since the run's last save
            decoding[key] = f"{SEARCH_FOLDER}/{name}"
            continue
        console.warn(f"{source}: {'is no ARPA file' if source.exists() else 'no such file'}, so the model goes without")
        decoding = {setting: value for setting, value in decoding.items() if setting not in its_weights}
    return config.model_copy(update={"decoding": decoding or None})


def with_search_files(folder: Path, config: C) -> C:
    """The config that is stored in `folder`, with the full paths of the files that the folder holds."""
    decoding = getattr(config, "decoding", None)
    if not decoding:
        return config
    paths = {key: Path(decoding[key]) for key in FILE_KEYS if decoding.get(key)}
    held = {key: str(folder.absolute() / path) for key, path in paths.items() if path.parent == Path(SEARCH_FOLDER)}
    return config.model_copy(update={"decoding": decoding | held})
