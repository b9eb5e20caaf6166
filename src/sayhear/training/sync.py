"""What happens between two moments at which a run has one model: by default, a single update."""

from __future__ import annotations

import dataclasses
import math
import time
from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

import torch

from sayhear.base import console
from sayhear.training.averaging import Share
from sayhear.training.checkpoints import State, snapshot
from sayhear.training.distributed.dealing import pieces
from sayhear.training.distributed.messages import TrainingAborted
from sayhear.training.distributed.peers import ALONE, Peers
from sayhear.training.feed import TrainFeed
from sayhear.training.job import AnyJob
from sayhear.training.precision import LossScale
from sayhear.training.step import Passes, Piece, Setting, as_pieces, update
from sayhear.training.task import Counts, Position

MOST_FAILED_STEPS_IN_A_ROW = 20
AFTER_DIVERGING = "lower the rate and give --out a new folder"
_NAMES_SHOWN, _WITHOUT_END = 200, 2**62
_STEPS_WORTH_A_TRIAL, _MINUTES_WORTH_A_TRIAL = 100, 5


@dataclass
class Turn:
    """What some updates came to. Only those that were applied have a loss."""

    losses: list[float] = field(default_factory=list)
    audio_seconds: float = 0.0
    waiting_seconds: float = 0.0  # for batches
    failed_in_a_row: int = 0
    overflows: int = 0
    skipped: list[tuple[int, list[str]]] = field(default_factory=list)  # steps that were not finite, with their clips
    tallies: Counts = field(default_factory=dict)  # of the latest update, as are the figures
    figures: dict[str, float] = field(default_factory=dict)


def take_step(
    job: AnyJob,
    optimizer: torch.optim.Optimizer,
    batches: Sequence[Any],
    position: Position,
    lr: float,
    scale: LossScale | None,
    turn: Turn,
    peers: Peers = ALONE,
) -> None:
    """Update the model, adapt the loss scale, and note the outcome in `turn`. All peers come to the same."""
    for group in optimizer.param_groups:
        group["lr"] = lr
    value, step, setting = scale.value if scale else 1.0, position.step + 1, Setting(peers, job.room)
    result = update(job.task, optimizer, batches, position, job.config, job.seed, job.precision, value, setting)
    if result.applied:
        if scale:
            scale.grow(job.config.loss_scale)
        turn.losses.append(result.loss)
        turn.audio_seconds += result.seconds
        turn.failed_in_a_row, turn.tallies = 0, result.tallies
        turn.figures |= {"lr": lr, "grad_norm": result.grad_norm}
    elif scale and result.overflowed and scale.shrink(job.config.loss_scale):  # that is no failure
        turn.overflows += 1
        if not peers.rank:
            console.say(
                f"step {step} was skipped, as its gradient overflowed fp16; the loss scale is now {scale.value:g}"
            )
    else:
        turn.failed_in_a_row += 1
        own = [piece.batch for piece in as_pieces(batches) if piece.counted]
        names = [name for found in peers.gather([name for batch in own for name in batch.names]) for name in found]
        if names and not peers.rank:
            turn.skipped.append((step, names[:_NAMES_SHOWN]))
            shown = ", ".join(names[:_NAMES_SHOWN]) + ", ..." * (len(names) > _NAMES_SHOWN)
            console.warn(f"step {step} was skipped, as its loss or gradient is not finite. Clips: {shown}")


def try_largest(job: AnyJob, steps_left: float) -> None:
    """Find out at once, and not days into the run, whether the largest batch fits. The model stays as it is."""
    long = steps_left >= _STEPS_WORTH_A_TRIAL and (job.config.minutes or math.inf) >= _MINUTES_WORTH_A_TRIAL
    if isinstance(feed := job.train, TrainFeed) and long and (batch := feed.largest()):
        late = Position(_WITHOUT_END - 1, _WITHOUT_END)  # where no first stage makes a step cheaper
        job.task.model.train()
        passes = Passes(job.task, late, job.seed, job.precision, Setting(room=job.room))
        passes.run([Piece(batch, 0)])
        passes.undo()


def steps_from(job: AnyJob, step: int, peers: Peers) -> Generator[list[Any]]:
    """This process's batches of each step."""
    if peers.size == 1:
        return job.train.visit(Share(0, step, _WITHOUT_END, False))
    assert isinstance(job.train, TrainFeed)
    # With shared norms, that makes the update that of one process.
    return pieces(job.train, job.task, step, peers, split_all=peers.shares_norms and job.config.replicas == 1)


def every_step(job: AnyJob, optimizer: torch.optim.Optimizer, state: State, team: Peers) -> Generator[Turn, int]:
    """Send it the run's total of steps, and it takes the next one and moves `state` on."""
    total, failed = (yield Turn()), 0
    while True:
        # The first process takes a run's first step alone, as that may fit some weights to its whole batch.
        if (peers := team if state.step else ALONE).size > 1:
            peers.tell({"begin": state.step, "total": total, "tensors": snapshot(job.task.model, optimizer)})
        with closing(steps_from(job, state.step, peers)) as steps:
            while peers is team or not state.step:
                turn = Turn(failed_in_a_row=failed, figures=job.dropout.apply(state.step / total))
                logged = (
                    state.step == 0 or (state.step + 1) % job.config.log_every_steps == 0 or state.step + 1 >= total
                )
                position, lr = Position(state.step, total, logged), job.schedule_for(total).rate(state.step)
                scale = state.loss_scale and state.loss_scale.model_dump()
                peers.tell({"position": dataclasses.asdict(position), "lr": lr, "loss_scale": scale})
                started, batches = time.monotonic(), next(steps)
                turn.waiting_seconds = time.monotonic() - started
                take_step(job, optimizer, batches, position, lr, state.loss_scale, turn, peers)
                state.step += 1
                if (failed := turn.failed_in_a_row) >= min(MOST_FAILED_STEPS_IN_A_ROW, total // 2 + 1):
                    state.step -= failed
                    diverged = f"training has diverged; {AFTER_DIVERGING}"
                    cause = diverged if turn.skipped else "no clip can be read; restore them"
                    raise TrainingAborted(f"{failed} steps in a row failed: {cause}")
                total = yield turn
