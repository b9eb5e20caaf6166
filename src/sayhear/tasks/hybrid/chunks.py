"""Chunks: a few labelled frames each, with the surrounding features that a network needs.

They are cut from utterances when they are needed, so none is ever written to disk.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import numpy.typing as npt

Floats = npt.NDArray[np.float32]
Integers = npt.NDArray[np.int64]


@dataclass(frozen=True)
class Targets:
    """For each frame, some classes with their weights; or, with no `classes`, a value for every output."""

    classes: npt.NDArray[np.integer] | None  # (..., frames, classes per frame)
    values: Floats | None  # None: every weight is 1

    def __len__(self) -> int:
        rows = self.classes if self.values is None else self.values
        return 0 if rows is None else len(rows)

    def __getitem__(self, index: Integers) -> Targets:
        classes, values = self.classes, self.values
        return Targets(None if classes is None else classes[index], None if values is None else values[index])

    def filled(self, width: int) -> tuple[Integers | None, Floats]:
        """The classes and explicit weights, padded to `width` classes per frame."""
        if self.classes is None:
            assert self.values is not None
            return None, self.values
        classes, values = self.classes.astype(np.int64), self.values
        values = np.ones(classes.shape, np.float32) if values is None else values
        if (more := width - classes.shape[-1]) <= 0:
            return classes, values
        return np.pad(classes, ((0, 0), (0, 0), (0, more))), np.pad(values, ((0, 0), (0, 0), (0, more)))


@dataclass(frozen=True)
class ChunkShape:
    labels: int
    stride: int  # frames from one label to the next
    context: tuple[int, int]  # what the network needs before the first label and after the last
    extra: tuple[int, int] = (0, 0)  # further frames, to warm recurrences up
    extra_at_ends: tuple[int, int] = (0, 0)  # the same for an utterance's first and last chunk

    @property
    def label_offsets(self) -> Integers:
        return np.arange(self.labels) * self.stride

    @property
    def window_offsets(self) -> Integers:
        before = self.context[0] + max(self.extra[0], self.extra_at_ends[0])
        after = self.context[1] + max(self.extra[1], self.extra_at_ends[1])
        return np.arange(-before, (self.labels - 1) * self.stride + after + 1)


@dataclass(frozen=True)
class Chunks:
    inputs: Floats  # (chunks, frames, width)
    ivectors: Floats | None  # (chunks, width)
    classes: Integers | None  # (chunks, labels, classes per frame), as in `Targets`
    values: Floats
    real: npt.NDArray[np.bool_]  # (chunks, labels): false past the ends of an utterance
    extra: Integers  # (chunks, 2): each chunk's warm-up frames, before and after
    keys: npt.NDArray[np.str_]
    labelled: range  # the frames of `inputs` that the labels belong to
    frame_seconds: float

    def __len__(self) -> int:
        return len(self.inputs)

    @property
    def seconds(self) -> float:
        return int(self.real.sum()) * self.frame_seconds

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(self.keys.tolist()))

    @property
    def size(self) -> int:
        return self.inputs.size

    def _columns(self, rows: Integers) -> dict[str, Any]:
        columns = {name: getattr(self, name) for name in ("ivectors", "classes", "values", "real", "extra", "keys")}
        return {name: column[rows] for name, column in columns.items() if column is not None}

    def halves(self) -> list[Chunks]:
        parts = np.array_split(np.arange(len(self)), 2) if len(self) > 1 else []
        return [dataclasses.replace(self, inputs=self.inputs[rows], **self._columns(rows)) for rows in parts]

    def batches(self, rows: Integers, context: tuple[int, int]) -> Iterator[Chunks]:
        """The chunks at `rows`, in one batch for each length of warm-up, without the frames beyond it."""
        extra, labelled = self.extra[rows], self.labelled
        for before, after in sorted(set(map(tuple, extra.tolist()))):
            alike = rows[(extra == (before, after)).all(1)]
            first, end = labelled.start - context[0] - before, labelled[-1] + context[1] + after + 1
            yield dataclasses.replace(
                self,
                inputs=self.inputs[alike, first:end],
                labelled=range(labelled.start - first, labelled.stop - first, labelled.step),
                **self._columns(alike),
            )


@dataclass(frozen=True)
class LabelledFrames:
    """Frames with targets for some of them, and the places at which chunks begin."""

    key: str
    inputs: Floats
    ivectors: Floats | None  # a row for each target, or one for all
    targets: Targets
    firsts: Integers  # the index of each chunk's first target; the first may be negative
    extra: Integers
    lead: int = 0  # frames before the first target


def cut(pieces: Sequence[LabelledFrames], shape: ChunkShape, frame_seconds: float) -> Chunks:
    """Cut the chunks out of `pieces`. Past either end of a piece, its first or last frame is repeated."""
    window, offsets = shape.window_offsets, shape.label_offsets
    width = max(0 if piece.targets.classes is None else piece.targets.classes.shape[1] for piece in pieces)
    inputs = np.empty((sum(len(piece.firsts) for piece in pieces), len(window), pieces[0].inputs.shape[1]), np.float32)
    ivectors, targets, real = [], [], []
    row = 0
    for piece in pieces:
        frames = piece.firsts[:, None] + offsets
        known = np.minimum(np.maximum(frames, 0), len(piece.targets) - 1)
        piece.inputs.take(piece.firsts[:, None] + (window + piece.lead), 0, inputs[row : row + len(frames)], "clip")
        targets.append(piece.targets[known].filled(width))
        real.append(known == frames)
        if piece.ivectors is not None:
            ivectors.append(piece.ivectors.take(known[:, len(offsets) // 2], 0, mode="clip"))
        row += len(frames)
    return Chunks(
        inputs,
        np.concatenate(ivectors) if ivectors else None,
        np.concatenate([classes for classes, _ in targets if classes is not None]) if width else None,
        np.concatenate([values for _, values in targets]),
        np.concatenate(real),
        np.concatenate([piece.extra for piece in pieces]),
        np.repeat([piece.key for piece in pieces], [len(piece.firsts) for piece in pieces]),
        range(-int(window[0]), int(offsets[-1] - window[0]) + 1, shape.stride),
        frame_seconds,
    )


class ChunkSource(Protocol):
    """Training data in archives of about equal size, each of which fits in memory."""

    shape: ChunkShape
    archives: int
    chunks_per_archive: float
    frames_per_archive: float

    def part(self, archive: int, part: int, parts: int, key: tuple[int, ...]) -> Chunks:
        """One of `parts` shares of an archive. With the same `key`, the shares together hold each frame once."""

    def sample(self, frames: int) -> Chunks:
        """A fixed sample of about so many training frames."""

    def held_out(self, frames: int) -> Chunks | None:
        """A fixed sample of about so many held-out frames, or None if there are none."""


_MIN_UTTERANCES_IN_A_SAMPLE, _FRAMES_IN_A_POOL = 300, 2_000_000


@dataclass(frozen=True)
class Utterances:
    keys: Sequence[str]
    lengths: Integers
    load: Callable[[str], tuple[Floats, Floats | None, Targets]]  # an utterance's inputs, i-vectors and targets
    frame_seconds: float


class UtteranceChunks:
    def __init__(self, data: Utterances, held_out: Integers, shape: ChunkShape, archives: int, seed: int) -> None:
        self._data, self._held_out, self.shape = data, held_out, shape
        self._rows = np.setdiff1d(np.arange(len(data.keys)), held_out)
        self.archives = min(archives, len(self._rows))
        # Assigning utterances in turn, sorted by length, makes the archives alike in size.
        order = np.random.default_rng(seed).permutation(self._rows)
        order = order[np.argsort(data.lengths[order], kind="stable")]
        self.frames_per_archive = int(data.lengths[self._rows].sum()) / self.archives
        # Small archives pool their utterances, because a job that sees only a few learns less.
        pools = math.ceil(self.archives / max(_FRAMES_IN_A_POOL // self.frames_per_archive, 1))
        pool_of = np.arange(len(order)) % self.archives % pools
        self._pools = [np.sort(order[pool_of == pool]) for pool in range(pools)]
        self.chunks_per_archive = int(self._blocks(self._rows).sum()) * shape.stride / self.archives

    def _blocks(self, rows: Integers) -> Integers:
        """The blocks of each utterance. A block is `stride` interleaved chunks, which label each frame once."""
        return -(-self._data.lengths[rows] // (self.shape.labels * self.shape.stride))

    def _cut(self, rows: Integers, rng: np.random.Generator, choose: Callable[[Integers], Integers]) -> Chunks:
        """Cut the chunks that `choose` picks. It is given the indexes of all these utterances' chunks, shuffled."""
        shape = self.shape
        lengths, blocks = self._data.lengths[rows], self._blocks(rows)
        span = shape.labels * shape.stride
        counts = blocks * shape.stride
        owners = np.repeat(np.arange(len(rows)), counts)
        block, residue = np.divmod(np.arange(len(owners)) - (counts.cumsum() - counts)[owners], shape.stride)
        firsts = block * span + residue - rng.integers(0, blocks * span - lengths + 1)[owners]
        ends = np.stack([block == 0, block == blocks[owners] - 1], 1)
        extra = np.where(ends, shape.extra_at_ends, shape.extra)
        lowest = np.where(firsts < 0, firsts % shape.stride, firsts)
        usable = np.flatnonzero((lowest < lengths[owners]) & (lowest <= firsts + span - shape.stride))
        chosen = np.sort(choose(rng.permutation(usable)))
        pieces = []
        for chunks in np.split(chosen, np.flatnonzero(np.diff(owners[chosen])) + 1):
            key = self._data.keys[rows[owners[chunks[0]]]]
            pieces.append(LabelledFrames(key, *self._data.load(key), firsts[chunks], extra[chunks]))
        return cut(pieces, shape, self._data.frame_seconds)

    def part(self, archive: int, part: int, parts: int, key: tuple[int, ...]) -> Chunks:
        place, pool = divmod(archive, len(self._pools))
        first = place * parts + part
        every = len(range(pool, self.archives, len(self._pools))) * parts
        rng = np.random.default_rng([*key, pool])
        return self._cut(self._pools[pool], rng, lambda order: order[first % len(order) :: every])

    def _sample(self, rows: Integers, frames: int) -> Chunks:
        rng = np.random.default_rng(0)
        rows = rng.permutation(rows)
        enough = max(int(np.searchsorted(self._data.lengths[rows].cumsum(), frames)) + 1, _MIN_UTTERANCES_IN_A_SAMPLE)
        share = frames / int(self._data.lengths[rows[:enough]].sum())
        return self._cut(np.sort(rows[:enough]), rng, lambda order: order[: math.ceil(share * len(order))])

    def sample(self, frames: int) -> Chunks:
        return self._sample(self._rows, frames)

    def held_out(self, frames: int) -> Chunks | None:
        return self._sample(self._held_out, frames) if len(self._held_out) else None
