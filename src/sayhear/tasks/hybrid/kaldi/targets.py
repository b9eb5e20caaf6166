"""Training targets as Kaldi stores them: alignments, posteriors or matrices in an `.scp` file, and egs.

Egs are examples that Kaldi has already cut, so they hold the features too and serve as a source of chunks.
"""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import numpy.typing as npt

from sayhear.base.errors import SayhearError
from sayhear.base.yaml_config import read_text
from sayhear.data.limits import Fault
from sayhear.formats.kaldi.options import read_number
from sayhear.formats.kaldi.stream import Reader, unzipped
from sayhear.models.hybrid import TransitionsConfig
from sayhear.models.nnet3.network import INPUT, IVECTOR, OUTPUT
from sayhear.tasks.hybrid.chunks import Chunks, ChunkShape, LabelledFrames, Targets, cut
from sayhear.tasks.hybrid.kaldi.data import KEY, Script

_MIN_COUNT, _MIN_PROBABILITY = 5, 0.01


def read_vectors(path: Path) -> Iterator[tuple[str, npt.NDArray[np.int32]]]:
    """An archive of whole numbers, binary or text, and perhaps gzipped."""
    content = unzipped(path)
    position = 0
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
        """The transition model, with probabilities re-estimated from the alignments where counts suffice."""
        config = self._transitions
        states = {phone: topology.states for topology in config.topologies for phone in topology.phones}
        log_probs = np.array(config.log_probs)
        first = 1
        for phone, state, *_ in config.tuples:
            arcs = slice(first, first + len(states[phone][state].arcs))
            first = arcs.stop
            shares = self._counts[arcs].astype(np.float64)
            if len(shares) > 1 and shares.sum() >= _MIN_COUNT:
                for _ in range(3):  # flooring disturbs the sum, so the two are repeated
                    shares = np.maximum(shares / shares.sum(), _MIN_PROBABILITY)
                log_probs[arcs] = np.log(shares)
        return config.model_copy(update={"log_probs": tuple(log_probs.astype(np.float32).tolist())})


def _sparse(rows: list[list[tuple[int, float]]]) -> Targets:
    """Targets from each frame's list of classes and weights."""
    width = max(map(len, rows), default=0) or 1
    table = np.array([row + [(0, 0.0)] * (width - len(row)) for row in rows], np.float64).reshape(len(rows), width, 2)
    return Targets(table[:, :, 0].astype(np.int64), table[:, :, 1].astype(np.float32))


class ListedTargets:
    """The targets that an `.scp` file lists: a matrix or posteriors for each utterance."""

    def __init__(self, path: Path, dense: bool | None) -> None:
        """With `dense` None, the first entry tells matrices from posteriors."""
        self.name, self._script = str(path), Script(path)
        self._content = functools.lru_cache(2)(Path.read_bytes)
        first = next(iter(self._script.table.entries), "")
        try:
            listed = dense is False or (dense is None and self._in_brackets(first))
            self.width = 0 if listed else self._script[first].shape[1]  # posteriors have no width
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
            return _sparse(Reader(self._content(path), path, offset).posteriors())
        except SayhearError:
            raise Fault(
                "bad-alignment", f"{key} has no posteriors at {path}:{offset}; write them with ali-to-post"
            ) from None


_EXAMPLE_START = re.compile(rb"\0B<Nnet3Eg> ")
_LONGEST_KEY = 256
_AGAIN = "make the egs again, or leave --egs.dir out"


class EgsInfo:
    """What `info/` says of the examples."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.width, self.ivector_width = self._number("feat_dim"), self._number("ivector_dim")
        self.context = self._number("left_context"), self._number("right_context")
        self.labels, self.archives = self._number("frames_per_eg"), self._number("num_archives")

    def _number(self, name: str) -> int:
        """The number in a file. If it lists several chunk widths, the greatest."""
        if not (path := self.folder / "info" / name).is_file():
            raise SayhearError(f"{path}: no such file; give a folder that get_egs.sh made, or leave --egs.dir out")
        least = 1 if name in ("feat_dim", "frames_per_eg", "num_archives") else 0
        text = read_text(path).strip()
        if not re.fullmatch(r"\d{1,9}(,\d{1,9})*", text) or int(text.split(",")[0]) < least:
            raise SayhearError(f"{path}: should hold a whole number, but holds '{text[:20]}'; {_AGAIN}")
        return max(map(int, text.split(",")))

    def require(self, width: int, ivector_width: int, context: Sequence[int]) -> None:
        for name, stored, needed in (
            ("feat_dim", self.width, width),
            ("ivector_dim", self.ivector_width, ivector_width),
        ):
            if stored != needed:
                raise SayhearError(
                    f"{self.folder / 'info' / name}: is {stored}, but the network takes {needed}; {_AGAIN}"
                )
        for side, stored, needed in zip(("left", "right"), self.context, context, strict=True):
            if stored < needed:
                path = self.folder / "info" / f"{side}_context"
                raise SayhearError(f"{path}: is {stored}, but training needs a context of {needed} frames; {_AGAIN}")


class _Archive:
    def __init__(self, path: Path) -> None:
        self.path, self.content = path, path.read_bytes()
        self.starts = np.array([match.start() for match in _EXAMPLE_START.finditer(self.content)], np.int64)
        if not len(self.starts):
            raise SayhearError(f"{path}: holds no examples in binary form; {_AGAIN}")

    def example(self, start: int, info: EgsInfo, shape: ChunkShape, outputs: int) -> LabelledFrames:
        key = b"".join(self.content[max(start - _LONGEST_KEY, 0) : start].split()[-1:]).decode(errors="replace")
        reader = Reader(self.content, f"{self.path} ({key})", start)
        found: dict[
            str, tuple[int, int, Targets]
        ] = {}  # the first frame, the width and the rows of each input or output
        reader.token("<Nnet3Eg>")
        reader.token("<NumIo>")
        for _ in range(reader.integer()):
            reader.token("<NnetIo>")
            name, first = reader.token(), reader.first_time()
            if reader.peek(3) == b"SM ":
                width, rows = reader.sparse_matrix()
                found[name] = first, width, _sparse(rows)
            else:
                matrix = np.atleast_2d(reader.array())
                found[name] = first, matrix.shape[1], Targets(None, matrix)
            reader.token("</NnetIo>")
        reader.token("</Nnet3Eg>")
        widths = {INPUT: info.width, OUTPUT: outputs} | ({IVECTOR: info.ivector_width} if info.ivector_width else {})
        for name, needed in widths.items():
            _, width, frames = found.get(name, (0, 0, Targets(None, None)))
            inside = frames.classes is None or (
                name == OUTPUT and 0 <= frames.classes.min() <= frames.classes.max() < needed
            )
            if width != needed or not len(frames) or not inside:
                raise SayhearError(
                    f"{self.path}: {key} has {width} values of {name}, but the network {needed}; {_AGAIN}"
                )
        (first, _, inputs), (labelled, _, targets) = found[INPUT], found[OUTPUT]
        assert inputs.values is not None
        lead = labelled - first
        ivectors = found[IVECTOR][2].values if info.ivector_width else None
        spare = np.array([[lead, len(inputs) - lead - len(targets)]]) - shape.context
        extra = np.where(spare < shape.extra, np.minimum(spare.clip(0), shape.extra_at_ends), shape.extra)
        return LabelledFrames(key, inputs.values, ivectors, targets, np.zeros(1, np.int64), extra, lead)


class Egs:
    def __init__(self, info: EgsInfo, shape: ChunkShape, outputs: int, frame_seconds: float) -> None:
        self._info, self._outputs, self._frame_seconds = info, outputs, frame_seconds
        self.shape, self.archives = shape, info.archives
        self._open = functools.lru_cache(2)(_Archive)
        if missing := next((path for path in map(self._path, range(self.archives)) if not path.is_file()), None):
            raise SayhearError(f"{missing}: no such file, as Kaldi removes egs after training; {_AGAIN}")
        self.chunks_per_archive = float(len(self._open(self._path(0)).starts))
        self.frames_per_archive = self.chunks_per_archive * shape.labels

    def _path(self, archive: int) -> Path:
        return self._info.folder / f"egs.{archive + 1}.ark"

    def _cut(self, archive: _Archive, starts: Sequence[int]) -> Chunks:
        pieces = [archive.example(start, self._info, self.shape, self._outputs) for start in starts]
        return cut(pieces, self.shape, self._frame_seconds)

    def part(self, archive: int, part: int, parts: int, key: tuple[int, ...]) -> Chunks:
        opened = self._open(self._path(archive))
        order = np.random.default_rng([*key, archive]).permutation(opened.starts)
        return self._cut(opened, np.sort(order[part % len(order) :: parts]).tolist())

    def _first(self, path: Path, frames: int) -> Chunks:
        archive = self._open(path)
        return self._cut(archive, archive.starts[: math.ceil(frames / self.shape.labels)].tolist())

    def sample(self, frames: int) -> Chunks:
        return self._first(self._path(0), frames)

    def held_out(self, frames: int) -> Chunks | None:
        path = self._info.folder / "valid_diagnostic.egs"
        return self._first(path, frames) if path.is_file() and path.stat().st_size else None
