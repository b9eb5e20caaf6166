"""What a hybrid's run does beside training: Kaldi's files in its folder, its stages, and reports on its progress."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from pydantic import BaseModel, ValidationError

from sayhear.base import console
from sayhear.base.errors import SayhearError
from sayhear.base.files import write_bytes
from sayhear.formats.kaldi.model import model_bytes, read_stored_network, write_array, write_model, write_preparation
from sayhear.tasks.hybrid.fingerprints import FINGERPRINTS, Fingerprints
from sayhear.tasks.hybrid.kaldi.experiment import POSTERIORS, PROJECTION, REPORT, Experiment
from sayhear.tasks.hybrid.recipe import HybridRecipe
from sayhear.tasks.hybrid.task import HybridSetup, HybridTask
from sayhear.tasks.hybrid.xconfig.stages import SCALE, TRANSFORM
from sayhear.tasks.run_identity import AnotherRun
from sayhear.training import run_folder
from sayhear.training.checkpoints import last_checkpoints
from sayhear.training.loop import Callbacks, Trainer
from sayhear.training.metrics import METRICS
from sayhear.training.setup import State

_MODELS_KEPT = 3  # the newest
_WEIGHTS = ("model", "checkpoints")
_HISTORY = ("recipe.yaml", METRICS, REPORT, FINGERPRINTS)
RECORD = "hybrid.json"
FEATURE_VALUES = "the values of the features"
_GROUPS = 8
_TOLERANCE = 0.01  # of a dimension's deviation

Moments = list[tuple[list[float], list[float]]]  # each dimension's mean and deviation, in each group of frames


@dataclass(frozen=True)
class Stages:
    """The rounds that one command runs, as with Kaldi's --stage and --exit-stage."""

    # The round to go on from, where 0 starts again. Giving one permits other settings. None: where the run stopped.
    first: int | None = None
    end: float = math.inf
    on_round: Callable[[int, int, str], None] | None = None  # takes the rounds done, all rounds, and the report
    fixed_length: bool = False  # other epochs make another run, not a longer one


class HybridRun(Callbacks):
    """Keeps the run's folder a Kaldi experiment, with a model file for each round."""

    _files: Experiment  # set by `check_folder` or `prepare_folder`

    def __init__(
        self, recipe: HybridRecipe, setup: HybridSetup, utterances: Fingerprints | None, stages: Stages = Stages()
    ) -> None:
        """`utterances` is None for egs, which have no fingerprints."""
        assert setup.plan and setup.config.combine and isinstance(setup.task, HybridTask)
        self._recipe = recipe
        self._setup = setup
        self._task = setup.task
        self._utterances = utterances
        self._stages = stages
        self._rounds = setup.plan.rounds or 0
        self._asked = stages.first or 0
        self._first = min(self._asked, self._rounds)
        self._to_combine = setup.plan.to_combine(setup.config.combine.max_models) if self._rounds else []
        self._changed = False  # the folder's run had other settings or data
        self.replaces_other_run = stages.first is not None
        self.last_round = stages.end

    def with_stages(self, stages: Stages) -> HybridRun:
        return HybridRun(self._recipe, self._setup, self._utterances, stages)

    @cached_property
    def _record(self) -> Record:
        return Record.of(self._setup)

    def _experiment(self, folder: Path) -> Experiment:
        return Experiment(folder, raw=self._task.around.transitions is None)

    def check_folder(self, folder: Path, changed: bool) -> None:
        """Refuse data or epochs that the folder's run cannot go on with. Nothing is written."""
        stage_given = self._stages.first is not None
        self._files = self._experiment(folder)
        self._changed = changed
        if stage_given and not self._first:
            return
        found = [] if changed else self._record.changes(folder, self._stages.fixed_length)
        if self._utterances and last_checkpoints(folder) and (before := Fingerprints.read(folder)):
            if not changed and not before.has_inputs_of(self._utterances):
                found = found or [FEATURE_VALUES]
            held_out = np.flatnonzero(self._utterances.held_out)
            if (changed or found) and stage_given and before.trained_on_any(self._utterances, held_out):
                raise SayhearError(
                    f"{self._files.model(self._first)}: was trained on utterances that would now be held out; give it "
                    "as --trainer.input-model with a new --dir, or add --stage 0 to start again"
                )
            self._utterances = self._utterances.after(before)
        if found and not stage_given:
            raise AnotherRun(folder, found)
        self._changed = changed or bool(found)

    def prepare_folder(self, folder: Path, changed: bool) -> None:
        files = self._experiment(folder)
        stage_given = self._stages.first is not None
        ours = (folder / run_folder.MARKER).is_file()
        if not ours:
            files.require_untrained(going_on=stage_given)
        again = ours and stage_given and not self._first
        self.check_folder(folder, changed)
        if not again and not self._task.around.transform and (files.folder / "final.mat").exists():
            raise SayhearError(
                f"{files.folder / 'final.mat'}: would be applied in decoding, but not in training; move it away"
            )
        if self._first and (self._changed or not ours):
            self._require_first()
            self._load(self._first)
        if again or self._changed:
            with run_folder.locked(folder):
                self._rewind()

    def _require_first(self) -> None:
        path = self._files.model(self._first)
        listed = ", ".join(str(rounds) for rounds in self._files.models() if rounds <= self._rounds) or "none"
        fix = f"give --stage one of those that there are: {listed}"
        if self._asked > self._rounds and (self._changed or not path.is_file()):
            raise SayhearError(f"--stage {self._asked}: lies past the run's end, which is stage {self._rounds}; {fix}")
        if not path.is_file():
            raise SayhearError(f"{path}: no such model to go on from; {fix}")

    def _load(self, rounds: int) -> None:
        path = self._files.model(rounds)
        try:
            self._task.model.load_stage(read_stored_network(path), self._task.stage_of(rounds - 1))
        except ValueError as error:
            raise SayhearError(f"{path}: is not this network, as {error}; give the configs that it came from") from None

    def _rewind(self) -> None:
        """Put away all that the run has made after the round to go on from."""
        files, folder = self._files, self._files.folder
        later = files.results() + files.models_after(self._first or -1)
        others = list(_WEIGHTS)
        if not self._first:  # it may have made the other kind of model; a 0.raw is often someone's input model
            kind = Experiment(folder, self._task.around.transitions is not None)
            later = list(dict.fromkeys([*later, *kind.results(), *kind.models_after(0 if kind.raw else -1)]))
            others += [*_HISTORY, "tensorboard", *PROJECTION]
        if later or (not self._first and (folder / "checkpoints").exists()):
            why = f"the run goes back to iteration {self._first}" if self._first else "the run starts again"
            self._set_aside(later, why, [folder / name for name in others if (folder / name).exists()])
            files.forget_iterations(self._first)

    def _set_aside(self, models: Sequence[Path], why: str, others: Sequence[Path] = ()) -> None:
        """Move `models` to a backup folder, with the `others` of the run's files that belong to them."""
        folder = self._files.folder
        moved = [*models, *others]
        for given in filter(None, (self._recipe.init, self._recipe.data.alignments, self._recipe.data.transforms)):
            path = Path(given).resolve()
            if path == folder.resolve() or any(path.is_relative_to(folder.resolve() / file.name) for file in moved):
                raise SayhearError(f"{given}: is read by this run, which would replace it; give a copy of it")
        place = self._files.set_aside(moved, [folder / name for name in _HISTORY if others])
        console.say(f"Moved into {place}, as {why}: {console.some_of((path.name for path in moved), 8)}")

    def _take_over(self, trainer: Trainer, models: Sequence[int]) -> None:
        """Go on as if the model files of these rounds had come out of this run."""
        assert self._setup.plan
        rounds = list(self._setup.plan.rest())
        parts: list[int] = []
        for count in models:
            self._load(count)
            step = sum(sum(round_.steps) for round_ in rounds[:count])
            visits = sum(round_.jobs for round_ in rounds[:count])
            trainer.state = State(step=step, rounds=count, visits=visits, parts=parts)
            trainer.checkpoints.keep_for_combining(trainer.state, 0, 0)
            parts = trainer.state.parts
        for rule in trainer.stepper.rules:
            rule.optimizer.state.clear()
        trainer.checkpoints.files.save("last", trainer.state)

    def on_start(self, trainer: Trainer) -> None:
        recipe, task, files, changed = self._recipe, self._task, self._files, self._changed
        if self._first and (changed or trainer.state.rounds < self._first):
            self._require_first()
            earlier = [rounds for rounds in self._to_combine if rounds < self._first]
            if gone := [rounds for rounds in earlier if not files.model(rounds).is_file()]:
                fewer = "one model fewer" if len(gone) == 1 else f"{len(gone)} fewer models"
                console.warn(f"{files.model(gone[0])}: is gone, so {fewer} can be combined")
            self._take_over(trainer, [*(rounds for rounds in earlier if rounds not in gone), self._first])
            console.say(f"Going on from {files.model(self._first)}.")
        elif self._first and trainer.state.rounds > self._first:
            console.say(
                f"The run has done {trainer.state.rounds} iterations, and doing them again would change nothing."
            )
        results = [] if trainer.finished else files.results()
        if ahead := results + files.models_after(trainer.state.rounds):
            self._set_aside(ahead, f"the run is at iteration {trainer.state.rounds}, and would overwrite them")
        if changed:
            run_folder.write_recipe(files.folder, recipe)
        if changed or not trainer.finished:
            self._record.write(files.folder)
            if self._utterances:
                self._utterances.write(files.folder)
        for part in task.model.built:
            if part.estimate == "transform" and not trainer.state.step:
                batches = self._setup.train.first_chunks(recipe.learning.transform_archives)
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

    def on_combined(self) -> None:
        self._task.recalibrate(self._setup.train.calibration())

    def on_end(self, state: State) -> None:
        files = self._files
        model = self._task.frozen()
        if not state.is_combined:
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


def _moments(batches: list[np.ndarray]) -> Moments:
    frames = np.concatenate([batch.reshape(-1, batch.shape[-1]) for batch in batches], dtype=np.float64)
    groups = np.array_split(frames, min(_GROUPS, len(frames)))
    return [(group.mean(0).tolist(), group.std(0).tolist()) for group in groups]


def _alike(old: Moments, new: Moments) -> bool:
    before, now = np.array(old), np.array(new)
    if before.shape != now.shape or not now.size:
        return before.shape == now.shape
    return bool((abs(now - before) <= _TOLERANCE * now[:, 1].max(0) + 1e-4 * abs(now) + 1e-6).all())


class Record(BaseModel):
    """What a hybrid's run must keep besides its identity: its epochs, and statistics of its features.

    The identity is compared exactly, also between machines, on which the last digits of features differ.
    """

    epochs: float | None
    features: Moments  # of a fixed sample, as the network gets it
    ivectors: Moments

    @classmethod
    def of(cls, setup: HybridSetup) -> Record:
        sample = [batch for _, batch in setup.seen.batches()] if setup.seen else []
        ivectors = [batch.ivectors for batch in sample if batch.ivectors is not None]
        return cls(
            epochs=setup.config.epochs,
            features=_moments([batch.inputs for batch in sample]) if sample else [],
            ivectors=_moments(ivectors) if ivectors else [],
        )

    def write(self, folder: Path) -> None:
        write_bytes(folder / RECORD, self.model_dump_json().encode())

    def changes(self, folder: Path, fixed_length: bool) -> list[str]:
        """How this record differs from that of the run in `folder`, if one has saved its work there."""
        path = folder / RECORD
        if not path.is_file() or not last_checkpoints(folder):
            return []
        try:
            old = Record.model_validate_json(path.read_bytes())
            found = [] if _alike(old.features, self.features) else [FEATURE_VALUES]
            if not _alike(old.ivectors, self.ivectors):
                found.append("the values of the i-vectors")
        except (ValidationError, ValueError):
            raise SayhearError(f"{path}: is damaged; remove it, if the data and the epochs are as they were") from None
        if fixed_length and old.epochs != self.epochs:
            found.append(f"trainer.epochs ({old.epochs or 0:g}, now {self.epochs or 0:g})")
        return found
