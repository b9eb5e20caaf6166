"""What a run's own course shows to be going wrong, each in a sentence with the fix.

Every rule waits for more evidence than a healthy run's bad patches give.
"""

from __future__ import annotations

import bisect
import math
import statistics
from collections import Counter
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from sayhear.training.checkpoints import Score
from sayhear.training.optim.schedules import Schedule
from sayhear.training.sync import Turn

Alarms = dict[str, str]  # a warning for each kind of trouble

_STEPS_IN_A_WINDOW = 20


def _far_above(loss: float, level: float) -> bool:
    """Three times as high. Near and below zero a ratio says nothing, so it must also be 2 higher."""
    return loss > level + 2 * max(abs(level), 1)


class _Divergence:
    """The mean loss of two windows in a row is far above the lowest before them."""

    # A run may blow up at once, so its first steps stand in for a window. So few are noisy, and get more leeway.
    _FIRST_STEPS, _LEEWAY = 3, 3

    def __init__(self) -> None:
        self._losses, self._latest, self._lowest = list[float](), list[float](), math.inf
        self._lowest_per_token, self._only_longer_clips = math.inf, False

    def note_line(self, figures: Mapping[str, float]) -> None:
        """A loss per clip also rises when the clips get longer, as they do from one bucket to the next."""
        if (loss := figures.get("token_loss")) is not None:
            self._lowest_per_token = min(self._lowest_per_token, loss)
            self._only_longer_clips = not _far_above(loss, self._lowest_per_token)

    def check(self, losses: Sequence[float]) -> Alarms:
        self._losses += losses
        if len(self._losses) < _STEPS_IN_A_WINDOW:
            return {}
        if not self._latest:
            self._latest.append(self._LEEWAY * abs(statistics.median(self._losses[: self._FIRST_STEPS])))
        self._latest.append(statistics.fmean(self._losses))
        self._losses.clear()
        if len(self._latest) > 2:
            self._lowest = min(self._lowest, self._latest.pop(0))
        if self._only_longer_clips or not _far_above(min(self._latest), self._lowest):
            return {}
        return {
            "divergence": f"training is diverging: the loss has risen to {self._latest[-1]:.3g}, from "
            f"{self._lowest:.3g} or less. Lower optimizer.lr or set trainer.clip_norm, and give --out a new folder"
        }


class _LowRate:
    """Judged once, near the highest rate: at that pace, not even the tensor that moves most would get anywhere."""

    _VALUES_WATCHED = 512  # of each tensor
    _LEAST_SIZE = 0.02  # so that tensors which start at zero have one
    _LEAST_CHANGE = 0.005  # of a tensor's size, in the whole run
    _USUAL_STEPS = 1000  # a shorter run is judged as if it had these, as the rate is not to blame for its length

    def __init__(self, model: nn.Module) -> None:
        self._weights = [weight for weight in model.parameters() if weight.numel()]
        self._before, self._since, self._judged = list[Tensor](), 0, False

    def _sample(self) -> list[Tensor]:
        strides = (max(weight.numel() // self._VALUES_WATCHED, 1) for weight in self._weights)
        return [own.detach().flatten()[::stride].clone() for own, stride in zip(self._weights, strides, strict=True)]

    def _largest_change(self) -> float:
        squares = [
            (new - old).square().mean() / old.square().mean().clamp(min=self._LEAST_SIZE**2)
            for old, new in zip(self._before, self._sample(), strict=True)
        ]
        return float(torch.stack(squares).max().sqrt())

    def check(self, step: int, lr: float, schedule: Schedule) -> Alarms:
        if not self._before and schedule.rate(step - 1) >= schedule.peak / 2:
            self._before, self._since = self._sample(), step
        if self._judged or not self._before or (steps := step - self._since) < _STEPS_IN_A_WINDOW:
            return {}
        change, self._judged = self._largest_change(), True
        if not (in_the_run := change / steps * max(schedule.total, self._USUAL_STEPS)) < self._LEAST_CHANGE:
            return {}
        # This would let the weights change by their own size.
        factor = f" about {10 ** math.ceil(-math.log10(in_the_run)):,} times" if in_the_run else ""
        return {
            "low rate": f"the learning rate ({lr:.2g}) is too low to move the weights: in {steps} steps no layer "
            f"changed by more than {change:.1g} of its size. Raise optimizer.lr{factor}, and give --out a new folder"
        }


class _SlowLoader:
    """Most of the time goes on waiting for batches. The first ones do not count, as workers and caches are cold."""

    _COLD_STEPS, _LEAST_SECONDS, _MOST_SHARE = 5, 10.0, 0.5

    def __init__(self, device_name: str) -> None:
        self._device_name, self._steps, self._waited, self._seconds = device_name, 0, 0.0, 0.0

    def check(self, waited: float, seconds: float) -> Alarms:
        self._steps += 1
        if self._steps > self._COLD_STEPS:
            self._waited, self._seconds = self._waited + waited, self._seconds + seconds
        starved = self._waited > max(self._LEAST_SECONDS, self._MOST_SHARE * self._seconds)
        if not starved or self._steps < self._COLD_STEPS + _STEPS_IN_A_WINDOW:
            return {}
        return {
            "loader": f"the {self._device_name} waits for its data {self._waited / self._seconds:.0%} of the time. "
            "Raise data.workers or data.cache_megabytes, augment less, or write shards with `sayhear pack`"
        }


def _overdue_step(schedule: Schedule) -> float:
    """When a run should have begun to learn: halfway, or sooner in a long run. A short one has until near its end."""
    long = min(schedule.total / 2, schedule.warmup + 3000)
    return max(long, min(0.9 * schedule.total, 500), 200)


class _NothingLearned:
    """A task's own figures show, line after line, a state that every new model starts in and should have left."""

    _LINES_IN_A_ROW = 10
    # Figures that must all be above these values, and the warning.
    _SIGNS = (
        (
            "blanks",
            {"blank_share": 0.95, "cer": 0.9},
            "the model still writes almost only blanks, so its transcripts are all but empty. Check that the texts "
            "belong to their audio, and try another optimizer.lr if the loss is flat, or more --steps if it falls",
        ),
        (
            "alignment",
            {"longest_tokens_share": 0.6},
            "the voice's alignment does not form: a few tokens take most of the frames, so it will not speak clearly. "
            "Check that the texts belong to their audio, and start anew with data.trim_silence=true and flow.guide=3",
        ),
    )

    def __init__(self) -> None:
        self._lines = Counter[str]()

    def check(self, step: int, figures: Mapping[str, float], schedule: Schedule) -> Alarms:
        found = {}
        for kind, limits, warning in self._SIGNS:
            if not limits.keys() <= figures.keys():
                continue
            shows = all(figures[name] > limit for name, limit in limits.items())
            self._lines[kind] = self._lines[kind] + 1 if shows else 0
            if self._lines[kind] >= self._LINES_IN_A_ROW and step >= _overdue_step(schedule):
                found[kind] = warning
        return found


class _Plateau:
    """A recogniser writes letters, but gets most of them wrong, and hardly fewer than after half as many steps."""

    _LINES_AVERAGED, _LEAST_STEPS = 10, 600
    _LOWEST_CER, _HIGHEST_CER, _LEAST_GAIN = 0.55, 0.9, 0.1

    def __init__(self) -> None:
        self._steps, self._cers = list[int](), list[float]()

    def check(self, step: int, figures: Mapping[str, float], schedule: Schedule) -> Alarms:
        if "cer" not in figures:
            return {}
        self._steps.append(step)
        self._cers.append(figures["cer"])
        halfway = bisect.bisect_right(self._steps, step / 2)
        if step < max(_overdue_step(schedule), self._LEAST_STEPS) or halfway < self._LINES_AVERAGED:
            return {}
        now, before = (
            statistics.fmean(self._cers[end - self._LINES_AVERAGED : end]) for end in (len(self._cers), halfway)
        )
        if not self._LOWEST_CER < now < self._HIGHEST_CER or now < (1 - self._LEAST_GAIN) * before:
            return {}
        return {
            "plateau": f"the run sits on a plateau: its training CER is {now:.0%}, and was {before:.0%} at half as "
            "many steps. Fast speech needs more frames: lower model.features.hop_samples or set tokenizer.kind=bpe, "
            "and give --out a new folder. Otherwise check that the texts belong to their audio"
        }


class Diagnosis:
    """The rules that follow a run step by step. They start afresh when it is resumed."""

    def __init__(self, model: nn.Module, device_name: str) -> None:
        self._divergence, self._rate = _Divergence(), _LowRate(model)
        self._loader, self._learning = _SlowLoader(device_name), _NothingLearned()
        self._plateau = _Plateau()

    def after_turn(self, step: int, turn: Turn, schedule: Schedule, seconds: float) -> Alarms:
        return (
            self._divergence.check(turn.losses)
            | self._rate.check(step, turn.figures["lr"], schedule)
            | self._loader.check(turn.waiting_seconds, seconds)
        )

    def after_line(self, step: int, figures: Mapping[str, float], schedule: Schedule) -> Alarms:
        self._divergence.note_line(figures)
        return self._learning.check(step, figures, schedule) | self._plateau.check(step, figures, schedule)


_VALIDATIONS_WORSE, _WORSE_BY, _LEAST_LOSS = 3, 0.15, 0.3
_LOW_ERROR_RATE, _FEWER_ERRORS = 0.05, 0.95


def overfitting(history: Sequence[Score]) -> Alarms:
    """From all validations so far, each with the `train_loss` of its time."""
    scored = [score for score in history if {"loss", "train_loss"} <= score.figures.keys()]
    earlier, latest = scored[:-_VALIDATIONS_WORSE], [score.figures for score in scored[-_VALIDATIONS_WORSE:]]
    if not earlier:
        return {}
    best = min(earlier, key=lambda score: score.figures["loss"])
    lowest, now = best.figures["loss"], latest[-1]
    margin = _WORSE_BY * max(abs(lowest), _LEAST_LOSS)
    validates_worse = all(own["loss"] > lowest + margin for own in latest)
    trains_better = now["train_loss"] < min(best.figures["train_loss"], now["loss"] - 2 * margin)
    # A recogniser's loss often rises while its errors still fall, or are few.
    errors_before = min(score.figures.get("cer", math.inf) for score in earlier)
    hears_well = any(
        own["cer"] <= max(_FEWER_ERRORS * errors_before, _LOW_ERROR_RATE) for own in latest if "cer" in own
    )
    if not (validates_worse and trains_better) or hears_well:
        return {}
    return {
        "overfitting": f"the model is overfitting: since step {best.step:,} its training loss has fallen, but its "
        f"validation loss has risen from {lowest:.3g} to {now['loss']:.3g}. Add data, augmentation or dropout, or "
        "give fewer --steps; trainer.final_weights=best keeps the checkpoint that validated best"
    }
