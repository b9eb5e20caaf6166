"""Scoring a task on clips that it is not trained on."""

from __future__ import annotations

import math
from collections import Counter, defaultdict

import torch

from sayhear.tasks.base import B, Task
from sayhear.training.job import Scored


@torch.no_grad()
def validate(task: Task[B], feed: Scored[B]) -> dict[str, float]:
    """The figures of all clips. Several sources also get their own, as `wer_1`, `wer_2` and so on."""
    was_training = task.model.training
    task.model.eval()
    overall: Counter[str] = Counter()
    by_source: defaultdict[int, Counter[str]] = defaultdict(Counter)
    for source, batch in feed:
        overall.update(tallies := task.evaluate(batch))
        by_source[source].update(tallies)
    task.model.train(was_training)

    figures = task.figures(overall)
    if feed.sources > 1:
        for source, own in by_source.items():
            figures |= {f"{name}_{source + 1}": value for name, value in task.figures(own).items()}
    return {name: value for name, value in figures.items() if math.isfinite(value)}
