"""Dealing each step's batches out to the processes that share it."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass, replace

from sayhear.data.loader import AudioBatch
from sayhear.training.distributed.messages import TrainingAborted
from sayhear.training.distributed.peers import Peers
from sayhear.training.feed import Rows, TrainFeed, with_clips
from sayhear.training.step import Piece
from sayhear.training.task import Batch, Task

_SECONDS_TO_CHOOSE_FROM = 60.0


@dataclass(frozen=True)
class Hand:
    """Part so-and-so of a step's batch."""

    index: int
    part: int = 0
    parts: int = 1


def hands(batches: int, usual: int, rank: int, size: int, split_all: bool) -> list[Hand]:
    """Whole batches go round in turn. If a `usual` step has fewer than there are processes, several split each."""
    if split_all:
        return [Hand(index, rank, size) for index in range(batches)]
    if usual >= size:
        return [Hand(index) for index in range(rank, batches, size)]
    part, index = divmod(rank, batches)
    return [Hand(index, part, len(range(index, size, batches)))]


def pieces(
    feed: TrainFeed, task: Task[Batch], first_step: int, peers: Peers, split_all: bool
) -> Generator[list[Piece]]:
    """This process's pieces of each step, without end. It reads no other clips for them."""
    stand_in = functools.cache(lambda: _stand_in(feed, task))

    def batch_of(audio: AudioBatch | None) -> Batch | None:
        batch = None if audio is None else with_clips(feed.dataset, audio)
        return batch if batch and (not peers.shares_norms or task.can_run(batch)) else None

    def planned() -> Iterator[tuple[Rows, int]]:
        batches = feed.planned(first_step)
        for step in itertools.count(first_step):
            whole = list(itertools.islice(batches, feed.batches_in(step)))
            for hand in hands(len(whole), feed.accumulate, peers.rank, peers.size, split_all):
                rows, key = whole[hand.index]
                yield rows[hand.part :: hand.parts], key

    with closing(feed.loader.stream(planned())) as stream:
        for step in itertools.count(first_step):
            found = [
                (hand, batch_of(next(stream)))
                for hand in hands(feed.batches_in(step), feed.accumulate, peers.rank, peers.size, split_all)
            ]
            # Every process must make as many passes as the first if they share norms, and pad a split batch alike.
            sizes = peers.gather([(hand.index, batch and batch.audio.samples.shape) for hand, batch in found])
            own: list[Piece] = []
            for hand, batch in found:
                shapes = [shape for listed in sizes for index, shape in listed if index == hand.index and shape]
                if batch:
                    audio = batch.audio.padded(max(width for _, width in shapes)) if peers.shares_norms else batch.audio
                    share = len(batch.clips) / sum(clips for clips, _ in shapes)
                    own.append(Piece(replace(batch, audio=audio, share=share), hand.index, hand.part))
                elif peers.shares_norms:
                    own.append(stand_in())
            yield own + [stand_in() for _ in range((len(sizes[0]) - len(own)) * peers.shares_norms)]


def _stand_in(feed: TrainFeed, task: Task[Batch]) -> Piece:
    if (batch := next(filter(task.can_run, feed.sample(_SECONDS_TO_CHOOSE_FROM)), None)) is None:
        raise TrainingAborted("no clip can be read; restore them")
    while half := next(filter(task.can_run, batch.halves()), None):
        batch = half
    return Piece(batch, 0, counted=False)
