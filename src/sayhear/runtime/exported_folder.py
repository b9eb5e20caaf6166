"""The exported folder: `model.json`, the graphs, and one file of the weights that they share."""

from __future__ import annotations

import sys
import zlib
from pathlib import Path
from typing import Any, Literal, Self, TypeVar

from pydantic import Field, NonNegativeInt

from sayhear.base.errors import SayhearError
from sayhear.base.files import write_bytes
from sayhear.base.schema import Config, read_versioned
from sayhear.runtime.folder import DESCRIPTION, read_description

FORMAT = "sayhear-onnx"
FORMAT_VERSION = 1
WEIGHTS_FILE = "weights.bin"
_BLOCK_BYTES = 1 << 20


def _checksum(path: Path) -> int:
    found = 0
    with path.open("rb") as file:
        while block := file.read(_BLOCK_BYTES):
            found = zlib.crc32(block, found)
    return found


class ExportDescription(Config):
    format: Literal["sayhear-onnx"]
    format_version: int
    int8: bool
    weights_bytes: NonNegativeInt
    crc32: dict[str, NonNegativeInt] = Field(default_factory=dict)  # of the weights and the graphs, by file name

    @classmethod
    def write(cls, folder: Path, int8: bool, **fields: object) -> Self:
        """Write `model.json`. Call this last, because it marks the folder as a model and has the files' checksums."""
        weights = folder / WEIGHTS_FILE
        weights.touch()
        fields |= {"format": FORMAT, "format_version": FORMAT_VERSION, "weights_bytes": weights.stat().st_size}
        checksums = {path.name: _checksum(path) for path in (weights, *sorted(folder.glob("*.onnx")))}
        description = cls.model_validate(fields | {"int8": int8, "crc32": checksums})
        write_bytes(folder / DESCRIPTION, description.model_dump_json(indent=2).encode() + b"\n")
        return description


D = TypeVar("D", bound=ExportDescription)


def graph_file(stem: str, context: int = 0) -> str:
    """The name of a graph's file. An encoder with several attention contexts has graphs for each."""
    return f"{stem}-{context}.onnx" if context else f"{stem}.onnx"


def exported_task(folder: Path) -> Any:
    """The `task` of an exported folder, or None for any other path."""
    if not (folder / DESCRIPTION).is_file():
        return None
    if read_versioned(folder / DESCRIPTION, sys.maxsize).get("format") != FORMAT:
        return None
    return read_versioned(folder / DESCRIPTION, FORMAT_VERSION).get("task", "")


def read_export(folder: Path, kind: type[D]) -> D:
    """Read the description, and check the weights and the graphs against it."""
    description = read_description(folder, kind, FORMAT_VERSION)
    weights = folder / WEIGHTS_FILE
    if not weights.is_file() or weights.stat().st_size != description.weights_bytes:
        raise SayhearError(f"{weights}: is missing, cut short or from another export; copy the whole exported folder")
    for path in folder.iterdir():
        if path.name in description.crc32 and _checksum(path) != description.crc32[path.name]:
            raise SayhearError(
                f"{path}: is damaged, as it does not match its checksum; copy the whole exported folder again, "
                f"or if you changed the file on purpose, remove it from crc32 in {DESCRIPTION}"
            )
    return description
