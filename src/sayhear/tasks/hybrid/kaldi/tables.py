"""Archives of matrices, and the `.scp` files that say where each one lies."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import numpy.typing as npt

from sayhear.base import console
from sayhear.base.errors import SayhearError
from sayhear.base.extras import kaldi_library
from sayhear.base.files import output_file
from sayhear.data.limits import Fault
from sayhear.data.readers.kaldi import Table
from sayhear.formats.kaldi.stream import Array, Reader, Writer

Matrix = npt.NDArray[np.floating]

_OVERRUN, KEY = 3, re.compile(rb"\s*(\S+)[ \t]?")
_PLACE = re.compile(r"(?P<file>.+?)(?::(?P<offset>\d{1,18}))?(?:\[(?P<rows>\d+:\d+|:)(?:,(?P<columns>\d+:\d+|:))?\])?")


def _part(matrix: Matrix, written: str | None) -> Matrix:
    """The rows from the first to the last that `written` names. Kaldi lets a range overrun by a few."""
    first, _, last = (written or ":").partition(":")
    if first and int(last) >= len(matrix) + _OVERRUN:
        raise Fault("out-of-range", f"the range {written} reaches past the {len(matrix)} that there are; correct it")
    return matrix[int(first) : int(last) + 1] if first else matrix


class Script:
    """An `.scp` file. Its paths start at the recipe's folder, which is looked for above it."""

    def __init__(self, path: Path, double: bool = False) -> None:
        if not path.is_file():
            raise SayhearError(f"{path}: no such file; make it with Kaldi's scripts, or correct the path")
        self.table, self._files = Table(path), dict[str, Path]()
        folder = Path(os.path.abspath(path)).parent  # noqa: PTH100, as links must not be followed
        self._roots = [*list(folder.parents)[:4], folder, Path.cwd()]
        self._kind = getattr(kaldi_library("kaldi_native_io"), "DoubleMatrix" if double else "FloatMatrix")

    def _file(self, written: str) -> Path:
        """After a move, what is left of the path is tried as well, longest first."""
        if written not in self._files:
            parts = Path(written).parts
            places = ((first, root.joinpath(*parts[first:])) for first in range(len(parts)) for root in self._roots)
            if not (found := next((place for place in places if os.path.isfile(place[1])), None)):  # noqa: PTH113
                raise Fault("missing-features", f"{written} does not exist; restore it, or run in the recipe's folder")
            if found[0]:
                console.warn(f"{self.table.name}: {written} does not exist, so {found[1]} is read in its place")
            self._files[written] = found[1]
        return self._files[written]

    def _place(self, key: str) -> re.Match[str]:
        if key not in self.table.entries:
            raise Fault("missing-features", f"{self.table.name} has no entry for {key}; compute it again")
        value = self.table.value(key)
        if "|" in value or not (place := _PLACE.fullmatch(value)):
            raise Fault("bad-line", f"{key} names no file, and commands are never run; store it with copy-feats")
        return place

    def locate(self, key: str) -> tuple[Path, int]:
        """The file, and the byte at which the entry starts."""
        return self._file((place := self._place(key))["file"]), int(place["offset"] or 0)

    def __getitem__(self, key: str) -> Matrix:
        place, value = self._place(key), self.table.value(key)
        try:
            # With an offset at its end, the library cannot take any name for a command.
            matrix: Matrix = np.array(self._kind.read("{}:{}".format(*self.locate(key))).numpy())
        except (RuntimeError, MemoryError, ValueError, TypeError):
            raise Fault("unreadable-features", f"{key} has no matrix at {value}; compute it again") from None
        matrix = _part(_part(matrix, place["rows"]).T, place["columns"]).T
        if not matrix.size or not np.isfinite(matrix).all():
            raise Fault("unreadable-features", f"{key} is empty or not finite at {value}; compute it again")
        return matrix


def read_archive(path: Path) -> dict[str, Array]:
    """A small archive of matrices. The library would end one that is cut short without an error."""
    content, position, matrices = path.read_bytes(), 0, {}
    while key := KEY.match(content, position):
        reader = Reader(content, path, key.end())
        matrices[key[1].decode("utf-8-sig", "replace")], position = np.atleast_2d(reader.array()), reader.position
    return matrices


@contextmanager
def archive_writer(path: Path, force: bool = False) -> Iterator[Callable[[str, Array], None]]:
    """Yield a function that appends a matrix. The file appears, whole, once the block ends well."""

    path = Path(str(path).removeprefix("ark:"))

    def write(key: str, matrix: Array) -> None:
        (writer := Writer()).put(matrix)
        file.write("_".join(key.split()).encode(errors="replace") + b" " + writer.content)

    with output_file(path, force) as partial, partial.open("wb") as file:
        yield write
