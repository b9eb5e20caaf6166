"""The training loop. It sees a task and its batches, and nothing of what kind of model it trains."""

from __future__ import annotations

import math
import shlex
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from pathlib import Path

from sayhear import console
from sayhear.errors import Interrupted, SayhearError
from sayhear.training.checkpoints import Score, State
from sayhear.training.combination import combine, is_part
from sayhear.training.config import VALIDATIONS_REMEMBERED
from sayhear.training.diagnosis import Diagnosis, overfitting
from sayhear.training.interrupts import stop_requests
from sayhear.training.job import AnyJob
from sayhear.training.keeper import Keeper
from sayhear.training.length import RunLength
from sayhear.training.logs import MetricsLog
from sayhear.training.messages import Stuck
from sayhear.training.optimizers import build_optimizer
from sayhear.training.peers import ALONE, Peers
from sayhear.training.precision import LossScale
from sayhear.training.rounds import copied, every_round
from sayhear.training.sync import Turn, every_step, try_largest
from sayhear.training.team import Team
from sayhear.training.validation import validate_together

_SKIPPED_KEPT = 50
_SHOWN = {"loss": "loss {:.3f}", "wer": "WER {:.1%}", "cer": "CER {:.1%}"}
_SHOWN |= {"accuracy": "accuracy {:.1%}", "chance": "chance {:.1%}", "perplexity": "perplexity {:.0f}"}


def _shown(figures: dict[str, float]) -> str:
    """The main figures. One that is named as in `wer_2` is that of one of several corpora."""
    shown = []
    for name, value in figures.items():
        kind, _, source = name.partition("_")
        if kind in _SHOWN:
            shown.append(_SHOWN[kind].format(value).replace(" ", f"_{source} " if source else " "))
    return "  ".join(shown)


def _passed(every: int | None, before: int, now: int) -> bool:
    return every is not None and now // every > before // every


class Trainer:
    """Trains in the folder `run`, going on from its last checkpoint if it has one."""

    def __init__(
        self,
        job: AnyJob,
        run: Path,
        team: Team | None = None,
        on_save: Callable[[State], None] | None = None,
        peers: Peers = ALONE,
    ) -> None:
        """A `team` shares the jobs of averaging, and `peers` share each step."""
        self._job, self._run, self._config, self._model = job, run, job.config, job.task.model
        self._team, self._peers, self._on_save = team or Team(), peers, on_save or (lambda state: None)
        self._optimizer = build_optimizer(job.optimizer, self._model)
        self._keeper = Keeper(job, run, self._optimizer)
        self._diagnosis = Diagnosis(self._model, "CPU" if job.precision.device_type == "cpu" else "GPU")
        self.state: State = self._keeper.resume()
        self._saved_at, self.paused, self._began = time.monotonic(), False, False
        self._validation_timed = False
        self._losses: list[float] = []
        self._figures: dict[str, float] = {}
        if not job.precision.needs_scaling:
            self.state.loss_scale = None
        elif self.state.loss_scale is None:
            self.state.loss_scale = LossScale(value=job.config.loss_scale.initial)

    @property
    def finished(self) -> bool:
        state, config = self.state, self._config
        used_minutes = max(state.finished_minutes or 0, state.spent_seconds / 60)
        if self._keeper.out_of_patience(state):
            return True
        return state.step >= (self._job.step_limit(state) or math.inf) or used_minutes >= (config.minutes or math.inf)

    def take_over(self, models: Sequence[int], load: Callable[[int], None]) -> None:
        """Go on as if stored models had come out of this run, each after so many rounds. `load` puts one in place."""
        assert self._job.plan and self._job.plan.rounds
        rounds, parts = list(self._job.plan.rest()), list[int]()
        for count in models:
            load(count)
            step, visits = sum(sum(own.steps) for own in rounds[:count]), sum(own.jobs for own in rounds[:count])
            self.state = State(step=step, rounds=count, visits=visits, parts=parts)
            self._keep_part(0, 0)
            parts = self.state.parts
        self._optimizer.state.clear()
        self._keeper.checkpoints.save("last", self.state)

    def fit(self, started: float, last_round: float = math.inf) -> dict[str, float]:
        """Train to the end, or until there have been `last_round` rounds and no more is done.

        The task's model is then the one in `run/model`; this returns its figures.
        """
        with self._keeper.explaining():
            try:
                return self._fit(started, last_round)
            except Stuck as cause:
                if self._began:
                    self._save()
                raise SayhearError(f"{self._run}: {cause}") from None

    def _fit(self, started: float, last_round: float) -> dict[str, float]:
        state, config, job = self.state, self._config, self._job
        steps, finished = job.step_limit(state), self.finished
        if finished:
            console.say(f"This run has already finished, at step {state.step}.")
        elif state.step:
            console.say(f"Resuming from step {state.step}.")
        # A run that will read every clip anyway finds the broken ones at once, and its memory then stays flat.
        if not finished and (steps or math.inf) - state.step >= job.train.steps_per_epoch:
            began = time.monotonic()
            job.train.preload()
            state.train_seconds += time.monotonic() - began
        if not finished:
            try_largest(job, (steps or math.inf) - state.step)
        self._pause_at = started + 60 * (config.pause_after_minutes or math.inf)
        # Preparation counts against a time limit, but a large corpus must not leave no time to train.
        preparing = min(time.monotonic() - started, 0.1 * (60 * (config.minutes or math.inf) - state.spent_seconds))
        self._length = RunLength(steps, config.minutes, state.spent_seconds + preparing * (not finished))
        if not finished or state.unscored:
            self._log, self._began = MetricsLog(self._run, config, state.step), True
            with closing(self._log):
                if state.unscored or (config.validate_every_rounds and state.latest is None):
                    self._validate_and_save()
                else:
                    self._on_save(state)
                if state.rounds < last_round and not (finished or self._keeper.out_of_patience(state)):
                    self._train(last_round)
            if state.step and not state.audio_seconds and state.rounds < last_round:
                why = "no step changed the model, as each was skipped; see the messages above for why"
                self._raise_alarms({"no update": why})
        combined = state.combined is not None and state.combined.step == state.step
        if config.combine and not combined and not self.paused and state.rounds < last_round:
            self._combine()
        return self._keeper.publish(state, keep=True)

    def _train(self, last_round: float) -> None:
        state, job = self.state, self._job
        self._model.train()
        total = self._total(at_least=state.step + 1)
        with stop_requests() as signals, console.Progress("training", 1.0) as progress:
            if job.plan:
                turns = every_round(job, self._optimizer, state, self._team, lambda: signals)
            else:
                turns = every_step(job, self._optimizer, state, self._peers)
            first_share = share = state.step / total
            began = time.monotonic()
            with closing(turns):
                next(turns)
                while True:
                    before, started = state.step, time.monotonic()
                    self._note(turns.send(total), time.monotonic() - started, total)
                    total = self._total(at_least=state.step)
                    previous_share, share = share, max(share, state.step / total)
                    self._keep_part(previous_share, share)
                    if state.step >= total or state.rounds >= last_round:
                        break

                    stop = signals[0] if signals else self._peers.stop_signal
                    self.paused = time.monotonic() > self._pause_at
                    if job.plan or state.step == 1 or state.step % self._config.log_every_steps == 0:
                        self._write_figures()
                    if state.step > before and self._validation_due(before, previous_share, share):
                        self._validate_and_save()
                    elif stop or self.paused or self._save_due(before):
                        self._save()
                    if self._ends_here(stop):
                        return
                    left = (time.monotonic() - began) * (1 - share) / max(share - first_share, 1e-9)
                    progress.update(share, f"step {state.step}  {_shown(self._figures)}", left)

            self._write_figures()
            if state.step != self._length.steps:
                state.finished_minutes = self._config.minutes
            self._validate_and_save()

    def _ends_here(self, stop_signal: int) -> bool:
        """Before its last step, once all is saved."""
        step, go_on = self.state.step, f"To go on, repeat the command with --out {shlex.quote(str(self._run))}"
        if self._keeper.out_of_patience(self.state):
            console.say(f"The run ends early, as its {self._keeper.monitor} has stopped improving.")
            self.paused = False
            return True
        if stop_signal:
            raise Interrupted(f"Stopped at step {step}. The model is in {self._run / 'model'}. {go_on}", stop_signal)
        if self.paused:
            console.say(f"Paused at step {step}. {go_on}")
        return self.paused

    def _total(self, at_least: int) -> int:
        state, valid = self.state, self._job.valid
        if valid and not self._validation_timed:  # until then, take it for a third of training's cost
            self._length.closing_seconds = valid.seconds * state.train_seconds / max(state.audio_seconds, 1) / 3
        return max(self._length.total(state.step), at_least)

    def _validate_and_save(self) -> None:
        started = time.monotonic()
        self.state.unscored = True
        self._validate()
        self.state.unscored = False
        self._save(illustrated=True)
        self._length.closing_seconds, self._validation_timed = 1.2 * (time.monotonic() - started), True

    def _note(self, turn: Turn, seconds: float, total: int) -> None:
        state = self.state
        state.train_seconds += seconds
        state.audio_seconds += turn.audio_seconds
        state.skipped = [*state.skipped, *turn.skipped][-_SKIPPED_KEPT:]
        self._schedule = self._job.schedule_for(total)
        if turn.losses:
            self._raise_alarms(self._diagnosis.after_turn(state.step, turn, self._schedule, seconds))
            self._losses += turn.losses
            self._latest_turn = turn
            turn.figures |= {"iteration_seconds": seconds} if self._job.plan else {}
        if turn.overflows and state.loss_scale:
            self._log.write(state.step, {"overflow": turn.overflows, "loss_scale": state.loss_scale.value})

    def _keep_part(self, previous_share: float, share: float) -> None:
        state = self.state
        if state.step not in state.parts and is_part(self._job, state, previous_share, share):
            state.parts.append(state.step)
            self._keeper.save("part", state)

    def _raise_alarms(self, alarms: Mapping[str, str]) -> None:
        for kind in [kind for kind in alarms if kind not in self.state.alarms]:
            self.state.alarms[kind] = f"step {self.state.step}: {alarms[kind]}"
            console.warn(self.state.alarms[kind])

    def _write_figures(self) -> None:
        """Log the mean loss since the last line, and the latest step's other figures."""
        if not self._losses:
            return
        state, last, plan = self.state, self._latest_turn, self._job.plan
        state.train_loss = sum(self._losses) / len(self._losses)
        self._losses.clear()
        figures = self._job.task.figures(last.tallies) | {"loss": state.train_loss}
        self._figures |= {name: figures[name] for name in ("loss", "wer", "accuracy", "perplexity") if name in figures}
        self._raise_alarms(
            self._job.task.alarms(figures) | self._diagnosis.after_line(state.step, figures, self._schedule)
        )
        self._log.write(
            state.step,
            {
                "epoch": state.step / self._job.train.steps_per_epoch
                if plan is None
                else state.visits / plan.visits.per_epoch,
                **figures,
                **last.figures,
                **({"loss_scale": state.loss_scale.value} if state.loss_scale else {}),
                "audio_seconds": state.audio_seconds,
                "train_seconds": state.train_seconds,
            },
        )

    def _validation_due(self, previous_step: int, previous_share: float, share: float) -> bool:
        config = self._config
        if config.validate_every_rounds:
            return self.state.rounds % config.validate_every_rounds == 0
        every = config.validate_every_steps
        if every is None and config.validate_every_epochs is not None:
            every = max(int(config.validate_every_epochs * self._job.train.steps_per_epoch), 1)
        if every is not None:
            return _passed(every, previous_step, self.state.step)
        return math.floor(share * config.validations + 1e-9) > math.floor(previous_share * config.validations + 1e-9)

    def _save_due(self, previous_step: int) -> bool:
        overdue = time.monotonic() - self._saved_at > 60 * self._config.save_every_minutes
        return overdue or _passed(self._config.save_every_steps, previous_step, self.state.step)

    def _score(self, name: str) -> Score:
        feeds, figures = self._job.scored, dict[str, float]()
        with self._job.precision.autocast():
            for prefix, own in (("seen_", "seen"), ("", name)):  # the task is left with the worst clips of the last
                if feed := feeds[own]:
                    found = validate_together(self._job.task, feed, own, self._peers)
                    figures = {prefix + figure: value for figure, value in found.items()} | figures
        return Score(step=self.state.step, figures=figures)

    def _validate(self) -> None:
        state = self.state
        if self._job.valid is None and self._job.seen is None:
            return
        state.latest = latest = self._score("valid")
        named = {name if name.startswith("seen_") else f"valid_{name}": value for name, value in latest.figures.items()}
        self._log.write(state.step, named)
        if self._job.valid:
            rounds = f" (after {console.counted(state.rounds, 'iteration')})" * bool(state.rounds)
            console.say(f"step {state.step}{rounds}: validation  {_shown(latest.figures)}")
        trained = {} if state.train_loss is None else {"train_loss": state.train_loss}
        state.history = [*state.history, Score(step=state.step, figures=latest.figures | trained)][
            -VALIDATIONS_REMEMBERED:
        ]
        self._raise_alarms(overfitting(state.history))
        self._keeper.rank(state)

    def _save(self, illustrated: bool = False) -> None:
        self.state.spent_seconds = self._length.spent_seconds
        self._keeper.save("last", self.state)
        if illustrated:
            self._job.task.illustrate(self._run, self.state.step, self.state.step / self._job.train.steps_per_epoch)
        self._on_save(self.state)
        self._saved_at = time.monotonic()

    def _combine(self) -> None:
        """The last checkpoint keeps the last weights, for training on."""
        state, last = self.state, copied(self._model.state_dict())
        count = combine(self._job, self._keeper.checkpoints, state)
        state.combined, state.parts = self._score("all_valid"), []
        state.combined.figures["models_combined"] = count
        self._keeper.save("combined", state)
        self._model.load_state_dict(last)
        self._keeper.checkpoints.save("last", state)
