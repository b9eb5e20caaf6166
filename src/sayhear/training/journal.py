"""What a run tells while it trains: its logged figures, its progress line and its alarms."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from sayhear.base import console
from sayhear.training.checkpoints import Score, State
from sayhear.training.config import VALIDATIONS_REMEMBERED
from sayhear.training.diagnosis import Diagnosis, overfitting
from sayhear.training.job import AnyJob
from sayhear.training.logs import MetricsLog
from sayhear.training.sync import Turn

_SKIPPED_KEPT = 50
_SHOWN = {"loss": "loss {:.3f}", "wer": "WER {:.1%}", "cer": "CER {:.1%}"}
_SHOWN |= {"accuracy": "accuracy {:.1%}", "chance": "chance {:.1%}", "perplexity": "perplexity {:.0f}"}
_IN_THE_STATUS = ("loss", "wer", "accuracy", "perplexity")


def _shown(figures: Mapping[str, float]) -> str:
    """The main figures. One that is named as in `wer_2` is that of one of several corpora."""
    shown = []
    for name, value in figures.items():
        kind, _, source = name.partition("_")
        if kind in _SHOWN:
            shown.append(_SHOWN[kind].format(value).replace(" ", f"_{source} " if source else " "))
    return "  ".join(shown)


class MetricsLogger:
    """For one sitting. What must outlast that goes into `state`."""

    def __init__(self, job: AnyJob, run: Path, state: State) -> None:
        self._job, self._state, self._log = job, state, MetricsLog(run, job.config, state.step)
        self._diagnosis = Diagnosis(job.task.model, "CPU" if job.precision.device_type == "cpu" else "GPU")
        self._losses: list[float] = []  # since the last line
        self._latest = Turn()  # that changed the model
        self._status: dict[str, float] = {}

    @property
    def status(self) -> str:
        return f"step {self._state.step}  {_shown(self._status)}"

    def raise_alarms(self, alarms: Mapping[str, str]) -> None:
        """Each kind once in a run."""
        state = self._state
        for kind in [kind for kind in alarms if kind not in state.alarms]:
            state.alarms[kind] = f"step {state.step}: {alarms[kind]}"
            console.warn(state.alarms[kind])

    def note_turn(self, turn: Turn, seconds: float, total: int) -> None:
        state = self._state
        state.train_seconds += seconds
        state.audio_seconds += turn.audio_seconds
        state.skipped = [*state.skipped, *turn.skipped][-_SKIPPED_KEPT:]
        if turn.losses:
            self.raise_alarms(self._diagnosis.after_turn(state.step, turn, self._job.schedule_for(total), seconds))
            self._losses += turn.losses
            self._latest = turn
            turn.figures |= {"iteration_seconds": seconds} if self._job.plan else {}
        if turn.overflows and state.loss_scale:
            self._log.write(state.step, {"overflow": turn.overflows, "loss_scale": state.loss_scale.value})

    def write_line(self, total: int) -> None:
        """Log the mean loss since the last line, and the latest turn's other figures."""
        if not self._losses:
            return
        state, job = self._state, self._job
        state.train_loss = sum(self._losses) / len(self._losses)
        self._losses.clear()
        figures = job.task.figures(self._latest.tallies) | {"loss": state.train_loss}
        self._status |= {name: figures[name] for name in _IN_THE_STATUS if name in figures}
        self.raise_alarms(
            job.task.alarms(figures) | self._diagnosis.after_line(state.step, figures, job.schedule_for(total))
        )
        epoch = state.visits / job.plan.visits.per_epoch if job.plan else state.step / job.train.steps_per_epoch
        scale = {"loss_scale": state.loss_scale.value} if state.loss_scale else {}
        sums = {"audio_seconds": state.audio_seconds, "train_seconds": state.train_seconds}
        self._log.write(state.step, {"epoch": epoch} | figures | self._latest.figures | scale | sums)

    def note_validation(self, score: Score) -> None:
        state, figures = self._state, score.figures
        named = {name if name.startswith("seen_") else f"valid_{name}": value for name, value in figures.items()}
        self._log.write(state.step, named)
        if self._job.valid:
            rounds = f" (after {console.counted(state.rounds, 'iteration')})" * bool(state.rounds)
            console.say(f"step {state.step}{rounds}: validation  {_shown(figures)}")
        trained = {} if state.train_loss is None else {"train_loss": state.train_loss}
        state.latest = score
        state.history = [*state.history, Score(step=state.step, figures=figures | trained)][-VALIDATIONS_REMEMBERED:]
        self.raise_alarms(overfitting(state.history))

    def close(self) -> None:
        self._log.close()
