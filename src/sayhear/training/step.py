"""One optimizer update."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from sayhear.tasks.base import B, Position, Tallies, Task
from sayhear.training.config import TrainerConfig
from sayhear.training.max_change import ChangeLimit
from sayhear.training.precision import Precision
from sayhear.training.summed_sgd import SummedSGD


@dataclass(frozen=True)
class Update:
    loss: float
    grad_norm: float
    tallies: Tallies

    @property
    def applied(self) -> bool:
        return math.isfinite(self.loss) and math.isfinite(self.grad_norm)

    @property
    def overflowed(self) -> bool:
        """Only the gradient is not finite, which a lower loss scale may mend."""
        return math.isfinite(self.loss) and not self.applied


def seed_torch(*key: int) -> None:
    """Key torch's randomness by position in the run, so that a resumed run draws what this one would have."""
    # torch.manual_seed would also record a stack trace for each kind of device that is not in use.
    torch.default_generator.manual_seed(seed := int(np.random.SeedSequence(key).generate_state(1)[0]))
    if torch.cuda.is_initialized():
        torch.cuda.manual_seed_all(seed)


def update(
    task: Task[B],
    optimizer: torch.optim.Optimizer,
    batches: Sequence[B],
    position: Position,
    config: TrainerConfig,
    seed: int,
    precision: Precision = Precision(),
    loss_scale: float = 1.0,
) -> Update:
    """Accumulate over `batches` and step. If the loss, gradient or step is not finite, the model stays as it was."""
    weights = [weight for group in optimizer.param_groups for weight in group["params"]]
    seed_torch(seed, position.step)
    task.begin_step(batches)
    statistics = [(buffer, buffer.clone()) for buffer in task.model.buffers()]
    back = config.backstitch.scale if position.step % config.backstitch.every_steps == 0 else 0.0
    limited = ChangeLimit.of(task.layers(), config, position.fresh, bool(back))

    def gradient() -> Update:
        tallies: Counter[str] = Counter()
        totals, count = [], 0.0
        for index, batch in enumerate(batches):
            seed_torch(seed, position.step, index)
            with precision.autocast():
                loss = task.loss(batch, position)
            task.backward(loss.total * loss_scale)
            totals.append(loss.total.detach())
            count += loss.count
            tallies.update(loss.tallies)

        # Dividing once, by the count of the whole step, weighs every clip alike however uneven the batches are.
        count = count or 1.0
        divisor = loss_scale * (1.0 if isinstance(optimizer, SummedSGD) else count)
        gradients = [weight.grad for weight in weights if weight.grad is not None]
        norm = torch.nn.utils.get_total_norm(gradients, foreach=True).item() / divisor
        result = Update(torch.stack(totals).sum().item() / count, norm, tallies)
        shrink = min(1.0, config.clip_norm / (norm + 1e-6)) if config.clip_norm else 1.0
        if result.applied and shrink != divisor:
            torch._foreach_mul_(gradients, shrink / divisor)
        if result.applied and config.clip_value:
            torch.nn.utils.clip_grad_value_(weights, config.clip_value)
        return result

    results: list[Update] = []
    for stride in (-back, 1 + back) if back else (1.0,):
        results.append(result := gradient())
        if result.applied and limited is None:
            optimizer.step()
        elif result.applied and limited and not limited.step(optimizer, stride):
            result = Update(math.nan, math.nan, result.tallies)
        optimizer.zero_grad()
        if not result.applied:
            for buffer, before in statistics:
                buffer.copy_(before)
            if limited:
                limited.undo()
            return result
    task.end_step(position)
    return results[0]
