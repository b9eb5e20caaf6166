"""One optimizer update."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch

from sayhear.nn.layers import BATCH_DRAWS
from sayhear.training.config import TrainerConfig
from sayhear.training.distributed.messages import TrainingAborted
from sayhear.training.distributed.peers import ALONE, Peers
from sayhear.training.memory import Room, out_of_memory
from sayhear.training.optim.max_change import ChangeLimit
from sayhear.training.optim.summed_sgd import SummedSGD
from sayhear.training.precision import Precision
from sayhear.training.task import Counts, Position, Task


@dataclass(frozen=True)
class Update:
    """Of all processes together."""

    loss: float
    grad_norm: float
    tallies: Counts
    seconds: float = 0.0

    @property
    def applied(self) -> bool:
        return math.isfinite(self.loss) and math.isfinite(self.grad_norm)

    @property
    def overflowed(self) -> bool:
        """Only the gradient is not finite, which a lower loss scale may mend."""
        return math.isfinite(self.loss) and not self.applied


@dataclass(frozen=True)
class Piece:
    """One process's part of a step's batch."""

    batch: Any
    index: int  # of the batch in its step
    part: int = 0
    counted: bool = True  # if not, it is run only because shared batch norms need every process


def as_pieces(batches: Sequence[Any]) -> list[Piece]:
    """A process that is alone has whole batches."""
    return [own if isinstance(own, Piece) else Piece(own, index) for index, own in enumerate(batches)]


@dataclass(frozen=True)
class Setting:
    """Where an update is computed."""

    peers: Peers = ALONE
    room: Room = field(default_factory=Room)


def _seed_of(*key: int) -> int:
    return int(np.random.SeedSequence(key).generate_state(1)[0])


def seed_torch(*key: int) -> None:
    """Key torch's randomness by position in the run, so that a resumed run draws what this one would have."""
    # torch.manual_seed would also record a stack trace for each kind of device that is not in use.
    torch.default_generator.manual_seed(seed := _seed_of(*key))
    if torch.cuda.is_initialized():
        torch.cuda.manual_seed_all(seed)


def _copy_all(targets: list[torch.Tensor], sources: list[torch.Tensor]) -> None:
    """In one launch for each type, where a model may have hundreds."""
    for dtype in {own.dtype for own in sources}:
        into, given = ([own for own in tensors if own.dtype == dtype] for tensors in (targets, sources))
        torch._foreach_copy_(into, given)


class Passes:
    """Forward and backward over this process's pieces of one step."""

    def __init__(self, task: Task[Any], position: Position, seed: int, precision: Precision, setting: Setting) -> None:
        self._task, self._position, self._key = task, position, (seed, position.step)
        self._precision, self._peers, self._room = precision, setting.peers, setting.room
        self._buffers = list(task.model.buffers())
        self._before = [torch.empty_like(buffer) for buffer in self._buffers]
        _copy_all(self._before, self._buffers)

    def undo(self) -> None:
        self._task.forget()
        _copy_all(self._buffers, self._before)

    def _run(self, pieces: Sequence[Piece], loss_scale: float) -> tuple[float, float, Counter[str]]:
        totals, count, tallies = [torch.zeros(())], 0.0, Counter[str]()
        for turn, piece in enumerate(pieces):
            parts = [piece.batch] if self._peers.shares_norms else self._room.parts(piece.batch)
            for half, batch in enumerate(parts):
                self._current = batch
                seed_torch(*self._key, piece.index, *((piece.part, half) if piece.part or half else ()))
                # Processes that share their batch norms must also drop the same layers.
                BATCH_DRAWS.manual_seed(
                    _seed_of(*self._key, turn if self._peers.shares_norms else piece.index, 0, 0, 1)
                )
                with self._precision.autocast(), self._peers.norms_shared(self._task.model, piece.counted):
                    loss = self._task.loss(batch, self._position)
                self._task.backward(loss.total * (loss_scale * piece.counted))
                if piece.counted:
                    totals.append(loss.total.detach())
                    count += loss.count
                    tallies.update(loss.tallies)
        return float(sum(totals[1:], totals[0])), count, tallies

    def run(self, pieces: Sequence[Piece], loss_scale: float = 1.0) -> tuple[float, float, Counter[str]]:
        """The summed loss, its count and the tallies. Out of memory, it starts again with smaller batches."""
        while True:
            try:
                return self._run(pieces, loss_scale)
            except (MemoryError, RuntimeError) as error:
                if not out_of_memory(error):
                    raise
            self.undo()  # out here, as the error holds on to the failed pass's tensors
            if self._peers.shares_norms:
                raise TrainingAborted(
                    "a batch does not fit the memory, and cannot be split while batch norms are shared; "
                    "set trainer.sync_batch_norm=false"
                )
            self._room.overflowed(self._current)


def update(
    task: Task[Any],
    optimizer: torch.optim.Optimizer,
    batches: Sequence[Any],
    position: Position,
    config: TrainerConfig,
    seed: int,
    precision: Precision = Precision(),
    loss_scale: float = 1.0,
    setting: Setting | None = None,
) -> Update:
    """Accumulate over `batches` or `Piece`s, and step. If anything is not finite, the model stays as it was."""
    weights = [weight for group in optimizer.param_groups for weight in group["params"]]
    pieces = as_pieces(batches)
    peers, counted = (setting := setting or Setting()).peers, [piece.batch for piece in pieces if piece.counted]
    seed_torch(seed, position.step)
    task.begin_step(counted, peers.add_up)
    passes = Passes(task, position, seed, precision, setting)
    back = config.backstitch.scale if position.step % config.backstitch.every_steps == 0 else 0.0
    limited = ChangeLimit.of(task.layers(), config, position.fresh, bool(back))

    def gradient() -> Update:
        total, count, tallies = passes.run(pieces, loss_scale)
        total, count, seconds = peers.add_up([total, count, sum(batch.seconds for batch in counted)])
        if position.logged and peers.size > 1:
            gathered, tallies = peers.gather(tallies), Counter()
            for own in gathered:
                tallies.update(own)
        if not seconds:
            return Update(math.nan, math.nan, {})
        peers.add_gradients(weights)
        # Dividing once, by the count of the whole step, weighs every clip alike however uneven the batches are.
        count = count or 1.0
        divisor = loss_scale * (1.0 if isinstance(optimizer, SummedSGD) else count)
        gradients = [weight.grad for weight in weights if weight.grad is not None]
        norm = torch.nn.utils.get_total_norm(gradients, foreach=True).item() / divisor
        result = Update(total / count, norm, tallies, seconds)
        shrink = min(1.0, config.clip_norm / (norm + 1e-6)) if config.clip_norm else 1.0
        if result.applied and shrink != divisor:
            torch._foreach_mul_(gradients, shrink / divisor)
        if result.applied and config.clip_value:
            torch.nn.utils.clip_grad_value_(weights, config.clip_value)
        return result

    results, applied = list[Update](), False
    try:
        for stride in (-back, 1 + back) if back else (1.0,):
            results.append(result := gradient())
            if result.applied and limited is None:
                optimizer.step()
            elif result.applied and limited and not limited.step(optimizer, stride):
                result = replace(result, loss=math.nan)
            optimizer.zero_grad()
            if not result.applied:
                return result
        task.end_step(position)
        applied = True
        return results[0]
    finally:
        if not applied:
            passes.undo()
            if limited:
                limited.undo()
