"""The two ways to move a run forward: data parallelism, a step at a time, and model averaging, a round at a time.

Each has a class for the leading process, and a function that the other processes run.
"""

from __future__ import annotations

import dataclasses
import math
import time
from collections.abc import Callable, Generator, Mapping
from contextlib import ExitStack, closing
from typing import Any, Protocol

from sayhear.base import console
from sayhear.base.errors import Interrupted
from sayhear.base.results import TrainResult
from sayhear.nn.weights import non_finite
from sayhear.training.averaging import JobData, Round
from sayhear.training.checkpoints import Tensors, copied, restore, snapshot
from sayhear.training.distributed.messages import (
    BeginSteps,
    Finished,
    JobResult,
    RunJobs,
    Stopped,
    TakeStep,
    Validate,
)
from sayhear.training.distributed.process_group import SINGLE_PROCESS, ProcessGroup, TorchGroup, sharded_steps
from sayhear.training.distributed.worker_pool import WorkerPool
from sayhear.training.interrupts import stop_requests
from sayhear.training.loaders import TrainLoader
from sayhear.training.setup import AFTER_DIVERGING, AnySetup, EvalBatches, State, StepResult, TrainingAborted
from sayhear.training.step import ENDLESS, Stepper
from sayhear.training.task import Position
from sayhear.training.validation import validate

_MOST_FAILED_STEPS_IN_A_ROW = 20
_FIRST_TIMED_STEPS = 10  # of each job in the first round of a run that has a time limit


class Strategy(Protocol):
    def advance(self, state: State, total: int) -> StepResult:
        """Train up to the next moment at which the run has one model, and move `state` there.

        `total` is the number of steps that the run is expected to have at its end.
        """

    def close(self) -> None: ...


class DataParallel:
    """Each step is one update, whose batches are shared among the processes of a group. One process is such a group."""

    def __init__(self, stepper: Stepper, group: ProcessGroup) -> None:
        self._stepper = stepper
        self._setup = stepper.setup
        self._group = group
        self._batches: Generator[list[Any]] | None = None
        self._failed_in_a_row = 0

    def advance(self, state: State, total: int) -> StepResult:
        setup, step = self._setup, state.step
        # The leader takes a run's first step alone, as that step may fit some weights to its whole batch.
        group = self._group if step else SINGLE_PROCESS
        if self._batches is None:
            if group.size > 1:
                group.broadcast(BeginSteps(step, total, snapshot(setup.task.model, self._stepper.rules)))
            self._batches = _batches_from(step, setup, group)

        logged = step == 0 or (step + 1) % setup.config.log_every_steps == 0 or step + 1 >= total
        position = Position(step, total, logged)
        lr = setup.schedule_for(total).rate(step)
        group.broadcast(TakeStep(position, lr, state.loss_scale))
        result = StepResult(failed_in_a_row=self._failed_in_a_row, metrics=setup.dropout.apply(step / total))
        started = time.monotonic()
        batches = next(self._batches)
        result.waiting_seconds = time.monotonic() - started
        self._stepper.step(batches, position, lr, state.loss_scale, result, group)
        state.step += 1
        if group is not self._group:
            self.close()  # from the next step on, the batches are sharded

        failed = self._failed_in_a_row = result.failed_in_a_row
        if failed >= min(_MOST_FAILED_STEPS_IN_A_ROW, total // 2 + 1):
            state.step -= failed
            diverged = f"training has diverged; {AFTER_DIVERGING}"
            cause = diverged if result.skipped else "no clip can be read; restore them"
            raise TrainingAborted(f"{failed} steps in a row failed: {cause}")
        return result

    def close(self) -> None:
        if self._batches is not None:
            self._batches.close()
            self._batches = None


def _batches_from(step: int, setup: AnySetup, group: ProcessGroup) -> Generator[list[Any]]:
    """This process's batches of each step from `step` on."""
    if group.size == 1:
        return setup.train.visit(JobData(0, step, ENDLESS, False))
    assert isinstance(setup.train, TrainLoader)
    # With shared batch norms, splitting every batch among all processes gives the update of a single process.
    split_all = group.shares_norms and setup.config.replicas == 1
    return sharded_steps(setup.train, setup.task, step, group, split_all)


def work_on_steps(setup: AnySetup, eval_sets: Mapping[str, EvalBatches[Any] | None], group: TorchGroup) -> TrainResult:
    """Carry out the orders of the leader's `DataParallel` until the run ends.

    A stop signal that this process receives is passed on to the leader, which then saves the run.
    """
    model = setup.task.model.train()
    stepper = Stepper(setup)
    with stop_requests() as group.signals, ExitStack() as stack:
        while True:
            match group.receive():
                case BeginSteps(step, total, tensors):
                    restore(tensors, model, stepper.rules)
                    stepper.try_largest_batch(total - step + 1)
                    batches = stack.enter_context(closing(_batches_from(step, setup, group)))
                case TakeStep(position, lr, loss_scale):
                    setup.dropout.apply(position.step / position.total)
                    stepper.step(next(batches), position, lr, loss_scale, StepResult(), group)
                case Validate(name, weights):
                    eval_set = eval_sets[name]
                    assert eval_set
                    model.load_state_dict(weights)
                    with setup.precision.autocast(name != "test"):
                        validate(setup.task, eval_set, group)
                case Stopped(signal_number):
                    raise Interrupted("Stopped.", signal_number)
                case Finished(result):
                    return result


class _RoundAbandoned(Exception):
    """A stop was asked for. A round can take long, so it is given up and run again on resuming."""


class ModelAveraging:
    """In each round, several jobs train from the same model on different data, and their models are averaged.

    A job's result depends only on the round's model and the job's number, and results are added in the order of those
    numbers. So it makes no difference which process runs which job.
    """

    def __init__(self, stepper: Stepper, pool: WorkerPool, stopped: Callable[[], object]) -> None:
        assert stepper.setup.plan
        self._stepper = stepper
        self._plan = stepper.setup.plan
        self._pool = pool
        self._stopped = stopped

    def advance(self, state: State, total: int) -> StepResult:
        """If a stop is asked for during the round, the model and `state` stay as they were."""
        setup, rules = self._stepper.setup, self._stepper.rules
        round_ = self._plan.round(state.rounds, state.visits, state.step, total)
        if setup.config.minutes and not state.step:
            round_ = dataclasses.replace(round_, steps=tuple(min(steps, _FIRST_TIMED_STEPS) for steps in round_.steps))
        start = copied(snapshot(setup.task.model, rules))
        orders = [
            RunJobs(round_, list(range(process, round_.jobs, self._pool.size)), total, start, state.loss_scale)
            for process in range(min(self._pool.size, round_.jobs))
        ]
        try:
            jobs = self._pool.run(orders, lambda order: run_jobs(self._stepper, order, self._stopped))
            accepted = self._accepted(jobs, round_, state)
        except (_RoundAbandoned, TrainingAborted):
            restore(start, setup.task.model, rules)
            if self._stopped():  # the signal may have ended a worker first
                return StepResult()
            raise
        restore(_mean_of([job.tensors for job in accepted]), setup.task.model, rules)

        scales = [job.loss_scale for job in jobs if job.loss_scale]
        state.loss_scale = min(scales, key=lambda scale: scale.value, default=None)
        state.rounds = round_.index + 1
        state.visits += round_.jobs
        state.step += sum(round_.steps)
        best = accepted[0].result
        return StepResult(
            losses=[loss for job in accepted for loss in job.result.losses],
            audio_seconds=sum(job.result.audio_seconds for job in jobs),
            overflows=sum(job.result.overflows for job in accepted),
            skipped=[step for job in jobs for step in job.result.skipped],
            counts=best.counts,
            metrics=best.metrics | {"iteration": round_.index, "jobs": round_.jobs, "jobs_averaged": len(accepted)},
        )

    def _accepted(self, jobs: list[JobResult], round_: Round, state: State) -> list[JobResult]:
        """The jobs to average: the best one first, then the others in order. Aborts if even the best diverged."""
        if state.first_loss is None:
            state.first_loss = next((job.result.losses[0] for job in jobs if job.result.losses), None)
        first = state.first_loss
        best = min(jobs, key=lambda job: job.loss)
        if not math.isfinite(best.loss) or (first is not None and best.loss > first + max(3 * abs(first), 10)):
            sign = f"a loss of {best.loss:.3g}, up from {first:.3g}" if math.isfinite(best.loss) else "no finite result"
            who = "its one job" if round_.jobs == 1 else f"all {round_.jobs} jobs"
            raise TrainingAborted(f"in iteration {round_.index}, {who} diverged, with {sign}; {AFTER_DIVERGING}")
        if round_.new_layers:
            return [best]
        accepted = [best]
        for job in jobs:
            if job.loss > best.loss + self._plan.config.tolerance:
                console.warn(
                    f"iteration {round_.index}: job {job.number + 1} is left out of the average, as its loss is "
                    f"{job.loss:.3g} and the best is {best.loss:.3g}; if this recurs, lower the rate"
                )
            elif job is not best:
                accepted.append(job)
        return accepted

    def close(self) -> None:
        return


def run_jobs(stepper: Stepper, order: RunJobs, stopped: Callable[[], object]) -> list[JobResult]:
    """Train the jobs that `order` names, one after another."""
    setup, round_, total = stepper.setup, order.round, order.total
    model = setup.task.model.train()
    jobs = []
    for number in order.jobs:
        restore(order.tensors, model, stepper.rules)
        scale = order.loss_scale and dataclasses.replace(order.loss_scale)
        result = StepResult()
        for rule in stepper.rules:
            result.metrics |= rule.begin_job(round_.index, setup.rate_in(round_, round_.first_step, total))
        result.metrics |= setup.dropout.apply(round_.done)

        data = round_.job_data(number)
        with closing(setup.train.visit(data)) as steps:
            for done, batches in enumerate(steps):
                if stopped():
                    raise _RoundAbandoned
                # All jobs take their nth step at the same rate, but each of those steps has a number of its own.
                step = round_.first_step + done * round_.jobs
                position = Position(step + number, total, done + 1 == data.steps, round_.jobs, round_.new_layers)
                stepper.step(batches, position, setup.rate_in(round_, step, total), scale, result)
                if result.failed_in_a_row >= _MOST_FAILED_STEPS_IN_A_ROW:
                    break

        tensors = copied(snapshot(model, stepper.rules))
        gave_up = result.failed_in_a_row >= min(_MOST_FAILED_STEPS_IN_A_ROW, data.steps // 2 + 1)
        loss = math.inf if gave_up or non_finite(tensors) else math.fsum(result.losses) / max(len(result.losses), 1)
        jobs.append(JobResult(number, tensors, result, loss, scale))
    return jobs


def _mean_of(models: list[Tensors]) -> Tensors:
    """The mean of each floating-point tensor. Counters and flags are taken from the first model."""
    mean = {}
    for name in dict.fromkeys(name for model in models for name in model):
        first, *others = (model[name] for model in models if name in model)
        if others and first.is_floating_point():
            first = (sum((other.double() for other in others), first.double()) / (1 + len(others))).to(first.dtype)
        mean[name] = first
    return mean
