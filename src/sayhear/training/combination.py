"""Making the final model the mean of the run's last ones."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from typing import Any

import torch

from sayhear.base import console
from sayhear.training.checkpoints import Checkpoints, State, Tensors, copied
from sayhear.training.job import AnyJob
from sayhear.training.validation import validate

_SPAN = 0.25  # the last share of a run from which models are taken, where Kaldi's rule does not apply


def is_part(job: AnyJob, state: State, previous_share: float, share: float) -> bool:
    """Whether the model that the run has just come to is one to combine."""
    if (config := job.config.combine) is None or config.max_models == 1:
        return False
    if job.plan and job.plan.rounds:
        return state.rounds in job.plan.to_combine(config.max_models)
    before, now = (math.floor((own - 1) / _SPAN * config.max_models + 1e-9) for own in (previous_share, share))
    return now > max(before, -config.max_models)


def _running_means(models: Iterable[Tensors]) -> Iterator[Tensors]:
    """Counters and flags are the first model's."""
    mean: Tensors = {}
    for count, model in enumerate(models, 1):
        mean = {
            name: old.lerp(new, 1 / count) if (old := mean.get(name, new)).is_floating_point() else old
            for name, new in model.items()
        }
        yield mean


class _Sample:
    """Training data to score on, for a run that validates on none."""

    sources, clips, seconds = 1, 0, 0.0

    def __init__(self, batches: Iterable[Any]) -> None:
        self._batches = [(0, batch) for batch in batches]

    def batches(self, rank: int = 0, size: int = 1) -> Iterator[tuple[int, Any]]:
        return iter(self._batches[rank::size])


@torch.no_grad()
def combine(job: AnyJob, checkpoints: Checkpoints, state: State) -> int:
    """Score the means of the newest 1, 2, 3... models, and give the task's model the best. Returns its count."""
    assert job.config.combine
    model, earlier = job.task.model, [step for step in reversed(state.parts) if step < state.step]
    best, best_loss, best_count = copied(model.state_dict()), math.inf, 1
    if earlier:
        feed = job.all_valid or job.valid or _Sample(job.train.calibration())
        every = math.ceil((1 + len(earlier)) / job.config.combine.max_evaluations)
        models = (checkpoints.weights("part", step) if step else best for step in [0, *earlier])
        for count, mean in enumerate(_running_means(models), 1):
            if (count - 1) % every == 0:
                model.load_state_dict(mean)
                with job.precision.autocast():
                    loss = validate(job.task, feed).get("loss", math.inf)
                if loss < best_loss:
                    best, best_loss, best_count = mean, loss, count
        model.load_state_dict(best)
        chosen = f"the mean of the newest {best_count}" if best_count > 1 else "the newest alone"
        console.say(f"Of the last {1 + len(earlier)} models, {chosen} scores best.")
    job.task.recalibrate(job.train.calibration())
    return best_count
