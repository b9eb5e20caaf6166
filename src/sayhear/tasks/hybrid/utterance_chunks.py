"""Chunks that are cut from utterances as they are needed, so that none is ever written."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from sayhear.tasks.hybrid.chunks import Chunks, ChunkShape, Floats, Labelled, Targets, Whole, cut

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
