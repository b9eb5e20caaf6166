"""Parameter averaging: running a round's jobs, and making one model of theirs.

Jobs are logical. Each one's result follows from the round's model and its number alone, and results are added in the
order of those numbers, so it makes no difference which process ran which.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Generator, Iterable
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import torch

from sayhear.base import console
from sayhear.nn.weights import non_finite
from sayhear.training.averaging import Round
from sayhear.training.checkpoints import State, Tensors, copied, restore, snapshot
from sayhear.training.distributed.messages import Message, TrainingAborted
from sayhear.training.distributed.team import Team
from sayhear.training.job import AnyJob
from sayhear.training.precision import LossScale
from sayhear.training.sync import AFTER_DIVERGING, MOST_FAILED_STEPS_IN_A_ROW, Turn, take_step
from sayhear.training.task import Position

_STEPS_BEFORE_ANY_IS_TIMED = 10  # of one job


class _Abandoned(Exception):
    """A stop was asked for. A round can be long, so it is given up, to be run again."""


@dataclass(frozen=True)
class _Result:
    tensors: Tensors
    turn: Turn
    loss: float  # infinite for a job that diverged
    loss_scale: dict[str, Any] | None


def mean_of(models: list[Tensors]) -> Tensors:
    """Counters and flags are the first model's."""
    mean = {}
    for name in dict.fromkeys(name for model in models for name in model):
        first, *others = (model[name] for model in models if name in model)
        if others and first.is_floating_point():
            first = (sum((other.double() for other in others), first.double()) / (1 + len(others))).to(first.dtype)
        mean[name] = first
    return mean


def run_jobs(job: AnyJob, optimizer: torch.optim.Optimizer, order: Message, stopped: Callable[[], object]) -> Message:
    """Train the jobs that `order` names, one after another."""
    own, total, results = Round(**order["round"]), order["total"], {}
    job.task.model.train()
    for number in order["jobs"]:
        restore(order["tensors"], job.task.model, optimizer)
        scale = order["loss_scale"] and LossScale.model_validate(order["loss_scale"])
        turn = Turn(figures=job.task.begin_job(own.index, job.rate_in(own, own.first_step, total)))
        turn.figures |= job.dropout.apply(own.done)
        with closing(job.train.visit(share := own.share(number))) as steps:
            for done, batches in enumerate(steps):
                if stopped():
                    raise _Abandoned
                # All jobs take their nth step at one rate, and each step has a number of its own.
                lr = job.rate_in(own, step := own.first_step + done * own.jobs, total)
                position = Position(step + number, total, done + 1 == share.steps, own.jobs, own.fresh)
                take_step(job, optimizer, batches, position, lr, scale, turn)
                if turn.failed_in_a_row >= MOST_FAILED_STEPS_IN_A_ROW:
                    break
        tensors = copied(snapshot(job.task.model, optimizer))
        sound = turn.failed_in_a_row < min(MOST_FAILED_STEPS_IN_A_ROW, share.steps // 2 + 1) and not non_finite(tensors)
        results[number] = {
            "tensors": tensors,
            "turn": dataclasses.asdict(dataclasses.replace(turn, tallies=dict(turn.tallies))),
            "loss": math.fsum(turn.losses) / max(len(turn.losses), 1) if sound else math.inf,
            "loss_scale": scale and scale.model_dump(),
        }
    return {"results": results}


def _accepted(results: list[_Result], own: Round, state: State, tolerance: float) -> list[_Result]:
    """The best job first, and the others in their order."""
    first = state.first_loss
    if first is None:
        first = state.first_loss = next((result.turn.losses[0] for result in results if result.turn.losses), None)
    best = min(results, key=lambda result: result.loss)
    if not math.isfinite(best.loss) or (first is not None and best.loss > first + max(3 * abs(first), 10)):
        sign = f"a loss of {best.loss:.3g}, up from {first:.3g}" if math.isfinite(best.loss) else "no finite result"
        who = "its one job" if own.jobs == 1 else f"all {own.jobs} jobs"
        raise TrainingAborted(f"in iteration {own.index}, {who} diverged, with {sign}; {AFTER_DIVERGING}")
    for number, result in enumerate(results, 1):
        if result.loss > best.loss + tolerance and not own.fresh:
            console.warn(
                f"iteration {own.index}: job {number} is left out of the average, as its loss is {result.loss:.3g} "
                f"and the best is {best.loss:.3g}; if this recurs, lower the rate"
            )
    others = [result for result in results if result is not best and result.loss <= best.loss + tolerance]
    return [best] if own.fresh else [best, *others]


def _together(turns: Iterable[Turn], best: Turn) -> Turn:
    whole = Turn(tallies=best.tallies, figures=dict(best.figures))
    for turn in turns:
        whole.losses += turn.losses
        whole.overflows += turn.overflows
    return whole


def every_round(
    job: AnyJob, optimizer: torch.optim.Optimizer, state: State, team: Team, stopped: Callable[[], object]
) -> Generator[Turn, int]:
    """Send it the run's total of steps, and it runs the next round and moves `state` on, unless it is stopped."""
    assert job.plan
    model, turn = job.task.model, Turn()
    while True:
        total = yield turn
        own = job.plan.round(state.rounds, state.visits, state.step, total)
        if job.config.minutes and not state.step:
            own = dataclasses.replace(own, steps=tuple(min(steps, _STEPS_BEFORE_ANY_IS_TIMED) for steps in own.steps))
        start = copied(snapshot(model, optimizer))
        order = {"round": dataclasses.asdict(own), "total": total, "tensors": start}
        order["loss_scale"] = state.loss_scale and state.loss_scale.model_dump()
        orders = [
            order | {"jobs": list(range(first, own.jobs, team.size))} for first in range(min(team.size, own.jobs))
        ]
        try:
            answers = team.share(orders, lambda own_order: run_jobs(job, optimizer, own_order, stopped))
            found = {number: result for answer in answers for number, result in answer["results"].items()}
            results = [_Result(**found[n] | {"turn": Turn(**found[n]["turn"])}) for n in range(own.jobs)]
            accepted = _accepted(results, own, state, job.plan.config.tolerance)
        except (_Abandoned, TrainingAborted):
            restore(start, model, optimizer)
            if not stopped():  # the signal may have ended a helper first
                raise
            turn = Turn()
            continue
        restore(mean_of([result.tensors for result in accepted]), model, optimizer)
        if state.loss_scale:
            scales = (LossScale.model_validate(result.loss_scale) for result in results)
            state.loss_scale = min(scales, key=lambda scale: scale.value)
        state.rounds, state.visits, state.step = own.index + 1, state.visits + own.jobs, state.step + sum(own.steps)
        turn = _together((result.turn for result in accepted), accepted[0].turn)
        turn.audio_seconds = sum(result.turn.audio_seconds for result in results)
        turn.skipped = [own for result in results for own in result.turn.skipped]
        turn.figures |= {"iteration": own.index, "jobs": own.jobs, "jobs_averaged": len(accepted)}
