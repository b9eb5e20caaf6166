"""Chunks: a few labelled frames each, with the features around them that a network needs.

Chunks that are cut from utterances as they are needed, so that none is ever written.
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
Whole = npt.NDArray[np.int64]


@dataclass(frozen=True)
class Targets:
    """For each frame, some classes with their weights; or, with no `classes`, a value for every output."""

    classes: npt.NDArray[np.integer] | None  # (..., frames, at most so many)
    values: Floats | None  # None: every weight is 1

    def __len__(self) -> int:
        return len(self.values if self.values is not None else self.classes if self.classes is not None else ())

    def __getitem__(self, index: Whole) -> Targets:
        classes, values = self.classes, self.values
        return Targets(None if classes is None else classes[index], None if values is None else values[index])

    def filled(self, width: int) -> tuple[Whole | None, Floats]:
        """With all weights spelt out, and room for so many classes in a frame."""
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
    extra: tuple[int, int] = (0, 0)  # more, to warm recurrences up
    extra_at_ends: tuple[int, int] = (0, 0)  # the same for an utterance's first and last chunk

    @property
    def label_offsets(self) -> Whole:
        return np.arange(self.labels) * self.stride

    @property
    def window_offsets(self) -> Whole:
        before, after = (
            own + max(*more) for own, *more in zip(self.context, self.extra, self.extra_at_ends, strict=True)
        )
        return np.arange(-before, (self.labels - 1) * self.stride + after + 1)


@dataclass(frozen=True)
class Chunks:
    inputs: Floats  # (chunks, frames, width)
    ivectors: Floats | None  # (chunks, width)
    classes: Whole | None  # (chunks, labels, at most so many), as in `Targets`
    values: Floats
    real: npt.NDArray[np.bool_]  # (chunks, labels): false past the ends of an utterance
    extra: Whole  # (chunks, 2): the warm-up that each one is to have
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

    def _columns(self, rows: Whole) -> dict[str, Any]:
        columns = {name: getattr(self, name) for name in ("ivectors", "classes", "values", "real", "extra", "keys")}
        return {name: column[rows] for name, column in columns.items() if column is not None}

    def halves(self) -> list[Chunks]:
        parts = np.array_split(np.arange(len(self)), 2) if len(self) > 1 else []
        return [dataclasses.replace(self, inputs=self.inputs[rows], **self._columns(rows)) for rows in parts]

    def batches(self, rows: Whole, context: tuple[int, int]) -> Iterator[Chunks]:
        """These chunks, apart by their warm-up, and without the frames beyond it."""
        extra, own = self.extra[rows], self.labelled
        for before, after in sorted(set(map(tuple, extra.tolist()))):
            alike = rows[(extra == (before, after)).all(1)]
            first, end = own.start - context[0] - before, own[-1] + context[1] + after + 1
            yield dataclasses.replace(
                self,
                inputs=self.inputs[alike, first:end],
                labelled=range(own.start - first, own.stop - first, own.step),
                **self._columns(alike),
            )


@dataclass(frozen=True)
class Labelled:
    """Frames with targets for some of them, and where in those its chunks begin."""

    key: str
    inputs: Floats
    ivectors: Floats | None  # a row for each target, or one for all
    targets: Targets
    firsts: Whole  # by the count of the targets; the first may lie before them
    extra: Whole
    lead: int = 0  # frames before the first target


def cut(pieces: Sequence[Labelled], shape: ChunkShape, frame_seconds: float) -> Chunks:
    """Beyond the frames that there are, the first and the last are repeated."""
    window, offsets = shape.window_offsets, shape.label_offsets
    width = max(0 if own.targets.classes is None else own.targets.classes.shape[1] for own in pieces)
    inputs = np.empty((sum(len(own.firsts) for own in pieces), len(window), pieces[0].inputs.shape[1]), np.float32)
    ivectors, targets, real, row = [], [], [], 0
    for own in pieces:
        frames = own.firsts[:, None] + offsets
        known = np.minimum(np.maximum(frames, 0), len(own.targets) - 1)
        own.inputs.take(own.firsts[:, None] + (window + own.lead), 0, inputs[row : row + len(frames)], "clip")
        targets.append(own.targets[known].filled(width))
        real.append(known == frames)
        if own.ivectors is not None:
            ivectors.append(own.ivectors.take(known[:, len(offsets) // 2], 0, mode="clip"))
        row += len(frames)
    return Chunks(
        inputs,
        np.concatenate(ivectors) if ivectors else None,
        np.concatenate([classes for classes, _ in targets if classes is not None]) if width else None,
        np.concatenate([values for _, values in targets]),
        np.concatenate(real),
        np.concatenate([own.extra for own in pieces]),
        np.repeat([own.key for own in pieces], [len(own.firsts) for own in pieces]),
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
        """One of so many shares of an archive. The shares of one `key` hold each of its frames once."""

    def sample(self, frames: int) -> Chunks:
        """About so many of the training frames, always the same."""

    def held_out(self, frames: int) -> Chunks | None:
        """The same for frames that are not trained on."""


_LEAST_UTTERANCES_IN_A_SAMPLE, _FRAMES_IN_A_POOL = 300, 2_000_000


@dataclass(frozen=True)
class Utterances:
    keys: Sequence[str]
    lengths: Whole
    load: Callable[[str], tuple[Floats, Floats | None, Targets]]  # a network's inputs, i-vectors for each frame
    frame_seconds: float


class UtteranceChunks:
    def __init__(self, data: Utterances, held_out: Whole, shape: ChunkShape, archives: int, seed: int) -> None:
        self._data, self._held_out, self.shape = data, held_out, shape
        self._rows = np.setdiff1d(np.arange(len(data.keys)), held_out)
        self.archives = min(archives, len(self._rows))
        # Dealing like lengths out in turn makes the archives alike in size.
        order = np.random.default_rng(seed).permutation(self._rows)
        order = order[np.argsort(data.lengths[order], kind="stable")]
        self.frames_per_archive = int(data.lengths[self._rows].sum()) / self.archives
        # Small archives pool their utterances, as a job that hears only a few learns less.
        pools = math.ceil(self.archives / max(_FRAMES_IN_A_POOL // self.frames_per_archive, 1))
        dealt = np.arange(len(order)) % self.archives % pools
        self._pools = [np.sort(order[dealt == pool]) for pool in range(pools)]
        self.chunks_per_archive = int(self._blocks(self._rows).sum()) * shape.stride / self.archives

    def _blocks(self, rows: Whole) -> Whole:
        """A block is as many interleaved chunks as the stride, which together label each of its frames."""
        return -(-self._data.lengths[rows] // (self.shape.labels * self.shape.stride))

    def _cut(self, rows: Whole, rng: np.random.Generator, choose: Callable[[Whole], Whole]) -> Chunks:
        """Those that `choose` takes of all of these utterances' chunks, which it is given in a random order."""
        shape, lengths, blocks = self.shape, self._data.lengths[rows], self._blocks(rows)
        span, counts = shape.labels * shape.stride, blocks * shape.stride
        owners = np.repeat(np.arange(len(rows)), counts)
        block, residue = np.divmod(np.arange(len(owners)) - (counts.cumsum() - counts)[owners], shape.stride)
        firsts = block * span + residue - rng.integers(0, blocks * span - lengths + 1)[owners]
        ends = np.stack([block == 0, block == blocks[owners] - 1], 1)
        extra = np.where(ends, shape.extra_at_ends, shape.extra)
        lowest = np.where(firsts < 0, firsts % shape.stride, firsts)
        usable = np.flatnonzero((lowest < lengths[owners]) & (lowest <= firsts + span - shape.stride))
        chosen = np.sort(choose(rng.permutation(usable)))
        pieces = []
        for own in np.split(chosen, np.flatnonzero(np.diff(owners[chosen])) + 1):
            key = self._data.keys[rows[owners[own[0]]]]
            pieces.append(Labelled(key, *self._data.load(key), firsts[own], extra[own]))
        return cut(pieces, shape, self._data.frame_seconds)

    def part(self, archive: int, part: int, parts: int, key: tuple[int, ...]) -> Chunks:
        place, pool = divmod(archive, len(self._pools))
        first, every = place * parts + part, len(range(pool, self.archives, len(self._pools))) * parts
        rng = np.random.default_rng([*key, pool])
        return self._cut(self._pools[pool], rng, lambda order: order[first % len(order) :: every])

    def _some(self, rows: Whole, frames: int) -> Chunks:
        rows = (rng := np.random.default_rng(0)).permutation(rows)
        enough = max(int(np.searchsorted(self._data.lengths[rows].cumsum(), frames)) + 1, _LEAST_UTTERANCES_IN_A_SAMPLE)
        share = frames / int(self._data.lengths[rows[:enough]].sum())
        return self._cut(np.sort(rows[:enough]), rng, lambda order: order[: math.ceil(share * len(order))])

    def sample(self, frames: int) -> Chunks:
        return self._some(self._rows, frames)

    def held_out(self, frames: int) -> Chunks | None:
        return self._some(self._held_out, frames) if len(self._held_out) else None
