"""The training loop. It sees a task and its batches, and nothing of what kind of model it trains."""

from __future__ import annotations

import math
import shlex
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path

from sayhear.base import console
from sayhear.base.errors import Interrupted, SayhearError
from sayhear.training.checkpoints import Score, State, copied
from sayhear.training.combination import combine, is_part
from sayhear.training.distributed.messages import TrainingAborted
from sayhear.training.distributed.peers import ALONE, Peers
from sayhear.training.distributed.team import Team
from sayhear.training.interrupts import stop_requests
from sayhear.training.job import AnyJob
from sayhear.training.journal import MetricsLogger
from sayhear.training.keeper import CheckpointManager
from sayhear.training.length import RunLength
from sayhear.training.optim.optimizers import build_optimizer
from sayhear.training.precision import LossScale
from sayhear.training.rounds import every_round
from sayhear.training.sync import every_step, try_largest
from sayhear.training.validation import validate_together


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
        self._keeper = CheckpointManager(job, run, self._optimizer)
        self.state: State = self._keeper.resume()
        self._length, self._saved_at, self.paused = RunLength(job.config), time.monotonic(), False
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
            except TrainingAborted as cause:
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
        self._length.begin(started, steps, state.spent_seconds, finished)
        if not finished or state.unscored:
            with closing(MetricsLogger(job, self._run, state)) as journal:
                try:
                    self._sit(journal, 0 if finished else last_round)
                except TrainingAborted:
                    self._save()
                    raise
                if state.step and not state.audio_seconds and state.rounds < last_round:
                    why = "no step changed the model, as each was skipped; see the messages above for why"
                    journal.raise_alarms({"no update": why})
        combined = state.combined is not None and state.combined.step == state.step
        if config.combine and not combined and not self.paused and state.rounds < last_round:
            self._combine()
        return self._keeper.publish(state, keep=True)

    def _sit(self, journal: MetricsLogger, last_round: float) -> None:
        state = self.state
        if state.unscored or (self._config.validate_every_rounds and state.latest is None):
            self._validate_and_save(journal)
        else:
            self._on_save(state)
        if state.rounds < last_round and not self._keeper.out_of_patience(state):
            self._train(journal, last_round)

    def _train(self, journal: MetricsLogger, last_round: float) -> None:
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
                    journal.note_turn(turns.send(total), time.monotonic() - started, total)
                    total = self._total(at_least=state.step)
                    previous_share, share = share, max(share, state.step / total)
                    self._keep_part(previous_share, share)
                    if state.step >= total or state.rounds >= last_round:
                        break

                    stop = signals[0] if signals else self._peers.stop_signal
                    self.paused = self._length.pause_due
                    if job.plan or state.step == 1 or state.step % self._config.log_every_steps == 0:
                        journal.write_line(total)
                    if state.step > before and self._validation_due(before, previous_share, share):
                        self._validate_and_save(journal)
                    elif stop or self.paused or self._save_due(before):
                        self._save()
                    if self._ends_here(stop):
                        return
                    left = (time.monotonic() - began) * (1 - share) / max(share - first_share, 1e-9)
                    progress.update(share, journal.status, left)

            journal.write_line(total)
            if state.step != self._length.steps:
                state.finished_minutes = self._config.minutes
            self._validate_and_save(journal)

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
        # Until a validation has been timed, its audio is taken to cost a third of what it would in training.
        guess = valid.seconds * state.train_seconds / max(state.audio_seconds, 1) / 3 if valid else 0.0
        return max(self._length.total(state.step, guess), at_least)

    def _validate_and_save(self, journal: MetricsLogger) -> None:
        started, state = time.monotonic(), self.state
        state.unscored = True
        if self._job.valid is not None or self._job.seen is not None:
            journal.note_validation(self._score("valid"))
            self._keeper.rank(state)
        state.unscored = False
        self._save(illustrated=True)
        self._length.closing_seconds = 1.2 * (time.monotonic() - started)

    def _keep_part(self, previous_share: float, share: float) -> None:
        state = self.state
        if state.step not in state.parts and is_part(self._job, state, previous_share, share):
            state.parts.append(state.step)
            self._keeper.save("part", state)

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
