"""Which weights a run keeps, and which of them its model gets."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

from sayhear.base import console
from sayhear.base.errors import SayhearError
from sayhear.nn.weights import non_finite
from sayhear.training.checkpoints import Checkpoints, Kind, Score, State, copied, last_checkpoints
from sayhear.training.job import AnyJob
from sayhear.training.memory import out_of_memory
from sayhear.training.sync import AFTER_DIVERGING


class CheckpointManager:
    def __init__(self, job: AnyJob, run: Path, optimizer: torch.optim.Optimizer) -> None:
        self._job, self._run, self._config, self._model = job, run, job.config, job.task.model
        self.monitor = job.config.monitor or job.task.monitor
        self.checkpoints = Checkpoints(run / "checkpoints", self._model, optimizer, job.config.keep_last)
        self._saved_step = 0
        self._stopping = job.config.early_stopping if job.valid and self.monitor != "step" else None
        if job.config.early_stopping and not self._stopping:
            why = "trainer.monitor is step" if job.valid else "the run is not validated"
            console.warn(f"early stopping has no effect, as {why}")

    def resume(self) -> State:
        origin, new = self._config.resume_from, not last_checkpoints(self._run)
        self._saved_step = (state := self.checkpoints.resume(Path(origin) if origin else None)).step
        if origin and new:  # from here on the run does without the other, even if it has no step left to take
            self.save("last", state)
        return state

    def value(self, score: Score) -> float:
        """Lower is better."""
        return -score.step if self.monitor == "step" else score.figures.get(self.monitor, math.inf)

    def rank(self, state: State) -> None:
        """Keep the weights that were just validated, if they are among the best."""
        config, latest = self._config, state.latest
        epoch = math.ceil(state.step / self._job.train.steps_per_epoch)
        too_early = config.best_after_steps and state.step <= config.best_after_steps
        due = not too_early and epoch % (config.best_every_epochs or 1) == 0
        if latest and due and math.isfinite(self.value(latest)) and not non_finite(self._model.state_dict()):
            others = [score for score in state.best if score.step != latest.step]
            state.best = sorted([*others, latest], key=lambda score: (self.value(score), -score.step))[
                : config.keep_best
            ]
            if latest in state.best:
                self.save("best", state)

    def out_of_patience(self, state: State) -> bool:
        if (config := self._stopping) is None:
            return False
        best, waited = math.inf, 0
        for value in map(self.value, state.history):
            best, waited = (value, 0) if value < best - config.min_delta else (best, waited + 1)
        return waited >= config.patience

    def save(self, kind: Kind, state: State) -> None:
        """A last checkpoint also brings the run's model up to date."""
        if broken := non_finite(self._model.state_dict()):
            raise SayhearError(
                f"{self._run}: training has diverged ({broken[0]} is not finite), so the run stays as it was saved at "
                f"step {self._saved_step}; {AFTER_DIVERGING}"
            )
        self.checkpoints.save(kind, state)
        if kind == "last":
            self._saved_step = state.step
            self.publish(state)

    @contextmanager
    def explaining(self) -> Iterator[None]:
        """A fault that leaves no chance to save says how much is safe."""
        try:
            yield
        except (OSError, MemoryError, RuntimeError) as error:
            if isinstance(error, OSError):
                where, fix = error.filename or self._run, "free some space or mend the disk"
                fault = f"{where}: {error.strerror or error}"
            elif out_of_memory(error):
                fault, fix = f"{self._run}: the memory has run out", "free some, or use a larger device"
            else:
                raise
            stays = f"The run stays as it was saved at step {self._saved_step}"
            raise SayhearError(f"{fault}. {stays}; {fix}, and repeat the command") from None

    def _chosen(self, state: State) -> Score | None:
        """An earlier checkpoint, if the model is to have its weights and not the last ones."""
        rule, valid = self._config.final_weights, self._job.valid
        always_last = rule == "last" or self.monitor == "step" or self._config.combine
        if always_last or not (state.best and state.latest and valid):
            return None
        best, latest = self.value(state.best[0]), self.value(state.latest)
        # On a few clips a lead is mostly chance, and the weights that have trained longer are the better bet.
        lead = abs(latest) * valid.clips**-0.5 if math.isfinite(latest) else 0
        return state.best[0] if state.best[0].step != state.step and (rule == "best" or best < latest - lead) else None

    def publish(self, state: State, keep: bool = False) -> dict[str, float]:
        """Bring `run/model` up to date and return its figures. With `keep`, the task's model takes its weights."""
        if self._job.record_clips:
            self._job.record_clips(self._run / "model", state.step)
        if (combined := state.combined) and combined.step == state.step and self._config.combine:
            self._model.load_state_dict(self.checkpoints.weights("combined", combined.step))
            self._job.task.save(self._run / "model")
            return dict(combined.figures)
        if chosen := self._chosen(state):
            last = copied(self._model.state_dict())
            try:
                self._model.load_state_dict(self.checkpoints.weights("best", chosen.step))
            except SayhearError as error:
                console.warn(f"{error}. The run goes on without it.")
                state.best.remove(chosen)
                return self.publish(state, keep)
        self._job.task.save(self._run / "model")
        if chosen and keep:
            console.say(f"The model has the weights of step {chosen.step}, which validated best.")
        elif chosen:
            self._model.load_state_dict(last)
        elif keep and self._config.final_weights == "best" and not state.best:
            console.say("The model has the last weights, as none were kept as the best.")
        score = chosen or state.latest
        return dict(score.figures) if score else {}
