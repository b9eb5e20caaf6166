"""The training loop. It sees a task and its batches, and nothing of what kind of model it trains."""

from __future__ import annotations

import math
import shlex
import time
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from sayhear import console
from sayhear.errors import Interrupted, SayhearError
from sayhear.inference.weights import non_finite
from sayhear.tasks.base import Batch, Position, Task
from sayhear.training.checkpoints import Checkpoints, Score, State
from sayhear.training.config import TrainerConfig
from sayhear.training.feed import TrainFeed, ValidFeed
from sayhear.training.interrupts import stop_requests
from sayhear.training.length import RunLength, step_limit
from sayhear.training.logs import MetricsLog
from sayhear.training.optimizers import OptimizerConfig, build_optimizer
from sayhear.training.precision import LossScale, Precision
from sayhear.training.schedules import Schedule, ScheduleConfig
from sayhear.training.step import Update, update
from sayhear.training.validation import validate

_MOST_FAILED_STEPS_IN_A_ROW = 20
_SHOWN = {"loss": "loss {:.3f}", "wer": "WER {:.1%}", "cer": "CER {:.1%}"}
_SHOWN |= {"accuracy": "accuracy {:.1%}", "chance": "chance {:.1%}", "perplexity": "perplexity {:.0f}"}
_AFTER_DIVERGING = "lower the rate and give --out a new folder"


@dataclass(frozen=True)
class Job:
    task: Task
    train: TrainFeed
    valid: ValidFeed | None
    config: TrainerConfig
    optimizer: OptimizerConfig
    schedule: ScheduleConfig
    seed: int
    precision: Precision = Precision()

    def schedule_for(self, total: int) -> Schedule:
        timed = self.config.minutes is not None
        return Schedule.of(self.schedule, self.optimizer.lr, total, timed, self.train.steps_per_epoch)


def _shown(figures: dict[str, float]) -> str:
    """The main figures. One that is named as in `wer_2` is that of one of several corpora."""
    shown = []
    for name, value in figures.items():
        kind, _, source = name.partition("_")
        if kind in _SHOWN:
            shown.append(_SHOWN[kind].format(value).replace(" ", f"_{source} " if source else " "))
    return "  ".join(shown)


class Trainer:
    """Trains in the folder `run`, going on from its last checkpoint if it has one."""

    def __init__(self, job: Job, run: Path) -> None:
        self._job, self._run, self._config, self._model = job, run, job.config, job.task.model
        self._monitor = job.config.monitor or job.task.monitor
        self._steps = step_limit(job.config, job.train.steps_per_epoch) or math.inf
        self._optimizer = build_optimizer(job.optimizer, self._model)
        self._checkpoints = Checkpoints(run / "checkpoints", self._model, self._optimizer, job.config.keep_last)
        self.state: State = self._checkpoints.resume()
        self._saved_step, self._saved_at = self.state.step, time.monotonic()
        self._failed_in_a_row, self._validation_timed = 0, False
        self._losses: list[float] = []
        self._figures: dict[str, float] = {}
        self.alarms: dict[str, str] = {}
        if not job.precision.needs_scaling:
            self.state.loss_scale = None
        elif self.state.loss_scale is None:
            self.state.loss_scale = LossScale(value=job.config.loss_scale.initial)

    @property
    def finished(self) -> bool:
        state, config = self.state, self._config
        used_minutes = max(state.finished_minutes or 0, state.spent_seconds / 60)
        return state.step >= self._steps or used_minutes >= (config.minutes or math.inf)

    def fit(self, started: float) -> dict[str, float]:
        """Train to the end. The task's model is then the one in `run/model`; this returns its figures."""
        state, config, job = self.state, self._config, self._job
        if self.finished:
            console.say(f"This run has already finished, at step {state.step}.")
            return self._publish(keep=True)
        if state.step:
            console.say(f"Resuming from step {state.step}.")
        # A run that will read every clip anyway finds the broken ones at once, and its memory then stays flat.
        if self._steps - state.step >= job.train.steps_per_epoch:
            began = time.monotonic()
            job.train.loader.preload()
            state.train_seconds += time.monotonic() - began
        # Preparation counts against a time limit, but a large corpus must not leave no time to train.
        preparing = min(time.monotonic() - started, 0.1 * (60 * (config.minutes or math.inf) - state.spent_seconds))
        self._length = RunLength(config, job.train.steps_per_epoch, state.spent_seconds + preparing)
        self._log = MetricsLog(self._run, config.tensorboard, state.step)
        with closing(self._log):
            self._train()
        if not state.audio_seconds:
            self._alarm("no update", "no step changed the model, as each was skipped; see the messages above for why")
        return self._publish(keep=True)

    def _train(self) -> None:
        state = self.state
        self._model.train()
        total = self._total(at_least=state.step + 1)
        with (
            stop_requests() as signals,
            closing(self._job.train.steps(state.step)) as steps,
            console.Progress("training", 1.0) as progress,
        ):
            first_share = share = state.step / total
            began = time.monotonic()
            while True:
                started = time.monotonic()
                self._step(next(steps), total)
                state.train_seconds += time.monotonic() - started
                if state.step >= (total := self._total(at_least=state.step)):
                    break

                previous_share, share = share, max(share, state.step / total)
                if state.step == 1 or state.step % self._config.log_every_steps == 0:
                    self._write_figures()
                if self._validation_due(previous_share, share):
                    self._validate_and_save()
                elif signals or self._save_due():
                    self._save()
                if signals:
                    raise Interrupted(
                        f"Stopped at step {state.step}. The model is in {self._run / 'model'}. "
                        f"To go on, repeat the command with --out {shlex.quote(str(self._run))}",
                        signals[0],
                    )
                left = (time.monotonic() - began) * (1 - share) / max(share - first_share, 1e-9)
                progress.update(share, f"step {state.step}  {_shown(self._figures)}", left)

            self._write_figures()
            if state.step != self._length.steps:
                state.finished_minutes = self._config.minutes
            self._validate_and_save()

    def _total(self, at_least: int) -> int:
        state, valid = self.state, self._job.valid
        if valid and not self._validation_timed:  # until then, take it for a third of training's cost
            self._length.closing_seconds = valid.seconds * state.train_seconds / max(state.audio_seconds, 1) / 3
        return max(self._length.total(state.step), at_least)

    def _validate_and_save(self) -> None:
        started = time.monotonic()
        self._validate()
        self._save()
        self._job.task.illustrate(self._run, self.state.step, self.state.step / self._job.train.steps_per_epoch)
        self._length.closing_seconds, self._validation_timed = 1.2 * (time.monotonic() - started), True

    def _step(self, batches: list[Batch], total: int) -> None:
        state, job = self.state, self._job
        self._lr = job.schedule_for(total).rate(state.step)
        for group in self._optimizer.param_groups:
            group["lr"] = self._lr
        logged = state.step == 0 or (state.step + 1) % self._config.log_every_steps == 0 or state.step + 1 >= total
        position = Position(state.step, total, logged)
        result, scale = None, state.loss_scale.value if state.loss_scale else 1.0
        if batches:
            result = update(job.task, self._optimizer, batches, position, self._config, job.seed, job.precision, scale)
        state.step += 1
        if result is not None and self._rescaled(result):
            return
        if result is not None and result.applied:
            self._failed_in_a_row = 0
            state.audio_seconds += sum(batch.audio.seconds for batch in batches)
            self._losses.append(result.loss)
            self._last_update = result
            return
        self._failed_in_a_row += 1
        if batches:
            names = [clip.id for batch in batches for clip in batch.clips]
            console.warn(
                f"step {state.step} was skipped, as its loss or gradient is not finite. Clips: {', '.join(names)}"
            )
        if self._failed_in_a_row >= min(_MOST_FAILED_STEPS_IN_A_ROW, total // 2 + 1):
            state.step -= self._failed_in_a_row
            self._save()
            cause = f"training has diverged; {_AFTER_DIVERGING}" if batches else "no clip can be read; restore them"
            raise SayhearError(f"{self._run}: {self._failed_in_a_row} steps in a row failed: {cause}")

    def _rescaled(self, result: Update) -> bool:
        """Adapt the loss scale. True if the step overflowed and the scale could be lowered: that is no failure."""
        step, scale, config = self.state.step, self.state.loss_scale, self._config.loss_scale
        if scale and result.applied:
            scale.grow(config)
        if not (scale and result.overflowed and scale.shrink(config)):
            return False
        self._log.write(step, {"overflow": 1, "loss_scale": scale.value})
        console.say(f"step {step} was skipped, as its gradient overflowed fp16; the loss scale is now {scale.value:g}")
        return True

    def _alarm(self, kind: str, warning: str) -> None:
        if kind not in self.alarms:
            self.alarms[kind] = warning
            console.warn(warning)

    def _write_figures(self) -> None:
        """Log the mean loss since the last line, and the latest step's other figures."""
        if not self._losses:
            return
        state, last = self.state, self._last_update
        state.train_loss = sum(self._losses) / len(self._losses)
        self._losses.clear()
        figures = self._job.task.figures(last.tallies) | {"loss": state.train_loss}
        self._figures |= {name: figures[name] for name in ("loss", "wer", "accuracy", "perplexity") if name in figures}
        for kind, warning in self._job.task.alarms(figures).items():
            self._alarm(kind, f"step {state.step}: {warning}")
        self._log.write(
            state.step,
            {
                "epoch": state.step / self._job.train.steps_per_epoch,
                "lr": self._lr,
                **figures,
                "grad_norm": last.grad_norm,
                **({"loss_scale": state.loss_scale.value} if state.loss_scale else {}),
                "audio_seconds": state.audio_seconds,
                "train_seconds": state.train_seconds,
            },
        )

    def _validation_due(self, previous_share: float, share: float) -> bool:
        config = self._config
        every = config.validate_every_steps
        if every is None and config.validate_every_epochs is not None:
            every = max(int(config.validate_every_epochs * self._job.train.steps_per_epoch), 1)
        if every is not None:
            return self.state.step % every == 0
        return math.floor(share * config.validations + 1e-9) > math.floor(previous_share * config.validations + 1e-9)

    def _save_due(self) -> bool:
        every = self._config.save_every_steps
        overdue = time.monotonic() - self._saved_at > 60 * self._config.save_every_minutes
        return overdue or (every is not None and self.state.step % every == 0)

    def _validate(self) -> None:
        state = self.state
        if self._job.valid is None:
            return
        with self._job.precision.autocast():
            state.latest = latest = Score(step=state.step, figures=validate(self._job.task, self._job.valid))
        self._log.write(state.step, {f"valid_{name}": value for name, value in latest.figures.items()})
        console.say(f"step {state.step}: validation  {_shown(latest.figures)}")
        if self._monitor in latest.figures and not non_finite(self._model.state_dict()):
            ranked = sorted([*state.best, latest], key=lambda score: (score.figures[self._monitor], -score.step))
            state.best = ranked[: self._config.keep_best]
            if latest in state.best:
                self._checkpoints.save_best(state)

    def _save(self) -> None:
        if broken := non_finite(self._model.state_dict()):
            raise SayhearError(
                f"{self._run}: training has diverged ({broken[0]} is not finite), so the run stays as it was "
                f"saved at step {self._saved_step}; {_AFTER_DIVERGING}"
            )
        self.state.spent_seconds = self._length.spent_seconds
        self._checkpoints.save_last(self.state)
        self._publish()
        self._saved_step, self._saved_at = self.state.step, time.monotonic()

    def _chosen(self) -> Score | None:
        """An earlier checkpoint, if the model is to have its weights and not the last ones."""
        state, rule = self.state, self._config.final_weights
        if (
            rule == "last"
            or not state.best
            or state.best[0].step == state.step
            or not state.latest
            or not self._job.valid
        ):
            return None
        best, latest = (score.figures.get(self._monitor, math.inf) for score in (state.best[0], state.latest))
        # On a few clips a lead is mostly chance, and the weights that have trained longer are the better bet.
        lead = abs(latest) * self._job.valid.clips**-0.5 if math.isfinite(latest) else 0
        return state.best[0] if rule == "best" or best < latest - lead else None

    def _publish(self, keep: bool = False) -> dict[str, float]:
        """Bring `run/model` up to date and return its figures. With `keep`, the task's model takes its weights."""
        chosen = self._chosen()
        if chosen:
            last = {name: tensor.clone() for name, tensor in self._model.state_dict().items()}
            self._model.load_state_dict(self._checkpoints.best_weights(chosen.step))
        self._job.task.save(self._run / "model")
        if chosen and keep:
            console.say(f"The model has the weights of step {chosen.step}, which validated best.")
        elif chosen:
            self._model.load_state_dict(last)
        score = chosen or self.state.latest
        return dict(score.figures) if score else {}
