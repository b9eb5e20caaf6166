"""Which chunks each job gets: a visit is one share of one archive."""

from __future__ import annotations

import math
from collections.abc import Generator, Iterator

import numpy as np

from sayhear.tasks.hybrid.chunks import Chunks, ChunkSource
from sayhear.training.averaging import Share, Visits

_SCORED_LABELS_AT_ONCE = 1024


def in_batches(chunks: Chunks, context: tuple[int, int]) -> Iterator[Chunks]:
    """All of them, mixed, in batches of a size that is quick to score."""
    order = np.random.default_rng(0).permutation(len(chunks))
    order = order[np.lexsort(chunks.extra[order].T)]
    for rows in np.array_split(order, min(math.ceil(chunks.real.size / _SCORED_LABELS_AT_ONCE), len(order))):
        yield from chunks.batches(rows, context)


class ChunkFeed:
    def __init__(
        self, source: ChunkSource, visits_per_archive: int, steps_per_visit: int, sample_frames: int, seed: int
    ) -> None:
        self.source, self._parts, self._steps = source, visits_per_archive, steps_per_visit
        self._sample_frames, self._seed = sample_frames, seed
        self._visits_per_epoch = source.archives * visits_per_archive
        self.steps_per_epoch = self._visits_per_epoch * steps_per_visit

    def preload(self) -> None:
        """Every utterance was read when it was checked."""

    def visits(self, steps: int | None) -> Visits:
        """New layers get batches of half the size."""
        return Visits(self._steps, 2 * self._steps, self._visits_per_epoch)

    def chunks_of(self, visit: int) -> Chunks:
        turn, archive = divmod(visit, self.source.archives)
        return self.source.part(archive, turn % self._parts, self._parts, (self._seed, turn // self._parts))

    def first_chunks(self, archives: int) -> Iterator[Chunks]:
        """All that the first so many archives hold."""
        for archive in range(min(archives, self.source.archives)):
            for part in range(self._parts):
                yield from in_batches(self.chunks_of(part * self.source.archives + archive), self.source.shape.context)

    def visit(self, share: Share) -> Generator[list[Chunks]]:
        """The visit is divided evenly, so no last batch is left over."""
        chunks, rng = self.chunks_of(share.visit), np.random.default_rng([self._seed, share.visit, 1])
        steps = 2 * self._steps if share.fresh else self._steps
        order = np.resize(rng.permutation(len(chunks)), max(len(chunks), steps))
        batches = np.array_split(order[np.lexsort(chunks.extra[order].T)], steps)
        for index in rng.permutation(steps)[: share.steps]:
            yield list(chunks.batches(batches[index], self.source.shape.context))

    def calibration(self) -> Iterator[Chunks]:
        return in_batches(self.source.sample(self._sample_frames), self.source.shape.context)


class ScoredChunks:
    sources = 1

    def __init__(self, chunks: Chunks, context: tuple[int, int]) -> None:
        self._batches = list(in_batches(chunks, context))
        self.clips, self.seconds = len(chunks.names), chunks.seconds

    def batches(self, rank: int = 0, size: int = 1) -> Iterator[tuple[int, Chunks]]:
        return ((0, batch) for batch in self._batches[rank::size])
