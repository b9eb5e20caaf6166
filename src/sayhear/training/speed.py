"""Estimating how many steps fit a time limit, without touching the corpus's audio."""

from __future__ import annotations

import itertools
import time
from collections.abc import Iterator

import numpy as np

from sayhear.data.loader import AudioBatch
from sayhear.training.averaging import Share
from sayhear.training.feed import TrainFeed
from sayhear.training.job import AnyJob
from sayhear.training.optim.optimizers import build_optimizer
from sayhear.training.step import update
from sayhear.training.task import Batch, Position

_TRIAL_SECONDS = 3.0
_LATE = 10**9


def _noise(feed: TrainFeed) -> Iterator[list[Batch]]:
    """Shaped like the planned batches."""
    corpus, planned, rng = feed.dataset.corpus, feed.planned(0), np.random.default_rng(0)
    for step in itertools.count():
        batches = []
        for rows, _ in itertools.islice(planned, feed.batches_in(step)):
            lengths = np.ceil(corpus.seconds[rows] * feed.loader.sample_rate).astype(np.int64)
            noise = rng.random((len(rows), lengths.max()), np.float32) - 0.5
            batches.append(Batch(AudioBatch(noise, lengths, rows, 0.0), [corpus[row] for row in rows.tolist()]))
        yield batches


def steps_in_time(job: AnyJob) -> int:
    """Time a few steps of one process. This changes the model's weights."""
    feed, optimizer = job.train, build_optimizer(job.optimizer, job.task.model)
    steps = _noise(feed) if isinstance(feed, TrainFeed) else itertools.cycle(feed.visit(Share(0, 0, 100, False)))
    job.task.model.train()
    times: list[float] = []
    while len(times) < 3 or sum(times) < _TRIAL_SECONDS:
        batches = next(steps)
        started = time.monotonic()
        # A position late in a long run, where no first stage makes the step cheaper.
        position = Position(_LATE + len(times), _LATE + len(times) + 1)
        update(job.task, optimizer, batches, position, job.config, job.seed, job.precision)
        times.append(time.monotonic() - started)
    # The first steps also set kernels up.
    fitting = max(int(60 * (job.config.minutes or 0) / np.mean(times[len(times) // 3 :])), 1)
    return min(fitting, job.step_limit() or fitting)
