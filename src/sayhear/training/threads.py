"""How many threads a process, or one job of averaging, computes with."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

import torch

from sayhear.nn.device import cores
from sayhear.training.averaging import AveragingConfig


def threads_of_a_job(config: AveragingConfig) -> int:
    """It does not depend on the number of processes, as the rounding of sums depends on it."""
    return config.threads or max(cores() // config.jobs_final, 1)


@contextmanager
def with_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def job_threads(config: AveragingConfig | None) -> AbstractContextManager[None]:
    return with_threads(threads_of_a_job(config) if config else torch.get_num_threads())
