"""What a hybrid's run does beside training: Kaldi's files in its folder, its stages, and reports on its progress."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import cast

from sayhear import console
from sayhear.errors import SayhearError
from sayhear.files import write_bytes
from sayhear.formats.kaldi.configs.stages import SCALE, TRANSFORM
from sayhear.formats.kaldi.experiment import Experiment
from sayhear.formats.kaldi.model import read_stored_network, write_array, write_model, write_preparation
from sayhear.recipe import HybridRecipe
from sayhear.tasks.hybrid import HybridTask
from sayhear.training.checkpoints import State
from sayhear.training.job import AnyJob
from sayhear.training.loop import Trainer
from sayhear.workflows import run_folder
from sayhear.workflows.hybrid_prepare import HybridJob

_MODELS_KEPT = 3  # the newest


@dataclass(frozen=True)
class Stages:
    """The part of a run that one command does, and whom it tells."""

    first: int = 0  # the round to go on from, if the run has not come so far by itself
    end: float = math.inf
    on_round: Callable[[int, int, str], None] | None = None  # takes the rounds done, all rounds, and the report


class HybridRun:
    def __init__(self, recipe: HybridRecipe, job: AnyJob, folder: Path, stages: Stages) -> None:
        self._recipe, self._job, self._task = recipe, cast(HybridJob, job), cast(HybridTask, job.task)
        self._files, self._stages = Experiment(folder, self._task.around.transitions is None), stages
        assert job.plan and job.config.combine
        self._rounds = job.plan.rounds or 0
        self._first = min(stages.first, self._rounds)
        self._to_combine = job.plan.to_combine(job.config.combine.max_models) if self._rounds else []

    def require_free(self, changed: bool) -> None:
        """Before the folder is entered. `changed` means that it holds a run with other settings."""
        files = self._files
        if not (files.folder / run_folder.MARKER).is_file():
            files.require_untrained(going_on=self._first > 0)
        if not self._task.around.transform and (files.folder / "final.mat").exists():
            raise SayhearError(
                f"{files.folder / 'final.mat'}: would be applied in decoding, but not in training; move it away"
            )
        if self._first and (changed or not (files.folder / run_folder.MARKER).is_file()):
            self._load(self._first)

    def _load(self, rounds: int) -> None:
        if not (path := self._files.model(rounds)).is_file():
            known = ", ".join(map(str, self._files.models())) or "none"
            raise SayhearError(
                f"{path}: no such model to go on from; give --stage one of those that there are: {known}"
            )
        try:
            self._task.model.take(read_stored_network(path), self._task.stage_of(rounds - 1))
        except ValueError as error:
            raise SayhearError(f"{path}: is not this network, as {error}; give the configs that it came from") from None

    def begin(self, trainer: Trainer, changed: bool) -> None:
        recipe, task, files = self._recipe, self._task, self._files
        if self._first and (changed or trainer.state.rounds < self._first):
            earlier = [rounds for rounds in self._to_combine if rounds < self._first]
            if gone := [rounds for rounds in earlier if not files.model(rounds).is_file()]:
                console.warn(f"{files.model(gone[0])}: is gone, so {len(gone)} fewer models can be combined")
            trainer.take_over([*(rounds for rounds in earlier if rounds not in gone), self._first], self._load)
            console.say(f"Going on from {files.model(self._first)}.")
        elif self._first and trainer.state.rounds > self._first:
            console.say(
                f"The run has done {trainer.state.rounds} iterations, and doing them again would change nothing."
            )
        for part in task.model.built if not trainer.state.step else ():
            if part.estimate == "transform":
                batches = self._job.train.first_chunks(recipe.learning.transform_archives)
                write_array(files.folder / TRANSFORM, task.estimate_transform(part, batches, recipe.seed).numpy())
        if task.scale is not None:
            write_bytes(files.folder / SCALE, f"[ {' '.join(map(repr, task.scale.tolist()))} ]\n".encode())
        if recipe.data.alignments and task.around.transitions:
            files.copy_from(Path(recipe.data.alignments))
        write_preparation(files.folder, task.frozen())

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
        if model.config.transitions is None and self._task.model.objective == "linear":
            write_array(files.folder / "post.final.vec", self._task.model.priors.cpu().numpy())
        write_model(files.final, model)
        if (cleanup := self._recipe.cleanup).enabled:
            files.remove_models(state.rounds, cleanup.keep_every)
        console.say(
            f"Kaldi's decoders read {files.final}." if model.config.transitions else f"The network is {files.final}."
        )
