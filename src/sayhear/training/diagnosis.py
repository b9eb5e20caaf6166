"""What a run's own course shows to be going wrong, each in a sentence with the fix.

Every rule waits for more evidence than a healthy run's bad patches give.
"""

from __future__ import annotations

import statistics
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from sayhear.training.checkpoints import Score
from sayhear.training.schedules import Schedule
from sayhear.training.sync import Turn

_STEPS_IN_A_WINDOW, _LINES_IN_A_ROW, _LEAST_STEPS, _PATIENT_STEPS = 20, 5, 200, 3000
_VALUES_WATCHED, _LEAST_WEIGHT, _LEAST_MOVEMENT, _USUAL_STEPS = 512, 0.02, 0.005, 1000
_LEAST_WAITING_SECONDS, _MOST_WAITING_SHARE = 10.0, 0.5
_VALIDATIONS_WORSE, _LOW_ERROR_RATE = 3, 0.05
# Figures that a task reports, with the value above which it has learned nothing yet.
_STUCK = {
    "blank_share": (
        0.995,
        "the model still writes only blanks, so every transcript is empty. Check that the texts belong to their audio "
        "(`sayhear check`), lower the rate or lengthen its warm-up if the loss is flat, and else train for longer",
    ),
    "longest_tokens_share": (
        0.9,
        "the voice's alignment does not form: a few tokens take nearly all frames, so it will not speak clearly. Trim "
        "silences (data.trim_silence), check that the texts belong to their audio, and start with flow.guide=3",
    ),
}


class Diagnosis:
    def __init__(self, model: nn.Module, device_name: str) -> None:
        self._weights = [weight for weight in model.parameters() if weight.numel()]
        self._device_name = device_name
        self._losses, self._windows = list[float](), list[float]()
        self._waited = self._trained = 0.0
        self._stuck_lines = dict.fromkeys(_STUCK, 0)
        self._watched: tuple[int, list[Tensor]] | None = None
        self._moves = False

    def _sample(self) -> list[Tensor]:
        return [w.detach().flatten()[:: max(w.numel() // _VALUES_WATCHED, 1)].clone() for w in self._weights]

    def _diverging(self) -> dict[str, str]:
        if len(self._losses) >= _STEPS_IN_A_WINDOW:
            self._windows += [] if self._windows else [statistics.median(self._losses[:3])]
            self._windows.append(statistics.fmean(self._losses))
            self._losses = []
            (first, *earlier), now = self._windows[:-2] or [0], min(self._windows[-2:])
            level = min(earlier or [first])
            if len(self._windows) > 2 and now > max(
                level + 2 * max(abs(level), 1), first + 3 * abs(first) * (not earlier)
            ):
                return {
                    "divergence": f"training is diverging: the loss has risen from {level:.3g} to {now:.3g}. Lower "
                    "optimizer.lr, lengthen the warm-up or set trainer.clip_norm, and give --out a new folder"
                }
        return {}

    def _unmoved(self, step: int, lr: float, schedule: Schedule) -> dict[str, str]:
        """Judged once, near the highest rate, by the tensor that moves most."""
        if self._moves or (self._watched is None and schedule.rate(step - 1) < schedule.peak / 2):
            return {}
        if self._watched is None:
            self._watched = step, self._sample()
        if (steps := step - self._watched[0]) < _STEPS_IN_A_WINDOW:
            return {}
        pairs = zip(self._watched[1], self._sample(), strict=True)
        moves = [(new - old).square().mean() / old.square().mean().clamp(min=_LEAST_WEIGHT**2) for old, new in pairs]
        moved, self._moves = float(torch.stack(moves).max().sqrt()), True
        if moved / steps * max(schedule.total, _USUAL_STEPS) >= _LEAST_MOVEMENT:
            return {}
        return {
            "low rate": f"the learning rate ({lr:.2g}) is too low to move the weights: in {steps} steps no layer changed "
            f"by more than {moved:.1g} of its size. Raise optimizer.lr a hundredfold, and give --out a new folder"
        }

    def after_turn(self, step: int, turn: Turn, schedule: Schedule, seconds: float) -> dict[str, str]:
        self._losses += turn.losses
        self._waited, self._trained = self._waited + turn.waiting_seconds, self._trained + seconds
        found = self._diverging() | self._unmoved(step, turn.figures["lr"], schedule)
        if self._waited > max(_LEAST_WAITING_SECONDS, _MOST_WAITING_SHARE * self._trained):
            found["loader"] = (
                f"the {self._device_name} waits for its data {self._waited / self._trained:.0%} of the time. Raise "
                "data.workers or data.cache_megabytes, augment less, or write shards with `sayhear pack`"
            )
        return found

    def after_line(self, step: int, figures: Mapping[str, float], schedule: Schedule) -> dict[str, str]:
        found, overdue = {}, step >= max(min(schedule.total / 2, schedule.warmup + _PATIENT_STEPS), _LEAST_STEPS)
        for name, (limit, warning) in _STUCK.items():
            self._stuck_lines[name] = self._stuck_lines[name] + 1 if figures.get(name, 0) > limit else 0
            if overdue and self._stuck_lines[name] >= _LINES_IN_A_ROW:
                found[name] = warning
        return found


def overfitting(history: Sequence[Score]) -> dict[str, str]:
    """From all validations so far, each with the `train_loss` of its time."""
    scored = [score for score in history if {"loss", "train_loss"} <= score.figures.keys()]
    earlier, latest = scored[:-_VALIDATIONS_WORSE], [score.figures for score in scored[-_VALIDATIONS_WORSE:]]
    if not earlier:
        return {}
    best = min(earlier, key=lambda score: score.figures["loss"])
    loss, now = best.figures["loss"], latest[-1]
    margin = 0.15 * max(abs(loss), 0.3)
    worse = all(own["loss"] > loss + margin for own in latest) and now["train_loss"] < best.figures["train_loss"]
    # A recogniser's loss often rises while its errors still fall.
    errors = min(score.figures.get("cer", 1) for score in earlier)
    stalled = "cer" not in now or min(own.get("cer", 1) for own in latest) > max(0.95 * errors, _LOW_ERROR_RATE)
    if not (worse and stalled and now["loss"] - now["train_loss"] > 2 * margin):
        return {}
    return {
        "overfitting": f"the model is overfitting: since step {best.step:,} its training loss has fallen, but its "
        f"validation loss has risen from {loss:.3g} to {now['loss']:.3g}. Add data, augmentation or dropout, or train "
        "for less long; trainer.final_weights=best keeps the best checkpoint"
    }
