"""What happens between two moments at which a run has one model: by default, a single update."""

from __future__ import annotations

from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

import torch

from sayhear import console
from sayhear.tasks.base import AnyBatch, Position, Tallies
from sayhear.training.averaging import Share
from sayhear.training.checkpoints import State
from sayhear.training.job import AnyJob
from sayhear.training.precision import LossScale
from sayhear.training.step import update

MOST_FAILED_STEPS_IN_A_ROW = 20
AFTER_DIVERGING = "lower the rate and give --out a new folder"
_NAMES_SHOWN, _WITHOUT_END = 200, 2**62


class Stuck(Exception):
    """Training cannot go on. The model and the state are as they were when it last could."""


@dataclass
class Turn:
    """What some updates came to. Only those that were applied have a loss."""

    losses: list[float] = field(default_factory=list)
    audio_seconds: float = 0.0
    failed_in_a_row: int = 0
    overflows: int = 0
    tallies: Tallies = field(default_factory=dict)  # of the latest update, as are the figures
    figures: dict[str, float] = field(default_factory=dict)


def take_step(
    job: AnyJob,
    optimizer: torch.optim.Optimizer,
    batches: Sequence[AnyBatch],
    position: Position,
    lr: float,
    scale: LossScale | None,
    turn: Turn,
) -> None:
    """Update the model, adapt the loss scale, and note the outcome in `turn`."""
    for group in optimizer.param_groups:
        group["lr"] = lr
    if not batches:
        turn.failed_in_a_row += 1
        return
    value, step = scale.value if scale else 1.0, position.step + 1
    result = update(job.task, optimizer, batches, position, job.config, job.seed, job.precision, value)
    if result.applied:
        if scale:
            scale.grow(job.config.loss_scale)
        turn.losses.append(result.loss)
        turn.audio_seconds += sum(batch.seconds for batch in batches)
        turn.failed_in_a_row, turn.tallies = 0, result.tallies
        turn.figures |= {"lr": lr, "grad_norm": result.grad_norm}
    elif scale and result.overflowed and scale.shrink(job.config.loss_scale):  # that is no failure
        turn.overflows += 1
        console.say(f"step {step} was skipped, as its gradient overflowed fp16; the loss scale is now {scale.value:g}")
    else:
        turn.failed_in_a_row += 1
        names = [name for batch in batches for name in batch.names]
        shown = ", ".join(names[:_NAMES_SHOWN]) + ", ..." * (len(names) > _NAMES_SHOWN)
        console.warn(f"step {step} was skipped, as its loss or gradient is not finite. Clips: {shown}")


def every_step(job: AnyJob, optimizer: torch.optim.Optimizer, state: State) -> Generator[Turn, int]:
    """Send it the run's total of steps, and it takes the next one and moves `state` on."""
    total, failed = (yield Turn()), 0
    steps: Generator[list[Any]] = job.train.visit(Share(0, state.step, _WITHOUT_END, False))
    with closing(steps):
        for batches in steps:
            turn = Turn(failed_in_a_row=failed, figures=job.dropout.apply(state.step / total))
            logged = state.step == 0 or (state.step + 1) % job.config.log_every_steps == 0 or state.step + 1 >= total
            position, lr = Position(state.step, total, logged), job.schedule_for(total).rate(state.step)
            take_step(job, optimizer, batches, position, lr, state.loss_scale, turn)
            state.step += 1
            if (failed := turn.failed_in_a_row) >= min(MOST_FAILED_STEPS_IN_A_ROW, total // 2 + 1):
                state.step -= failed
                cause = f"training has diverged; {AFTER_DIVERGING}" if batches else "no clip can be read; restore them"
                raise Stuck(f"{failed} steps in a row failed: {cause}")
            total = yield turn
