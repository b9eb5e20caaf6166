"""The plan of model averaging: how many jobs each round has, and which data they visit.

In a round, every job starts from the same model and trains on one visit's data. Their models are then averaged.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from sayhear.base.schema import Config


class AveragingConfig(Config):
    jobs_initial: int = Field(1, ge=1, le=4096)
    """Jobs in the first round."""
    jobs_final: int = Field(8, ge=1, le=4096)
    """Jobs in the last round."""
    jobs_step: PositiveInt = 1
    """Job counts above this are multiples of it."""
    steps: PositiveInt | None = None
    """Steps per job and round, by default 50 or an epoch if that is less."""
    rate_power: float | None = Field(None, ge=0, le=1)
    """The rate is multiplied by the job count to this power, by default 1 for SGD and otherwise 0.5."""
    tolerance: PositiveFloat = 1.0
    """A job is left out if its loss exceeds the best job's by more than this."""
    best_first: bool = True
    """Take the best job instead of the mean in the first round and when a layer is added."""
    processes: PositiveInt | None = None
    """By default, as many as the jobs and the cores or GPUs allow."""
    threads: PositiveInt | None = None
    """Threads per job, by default the cores divided by `jobs_final`."""

    @model_validator(mode="after")
    def _rises(self) -> Self:
        if self.jobs_initial > self.jobs_final:
            raise ValueError(f"the jobs would fall from {self.jobs_initial} to {self.jobs_final}; raise the final ones")
        return self


@dataclass(frozen=True)
class Visits:
    """How the training data is divided into visits. A visit is the data that one job trains on in one round."""

    steps: int  # of one visit
    new_layer_steps: int  # the same while layers are new, when batches may be smaller
    per_epoch: float

    def length(self, new_layers: bool) -> int:
        return self.new_layer_steps if new_layers else self.steps


@dataclass(frozen=True)
class JobData:
    """Which data one job trains on. A loader finds it by `visit` or by `first_step`, whichever it counts in."""

    visit: int
    first_step: int
    steps: int
    new_layers: bool


@dataclass(frozen=True)
class Round:
    index: int
    first_step: int
    first_visit: int
    steps: tuple[int, ...]  # of each job
    done: float  # the share of the run's data that earlier rounds have seen
    last: bool
    new_layers: bool  # the model has layers that were not trained yet

    @property
    def jobs(self) -> int:
        return len(self.steps)

    def job_data(self, job: int) -> JobData:
        first_step = self.first_step + sum(self.steps[:job])
        return JobData(self.first_visit + job, first_step, self.steps[job], self.new_layers)


def models_to_combine(rounds: int, visits_per_epoch: float, max_models: int, jobs_final: int) -> list[int]:
    """The models that Kaldi would combine, each as its number of rounds. They span half an epoch or `max_models`."""
    span = min(int(visits_per_epoch // jobs_final) // 2 + 1, rounds // 2)
    if span <= max_models:
        return list(range(rounds - min(max_models, rounds // 2) + 1, rounds + 1))
    return sorted({*range(rounds - span + 1, rounds, span // max_models), rounds})


class RoundPlan:
    """The rounds of a run. The number of jobs rises from `jobs_initial` to `jobs_final`."""

    def __init__(
        self, config: AveragingConfig, visits: Visits, epochs: float | None, growth_rounds: tuple[int, ...] = ()
    ) -> None:
        """With `epochs`, the run has Kaldi's number of rounds. Without, it ends at the step that it is told."""
        self.config = config
        self.visits = visits
        self._growth = growth_rounds
        self.total_visits = max(int((epochs or 0) * visits.per_epoch), 1)
        self.rounds = max(2 * self.total_visits // (config.jobs_initial + config.jobs_final), 1) if epochs else None

    def _rounded(self, jobs: float) -> int:
        step = self.config.jobs_step
        return int(0.5 + jobs) if jobs < step else int(0.5 + jobs / step) * step

    def round(self, index: int, visit: int, step: int, total: int) -> Round:
        """The round that follows so many rounds, visits and steps, in a run of `total` steps."""
        first, final = self.config.jobs_initial, self.config.jobs_final
        new_layers = self.config.best_first and (index == 0 or index in self._growth)
        each = self.visits.length(new_layers)
        if self.rounds:
            jobs = self._rounded(first + (final - first) * index / self.rounds)
            last = index + 1 >= self.rounds
            return Round(index, step, visit, (each,) * jobs, visit / self.total_visits, last, new_layers)
        # Jobs that rise evenly from round to round rise with the square root of the data seen.
        jobs = min(self._rounded(math.sqrt(first**2 + (final**2 - first**2) * step / total)), total - step)
        taken = min(jobs * each, total - step)
        steps = tuple(len(range(job, taken, jobs)) for job in range(jobs))
        return Round(index, step, visit, steps, step / total, step + taken >= total, new_layers)

    def rest(self, index: int = 0, visit: int = 0, step: int = 0, total: int = 0) -> Iterator[Round]:
        """All rounds from round number `index` on."""
        while (index < self.rounds) if self.rounds else (step < total):
            round_ = self.round(index, visit, step, total)
            yield round_
            index += 1
            visit += round_.jobs
            step += sum(round_.steps)

    def to_combine(self, max_models: int) -> list[int]:
        """The rounds after which the model is kept for combining. It must have all of its layers by then."""
        assert self.rounds
        chosen = models_to_combine(self.rounds, self.visits.per_epoch, max_models, self.config.jobs_final)
        return [model for model in chosen if model > max(self._growth, default=0)]
