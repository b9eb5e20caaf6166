"""Reading what `torch.save` wrote without running any code from it."""

from __future__ import annotations

import pickletools
import warnings
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import torch
from torch import Tensor

from sayhear.base.errors import SayhearError

_ZIP, _PICKLE = b"PK\x03\x04", b"\x80\x02\x8a\x0a"  # the older format opens with a pickled magic number
_LEGACY_PICKLES = 4
_READ_BY_TORCH = ("collections.OrderedDict", "collections.Counter", "_codecs.encode")


class _Placeholder:
    """Stands in for every class or function that a checkpoint names. It keeps an object's fields and does nothing."""

    fields: Any = None

    def __new__(cls, *arguments: Any) -> _Placeholder:
        return super().__new__(cls)

    def __setstate__(self, fields: Any) -> None:
        self.fields = fields


def is_torch_file(head: bytes) -> bool:
    return head.startswith((_ZIP, _PICKLE))


def _verify(file: Path | IO[bytes]) -> None:
    """Raise if a member of the zip does not match its CRC. Torch stores them, but does not check them."""
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(file) as archive:  # the older format is no zip
        # Torch can be told to compute none.
        if any(member.CRC for member in archive.infolist()) and (damaged := archive.testzip()):
            raise ValueError(f"{damaged} does not match its checksum")
    if not isinstance(file, Path):
        file.seek(0)


def _load(file: Path | IO[bytes]) -> Any:
    _verify(file)
    with warnings.catch_warnings(action="ignore"):
        return torch.load(file, map_location="cpu", weights_only=True)


def is_state_dict(content: Any) -> bool:
    return isinstance(content, dict) and all(isinstance(k, str) and isinstance(v, Tensor) for k, v in content.items())


def read_state_dict(file: Path | IO[bytes], source: str, fix: str) -> dict[str, Tensor]:
    """Read a file that holds named tensors and nothing else."""
    try:
        weights: dict[str, Tensor] = _load(file)
    except Exception:  # a damaged pickle can fail with any error at all
        weights = {}
    if not weights or not is_state_dict(weights):
        raise SayhearError(
            f"{source} is damaged or holds more than tensors, and code in a checkpoint is never run; {fix}"
        )
    return weights


def _global_names(path: Path) -> set[str]:
    """The classes and functions that the file's pickles refer to."""
    with path.open("rb") as file:
        zipped = file.read(len(_ZIP)) == _ZIP
        file.seek(0)
        stream: IO[bytes] = file
        if zipped:
            archive = zipfile.ZipFile(file)
            stream = archive.open(next(name for name in archive.namelist() if name.endswith("/data.pkl")))
        return {
            str(argument).replace(" ", ".")
            for _ in range(1 if zipped else _LEGACY_PICKLES)
            for code, argument, _ in pickletools.genops(stream)
            if code.name == "GLOBAL"
        }


def read_checkpoint(path: Path) -> Any:
    """Read a file of tensors and settings. Objects become placeholders, which `setting` can look into."""
    try:
        foreign = {name for name in _global_names(path) if not name.startswith("torch.") and name not in _READ_BY_TORCH}
        # Pickles of this protocol use Python 2's names for the built-ins, which torch translates before it looks.
        foreign |= {name.replace("__builtin__.", "builtins.") for name in foreign} | {"builtins.int", "builtins.str"}
        with torch.serialization.safe_globals([(_Placeholder, name) for name in foreign]):
            return _load(path)
    except Exception:
        raise SayhearError(
            f"{path}: is damaged or holds more than tensors and settings, and code in a checkpoint is never run; "
            "download it again, or save its state dict alone"
        ) from None


def _unwrapped(value: Any) -> Any:
    """An argparse namespace as its dict, and an OmegaConf node as its content."""
    if not isinstance(value, _Placeholder) or not isinstance(fields := value.fields, dict):
        return value
    return fields.get("_content", fields.get("_val", fields))


def setting(content: Any, key: str) -> Any:
    """The value at a dotted key, or None."""
    for part in key.split("."):
        content = _unwrapped(content.get(part)) if isinstance(content, dict) else None
    return content
