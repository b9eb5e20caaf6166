"""An experiment's `configs/` folder: which of its files describe the network, and what its `vars` promise."""

from __future__ import annotations

import itertools
import re
from collections.abc import Mapping
from pathlib import Path

from sayhear.base.errors import SayhearError
from sayhear.base.yaml_config import read_text
from sayhear.tasks.hybrid.xconfig.lines import Line, read_lines
from sayhear.tasks.hybrid.xconfig.xconfig import expand

XCONFIG = "network.xconfig"
_NUMBERS = {"num_hidden_layers": "layers", "num_targets": "targets"}
_NUMBERS |= {f"{prefix}{side}_context": side for prefix in ("", "model_") for side in ("left", "right")}


def read_vars(path: Path) -> dict[str, int]:
    """Those of `layers`, `targets`, `left` and `right` that it gives. The rest only repeats the config files."""
    found = {}
    for number, line in enumerate(read_text(path).splitlines() if path.is_file() else (), 1):
        name, sign, value = (part.strip() for part in line.partition("#")[0].partition("="))
        if (name and not sign) or (name in _NUMBERS and not re.fullmatch(r"\d{1,9}", value)):
            raise SayhearError(f"{path}:{number}: '{line.strip()[:40]}' is no setting; write name=NUMBER")
        if name in _NUMBERS:
            found[_NUMBERS[name]] = int(value)
    return found


def _lines(*paths: Path) -> list[Line]:
    return [line for path in paths if path.is_file() for line in read_lines(read_text(path), path)]


def read_configs(path: Path, widths: Mapping[str, int], grow: bool, warnings: list[str]) -> list[list[Line]]:
    """The config files that build the network, in order. `path` is the folder, or an xconfig."""
    if path.is_file():
        return expand(read_text(path), path, widths, grow, warnings)
    names = (path / f"layer{number}.config" for number in itertools.count(1))
    layers, xconfig = list(itertools.takewhile(Path.is_file, names)), path / XCONFIG
    promised = read_vars(path / "vars").get("layers", len(layers))
    if xconfig.is_file() and len(layers) < 2:  # Kaldi once expanded an xconfig into a single layer1.config
        return read_configs(xconfig, widths, grow, warnings)
    if layers and promised > len(layers):
        raise SayhearError(
            f"{path / 'vars'}: num_hidden_layers is {promised}, but layer{len(layers) + 1}.config is gone; restore it"
        )
    if layers:
        if xconfig.is_file():
            warnings.append(f"{xconfig}: is not used, as the layerN.config files beside it are; remove them to use it")
        if 0 < promised < len(layers):
            warnings.append(f"{layers[promised]}: is not used, as num_hidden_layers in vars is {promised}")
        return [_lines(path / "init.config", layers[0]), *map(_lines, layers[1 : promised or None])]
    if (path / "final.config").is_file():
        return [_lines(path / "init.config", path / "final.config")]
    raise SayhearError(f"{xconfig}: no such file; put the network's xconfig there")
