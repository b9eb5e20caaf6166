"""Scoring a task on clips that it is not trained on."""

from __future__ import annotations

import math
from collections import Counter, defaultdict

import torch

from sayhear.training.distributed.peers import ALONE, Peers
from sayhear.training.job import Scored
from sayhear.training.memory import halves_of, out_of_memory
from sayhear.training.task import B, Counts, Task, worst_of


def _tallied(task: Task[B], batch: B) -> list[Counts]:
    """In parts, if it does not fit the memory."""
    try:
        return [task.evaluate(batch)]
    except (MemoryError, RuntimeError) as error:
        if not out_of_memory(error):
            raise
    return [tallies for half in halves_of(batch) for tallies in _tallied(task, half)]


@torch.no_grad()
def validate(task: Task[B], feed: Scored[B], peers: Peers = ALONE) -> dict[str, float]:
    """The figures of all clips. Several sources also get their own, as `wer_1`, `wer_2` and so on.

    Peers take the batches in turn, so each clip counts once however many there are.
    """
    was_training, task.worst = task.model.training, []
    task.model.eval()
    own = defaultdict[int, Counter[str]](Counter)
    for source, batch in feed.batches(peers.rank, peers.size):
        for tallies in _tallied(task, batch):
            own[source].update(tallies)
    task.model.train(was_training)
    overall, by_source = Counter[str](), defaultdict[int, Counter[str]](Counter)
    gathered = peers.gather((list(own.items()), task.worst))
    for source, tallies in (pair for pairs, _ in gathered for pair in pairs):
        overall.update(tallies)
        by_source[source].update(tallies)
    task.worst = worst_of(example for _, examples in gathered for example in examples)

    figures = task.figures(overall)
    if feed.sources > 1:
        for source, part in sorted(by_source.items()):
            figures |= {f"{name}_{source + 1}": value for name, value in task.figures(part).items()}
    return {name: value for name, value in figures.items() if math.isfinite(value)}


def validate_together(task: Task[B], feed: Scored[B], name: str, peers: Peers) -> dict[str, float]:
    """From the first process. The others know the feed by its `name`, and are sent the weights."""
    peers.tell({"score": name, "weights": task.model.state_dict() if peers.size > 1 else {}})
    return validate(task, feed, peers)
