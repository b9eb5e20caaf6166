"""All that the trainer is given: a task, where its batches come from, and the settings."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import Any, Generic, Protocol, TypeVar

from sayhear.training.averaging import Round, RoundPlan, Share, Visits
from sayhear.training.checkpoints import State
from sayhear.training.config import TrainerConfig
from sayhear.training.length import step_limit
from sayhear.training.memory import Room
from sayhear.training.optim.dropout_schedule import DropoutSchedule
from sayhear.training.optim.optimizers import OptimizerConfig
from sayhear.training.optim.schedules import Schedule, ScheduleConfig
from sayhear.training.precision import Precision
from sayhear.training.task import B, Task

B_co = TypeVar("B_co", covariant=True)


class Feed(Protocol[B]):
    """The batches of each step, as a pure function of the position in the run."""

    steps_per_epoch: int

    def preload(self) -> None: ...
    def visits(self, steps: int | None) -> Visits: ...
    def visit(self, share: Share) -> Generator[list[B]]: ...
    def calibration(self) -> Iterator[B]:
        """A fixed sample of the training data."""


class Scored(Protocol[B_co]):
    clips: int
    seconds: float
    sources: int

    def batches(self, rank: int = 0, size: int = 1) -> Iterator[tuple[int, B_co]]:
        """That process's turn of the batches, each with the number of the one source that it comes from."""


F = TypeVar("F", bound=Feed[Any], covariant=True)
S = TypeVar("S", bound=Scored[Any], covariant=True)


@dataclass(frozen=True)
class Job(Generic[F, S]):
    task: Task[Any]
    train: F
    valid: S | None
    config: TrainerConfig
    optimizer: OptimizerConfig
    schedule: ScheduleConfig
    seed: int
    precision: Precision = Precision()
    record_clips: Callable[[Path, int], None] | None = None  # in the model's folder, as of a step
    seen: S | None = None  # some of the training data, scored as `valid` is
    all_valid: S | None = None  # for the final model, if `valid` is only a sample that is quick to score

    @cached_property
    def plan(self) -> RoundPlan | None:
        if (averaging := (config := self.config).averaging) is None:
            return None
        epochs = None if config.steps or config.minutes else config.epochs
        return RoundPlan(averaging, self.train.visits(averaging.steps), epochs, self.task.growth_rounds)

    @property
    def scored(self) -> dict[str, Scored[Any] | None]:
        """By the names that processes know them by."""
        return {"valid": self.valid, "seen": self.seen, "all_valid": self.all_valid or self.valid}

    @cached_property
    def room(self) -> Room:
        return Room()

    @cached_property
    def dropout(self) -> DropoutSchedule:
        return DropoutSchedule(self.config.dropout_schedule, self.config.dropout_per_frame, self.task.dropouts())

    def step_limit(self, state: State | None = None) -> int | None:
        """The step at which a run that has come to `state` ends, if time does not end it first."""
        if not (self.plan and self.plan.rounds):
            return step_limit(self.config, self.train.steps_per_epoch)
        state = state or State()
        return state.step + sum(sum(own.steps) for own in self.plan.rest(state.rounds, state.visits, state.step))

    def epochs_in(self, steps: int) -> float:
        if self.plan is None:
            return steps / self.train.steps_per_epoch
        visits = self.plan.visits
        done = (
            sum(own.steps) / (visits.fresh_steps if own.fresh else visits.steps) for own in self.plan.rest(total=steps)
        )
        return sum(done) / visits.per_epoch

    @cached_property
    def schedule_for(self) -> Callable[[int], Schedule]:
        """Takes the run's total of steps, which changes only under a time limit."""
        timed, epoch_steps = self.config.minutes is not None, self.train.steps_per_epoch
        return lru_cache(1)(
            partial(Schedule.of, self.schedule, self.optimizer.lr, timed=timed, epoch_steps=epoch_steps)
        )

    def rate_in(self, own: Round, step: int, total: int) -> float:
        """A job's rate. Averaging divides its progress by the number of jobs, which this makes up for."""
        assert self.plan
        schedule, power = self.schedule_for(total), self.plan.config.rate_power
        if power is None:  # an adaptive optimizer's steps do not shrink with the noise, so it gains less
            power = 1.0 if self.optimizer.name.endswith("sgd") else 0.5
        if self.schedule.shape == "geometric" and self.plan.rounds and step >= schedule.warmup:
            return float(own.jobs**power * schedule.geometric(1.0 if own.last else own.done))
        return float(own.jobs**power * schedule.rate(step))

    def peak_rate(self, total: int) -> float:
        """The highest rate that an update really uses."""
        if self.plan is None:
            return self.schedule_for(total).peak
        rounds = self.plan.rest(total=total)
        ends = ((own, step) for own in rounds for step in (own.first_step, own.first_step + sum(own.steps) - 1))
        return max(self.rate_in(own, step, total) for own, step in ends)


AnyJob = Job[Feed[Any], Scored[Any]]
