"""What a hybrid's run does beside training: Kaldi's files in its folder, its stages, and reports on its progress."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import cast

import numpy as np

from sayhear.base import console
from sayhear.base.errors import SayhearError
from sayhear.base.files import write_bytes
from sayhear.formats.kaldi.model import model_bytes, read_stored_network, write_array, write_model, write_preparation
from sayhear.tasks.hybrid.fingerprints import FINGERPRINTS, Fingerprints
from sayhear.tasks.hybrid.kaldi.experiment import POSTERIORS, PROJECTION, REPORT, Experiment
from sayhear.tasks.hybrid.prepare import HybridJob, PreparedHybrid
from sayhear.tasks.hybrid.recipe import HybridRecipe
from sayhear.tasks.hybrid.record import FEATURE_VALUES, Record
from sayhear.tasks.hybrid.task import HybridTask
from sayhear.tasks.hybrid.xconfig.stages import SCALE, TRANSFORM
from sayhear.tasks.prepared import Prepared
from sayhear.training import run_folder
from sayhear.training.checkpoints import State, last_checkpoints
from sayhear.training.logs import METRICS
from sayhear.training.loop import Trainer
from sayhear.training.run_lock import locked

_MODELS_KEPT = 3  # the newest
_WEIGHTS, _HISTORY = ("model", "checkpoints"), ("recipe.yaml", METRICS, REPORT, FINGERPRINTS)


@dataclass(frozen=True)
class Start:
    """A place to go on from that was asked for, which permits other settings. After 0 rounds is a new beginning."""

    rounds: int


@dataclass(frozen=True)
class Stages:
    """The part of a run that one command does, and whom it tells."""

    first: Start | None = None  # None: from where the run stopped
    end: float = math.inf
    on_round: Callable[[int, int, str], None] | None = None  # takes the rounds done, all rounds, and the report
    fixed_length: bool = False  # other epochs make another run, not a longer one


class HybridRun:
    def __init__(self, recipe: HybridRecipe, prepared: Prepared, folder: Path, stages: Stages) -> None:
        job, self._utterances = prepared.job, cast(PreparedHybrid, prepared).utterance_fingerprints
        self._recipe, self._job, self._task = recipe, cast(HybridJob, job), cast(HybridTask, job.task)
        self._files, self._stages = Experiment(folder, self._task.around.transitions is None), stages
        assert job.plan and job.config.combine
        self._rounds = job.plan.rounds or 0
        self._asked = stages.first.rounds if stages.first else 0
        self._first = min(self._asked, self._rounds)
        self._to_combine = job.plan.to_combine(job.config.combine.max_models) if self._rounds else []
        self._record, self._changed = Record.of(self._job), False

    def require_same(self, changed: bool) -> None:
        """Refuse data or epochs that the folder's run cannot go on with. Nothing is written."""
        folder, given = self._files.folder, self._stages.first is not None
        self._changed = changed
        if given and not self._first:
            return
        found = [] if changed else self._record.changes(folder, self._stages.fixed_length)
        if self._utterances and last_checkpoints(folder) and (before := Fingerprints.read(folder)):
            if not changed and not before.has_inputs_of(self._utterances):
                found = found or [FEATURE_VALUES]
            held_out = np.flatnonzero(self._utterances.held_out)
            if (changed or found) and given and before.trained_on_any(self._utterances, held_out):
                raise SayhearError(
                    f"{self._files.model(self._first)}: was trained on utterances that would now be held out; give it "
                    "as --trainer.input-model with a new --dir, or add --stage 0 to start again"
                )
            self._utterances = self._utterances.after(before)
        if found and not given:
            raise run_folder.AnotherRun(folder, found)
        self._changed = changed or bool(found)

    def require_free(self, changed: bool) -> None:
        """Before the folder is entered. `changed` means that it holds a run with another identity."""
        files, given = self._files, self._stages.first is not None
        if not (ours := (files.folder / run_folder.MARKER).is_file()):
            files.require_untrained(going_on=given)
        again = ours and given and not self._first
        self.require_same(changed)
        if not again and not self._task.around.transform and (files.folder / "final.mat").exists():
            raise SayhearError(
                f"{files.folder / 'final.mat'}: would be applied in decoding, but not in training; move it away"
            )
        if self._first and (self._changed or not ours):
            self._require_first()
            self._load(self._first)
        if again or self._changed:
            with locked(files.folder):
                self._rewind()

    def _require_first(self) -> None:
        path, known = self._files.model(self._first), self._files.models()
        listed = ", ".join(str(rounds) for rounds in known if rounds <= self._rounds) or "none"
        fix = f"give --stage one of those that there are: {listed}"
        if self._asked > self._rounds and (self._changed or not path.is_file()):
            raise SayhearError(f"--stage {self._asked}: lies past the run's end, which is stage {self._rounds}; {fix}")
        if not path.is_file():
            raise SayhearError(f"{path}: no such model to go on from; {fix}")

    def _load(self, rounds: int) -> None:
        path = self._files.model(rounds)
        try:
            self._task.model.take(read_stored_network(path), self._task.stage_of(rounds - 1))
        except ValueError as error:
            raise SayhearError(f"{path}: is not this network, as {error}; give the configs that it came from") from None

    def _rewind(self) -> None:
        """Put away all that the run has made after the round to go on from."""
        files, folder = self._files, self._files.folder
        later, others = files.results() + files.models_after(self._first or -1), list(_WEIGHTS)
        if not self._first:  # it may have made the other kind of model; a 0.raw is often someone's input model
            kind = Experiment(folder, self._task.around.transitions is not None)
            later = list(dict.fromkeys([*later, *kind.results(), *kind.models_after(0 if kind.raw else -1)]))
            others += [*_HISTORY, "tensorboard", *PROJECTION]
        if later or (not self._first and (folder / "checkpoints").exists()):
            why = f"the run goes back to iteration {self._first}" if self._first else "the run starts again"
            self._set_aside(later, why, [folder / name for name in others if (folder / name).exists()])
            files.forget_iterations(self._first)

    def _set_aside(self, models: Sequence[Path], why: str, others: Sequence[Path] = ()) -> None:
        """`others` are the run's own files that go with them."""
        folder, moved, data = self._files.folder, [*models, *others], self._recipe.data
        for given in filter(None, (self._recipe.init, data.alignments, data.transforms)):
            if (path := Path(given).resolve()) == folder.resolve() or any(
                path.is_relative_to(folder.resolve() / own.name) for own in moved
            ):
                raise SayhearError(f"{given}: is read by this run, which would replace it; give a copy of it")
        place = self._files.set_aside(moved, [folder / name for name in _HISTORY if others])
        console.say(f"Moved into {place}, as {why}: {console.some_of((path.name for path in moved), 8)}")

    def begin(self, trainer: Trainer, changed: bool) -> None:
        recipe, task, files, changed = self._recipe, self._task, self._files, changed or self._changed
        if self._first and (changed or trainer.state.rounds < self._first):
            self._require_first()
            earlier = [rounds for rounds in self._to_combine if rounds < self._first]
            if gone := [rounds for rounds in earlier if not files.model(rounds).is_file()]:
                fewer = "one model fewer" if len(gone) == 1 else f"{len(gone)} fewer models"
                console.warn(f"{files.model(gone[0])}: is gone, so {fewer} can be combined")
            trainer.take_over([*(rounds for rounds in earlier if rounds not in gone), self._first], self._load)
            console.say(f"Going on from {files.model(self._first)}.")
        elif self._first and trainer.state.rounds > self._first:
            console.say(
                f"The run has done {trainer.state.rounds} iterations, and doing them again would change nothing."
            )
        if ahead := files.results() * (not trainer.finished) + files.models_after(trainer.state.rounds):
            self._set_aside(ahead, f"the run is at iteration {trainer.state.rounds}, and would overwrite them")
        if changed:
            run_folder.write_recipe(files.folder, recipe)
        if changed or not trainer.finished:
            self._record.write(files.folder)
            if self._utterances:
                self._utterances.write(files.folder)
        for part in task.model.built if not trainer.state.step else ():
            if part.estimate == "transform":
                batches = self._job.train.first_chunks(recipe.learning.transform_archives)
                write_array(files.folder / TRANSFORM, task.estimate_transform(part, batches, recipe.seed).numpy())
        if task.scale is not None:
            write_bytes(files.folder / SCALE, f"[ {' '.join(map(repr, task.scale.tolist()))} ]\n".encode())
        if not files.final.exists():  # else they may be another model's, which only the end will tell
            self._write_decoding_files()

    def _write_decoding_files(self) -> None:
        if self._recipe.data.alignments and self._task.around.transitions:
            self._files.copy_from(Path(self._recipe.data.alignments))
        write_preparation(self._files.folder, self._task.frozen())

    def on_save(self, state: State) -> None:
        write_model(self._files.model(state.rounds), self._task.frozen())
        if (cleanup := self._recipe.cleanup).enabled:
            self._files.remove_models(state.rounds + 1 - _MODELS_KEPT, cleanup.keep_every, self._to_combine)
        report = self._files.write_report()
        if self._stages.on_round:
            self._stages.on_round(state.rounds, self._rounds, report)

    def end(self, state: State) -> None:
        """The task's model is the one that the trainer has published."""
        files, model = self._files, self._task.frozen()
        if state.combined is None or state.combined.step != state.step:
            console.say(f"Stopped before iteration {state.rounds}; repeat the command without --exit-stage to go on.")
            return
        content = model_bytes(model)
        if files.final.exists() and files.final.read_bytes() != content:
            self._set_aside(files.results(), f"{files.final.name} is not the model that this run has made")
        self._write_decoding_files()
        if model.config.transitions is None and self._task.model.objective == "linear":
            write_array(files.folder / POSTERIORS, self._task.model.priors.cpu().numpy())
        write_bytes(files.final, content)
        if (cleanup := self._recipe.cleanup).enabled:
            files.remove_models(state.rounds, cleanup.keep_every)
        console.say(
            f"Kaldi's decoders read {files.final}." if model.config.transitions else f"The network is {files.final}."
        )
