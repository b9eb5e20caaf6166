"""Archives of matrices, and the `.scp` files that say where each one lies."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import numpy.typing as npt

from sayhear.data.limits import Fault
from sayhear.data.readers.kaldi import Table
from sayhear.errors import SayhearError
from sayhear.extras import kaldi_library
from sayhear.files import replacing
from sayhear.formats.kaldi.stream import Array, Writer

Matrix = npt.NDArray[np.floating]

_PLACE = re.compile(r"(?P<file>.+?)(?::(?P<offset>\d{1,18}))?(?:\[(?P<rows>\d+:\d+|:)(?:,(?P<columns>\d+:\d+|:))?\])?")


def _range(written: str | None) -> slice:
    first, _, last = (written or ":").partition(":")
    return slice(int(first), int(last) + 1) if first else slice(None)


def _require_plain(path: Path) -> str:
    """The library would run a name that ends in a bar as a command."""
    if (name := str(path.absolute())).rstrip().endswith("|"):
        raise SayhearError(f"{path}: is named like a command, and none is ever run; rename it")
    return name


class Script:
    """An `.scp` file. Its paths start at the recipe's folder, which is looked for above it."""

    def __init__(self, path: Path, double: bool = False) -> None:
        if not path.is_file():
            raise SayhearError(f"{path}: no such file; make it with Kaldi's scripts, or correct the path")
        self.table, self._folder = Table(path), path.absolute().parent
        self._kind = getattr(kaldi_library("kaldi_native_io"), "DoubleMatrix" if double else "FloatMatrix")

    def _file(self, written: str) -> Path:
        """After a move, what is left of an absolute path is tried as well, longest first."""
        parts, roots = Path(written).parts, [Path(), *list(self._folder.parents)[:4], self._folder]
        tails = [Path(*parts[first:]) for first in range(len(parts))]
        if found := next((root / tail for tail in tails for root in roots if (root / tail).is_file()), None):
            return found
        raise Fault("missing-features", f"{written} does not exist; restore it, or run in the recipe's folder")

    def __getitem__(self, key: str) -> Matrix:
        if key not in self.table.entries:
            raise Fault("missing-features", f"{self.table.name} has no entry for {key}; compute it again")
        line, value = self.table.entries[key]
        where = f"{self.table.name}:{line}: {key}"
        if value.endswith("|") or not (place := _PLACE.fullmatch(value)):
            raise Fault("bad-line", f"{where}: names no file, and commands are never run; store it with copy-feats")
        try:
            name = f"{_require_plain(self._file(place['file']))}:{place['offset'] or 0}"
            matrix: Matrix = np.array(self._kind.read(name).numpy())[_range(place["rows"]), _range(place["columns"])]
        except Fault as fault:
            raise Fault(fault.kind, f"{where}: {fault}") from None
        except (RuntimeError, MemoryError, ValueError):
            raise Fault("unreadable-features", f"{where}: there is no matrix at {value}; compute it again") from None
        if not matrix.size or not np.isfinite(matrix).all():
            raise Fault("unreadable-features", f"{where}: is empty or not finite; compute it again")
        return matrix


def read_archive(path: Path) -> dict[str, Matrix]:
    try:
        with kaldi_library("kaldi_native_io").SequentialFloatMatrixReader(f"ark:{_require_plain(path)}") as archive:
            return {key: np.array(matrix) for key, matrix in archive}
    except RuntimeError:
        raise SayhearError(f"{path}: is no archive of matrices, or is cut short; restore it from a copy") from None


@contextmanager
def archive_writer(path: Path) -> Iterator[Callable[[str, Array], None]]:
    """Yield a function that appends a matrix. The file appears, whole, once the block ends well."""

    def write(key: str, matrix: Array) -> None:
        (writer := Writer()).put(matrix)
        file.write("_".join(key.split()).encode(errors="replace") + b" " + writer.content)

    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as partial, partial.open("wb") as file:
        yield write
