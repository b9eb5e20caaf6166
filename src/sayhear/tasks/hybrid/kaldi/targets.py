"""What a network is trained to give: alignments, or the posteriors or matrices that an `.scp` file lists."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import numpy.typing as npt

from sayhear.base.errors import SayhearError
from sayhear.data.limits import Fault
from sayhear.formats.kaldi.options import read_number
from sayhear.formats.kaldi.stream import Reader, unzipped
from sayhear.models.hybrid import TransitionsConfig
from sayhear.tasks.hybrid.chunks import Targets
from sayhear.tasks.hybrid.kaldi.tables import KEY, Script

_LEAST_COUNT, _LEAST_PROBABILITY = 5, 0.01


def read_vectors(path: Path) -> Iterator[tuple[str, npt.NDArray[np.int32]]]:
    """An archive of whole numbers, binary or text, and perhaps gzipped."""
    content, position = unzipped(path), 0
    while key := KEY.match(content, position):
        reader = Reader(content, path, key.end())
        yield key[1].decode("utf-8-sig", "replace"), reader.vector()
        position = reader.position


class Alignments:
    """The `ali.N.gz` files of a folder, as pdfs."""

    def __init__(self, folder: Path, transitions: TransitionsConfig) -> None:
        self.name, self.width, self._transitions = str(folder), transitions.pdfs, transitions
        self._pdfs = transitions.table()[:, 0].astype(np.min_scalar_type(self.width))
        self._counts = np.zeros(len(self._pdfs), np.int64)
        self._found: dict[str, tuple[Path, npt.NDArray[np.integer] | str]] = {}
        numbered = {
            int(match[1]): path for path in folder.iterdir() if (match := re.fullmatch(r"ali\.(\d+)(\.gz)?", path.name))
        }
        jobs = int(read_number(folder / "num_jobs", max(numbered, default=1)))
        for number in range(1, jobs + 1):
            if (path := numbered.get(number)) is None:
                raise SayhearError(
                    f"{folder / f'ali.{number}.gz'}: no such file; give the folder that an alignment script made"
                )
            for key, ids in read_vectors(path):
                if key in self._found:
                    self._found[key] = path, f"{key} is also aligned in {self._found[key][0]}; remove one"
                elif len(wrong := ids[(ids < 1) | (ids >= len(self._pdfs))]):
                    fault = f"{key} has the transition {wrong[0]}, but the model's are 1 to {len(self._pdfs) - 1}"
                    self._found[key] = path, f"{fault}; align with the final.mdl of this folder"
                else:
                    self._found[key] = path, self._pdfs[ids]
                    np.add.at(self._counts, ids, 1)

    def keys(self) -> list[str]:
        return list(self._found)

    def place(self, key: str) -> str:
        return str(self._found[key][0])

    def __getitem__(self, key: str) -> Targets:
        if key not in self._found:
            raise Fault("missing-alignment", f"{key} has no alignment in {self.name}; align it again")
        path, pdfs = self._found[key]
        if isinstance(pdfs, str):
            raise Fault("bad-alignment", f"{path}: {pdfs}")
        return Targets(pdfs[:, None], None)

    def pdf_counts(self) -> npt.NDArray[np.float64]:
        return np.bincount(self._pdfs, self._counts, self.width).astype(np.float64)

    def transitions(self) -> TransitionsConfig:
        """With the probabilities of each state's arcs as often as they were taken, where that is often enough."""
        config = self._transitions
        states = {phone: topology.states for topology in config.topologies for phone in topology.phones}
        log_probs, first = np.array(config.log_probs), 1
        for phone, state, *_ in config.tuples:
            arcs = slice(first, first := first + len(states[phone][state].arcs))
            if len(shares := self._counts[arcs].astype(np.float64)) > 1 and shares.sum() >= _LEAST_COUNT:
                for _ in range(3):  # the floor and the sum of 1 are reached together only nearly
                    shares = np.maximum(shares / shares.sum(), _LEAST_PROBABILITY)
                log_probs[arcs] = np.log(shares)
        return config.model_copy(update={"log_probs": tuple(log_probs.astype(np.float32).tolist())})


def sparse(rows: list[list[tuple[int, float]]]) -> Targets:
    """From each frame's classes with their weights."""
    width = max(map(len, rows), default=0) or 1
    table = np.array([row + [(0, 0.0)] * (width - len(row)) for row in rows], np.float64).reshape(len(rows), width, 2)
    return Targets(table[:, :, 0].astype(np.int64), table[:, :, 1].astype(np.float32))


class ListedTargets:
    def __init__(self, path: Path, dense: bool | None) -> None:
        """With `dense` None, the first entry tells matrices from posteriors."""
        self.name, self._script = str(path), Script(path)
        self._content = functools.lru_cache(2)(Path.read_bytes)
        first = next(iter(self._script.table.entries), "")
        try:
            listed = dense is False or (dense is None and self._in_brackets(first))
            self.width = 0 if listed else self._script[first].shape[1]  # 0: it does not say
        except Fault as error:
            if dense:
                raise SayhearError(f"{path}: {error}; for posteriors, set --use-dense-targets false") from None
            self.width = 0

    def _in_brackets(self, key: str) -> bool:
        """As text, the first frame's posteriors would pass for a matrix."""
        path, offset = self._script.locate(key)
        with path.open("rb") as file:
            file.seek(offset)
            return re.match(rb"\s*\[[^\]\n]*\] *\[", file.readline(2**20)) is not None

    def keys(self) -> list[str]:
        return list(self._script.table.entries)

    def place(self, key: str) -> str:
        return self.name

    def __getitem__(self, key: str) -> Targets:
        if self.width:
            return Targets(None, self._script[key].astype(np.float32))
        path, offset = self._script.locate(key)
        try:
            return sparse(Reader(self._content(path), path, offset).posteriors())
        except SayhearError:
            raise Fault(
                "bad-alignment", f"{key} has no posteriors at {path}:{offset}; write them with ali-to-post"
            ) from None
