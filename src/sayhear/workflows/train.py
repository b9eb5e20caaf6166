"""`train`: prepare a run, then train it or only say what would happen."""

from __future__ import annotations

import hashlib
from pathlib import Path
from typing import Any

from sayhear import console
from sayhear.data.corpus import Problem
from sayhear.nn.device import tuned_for_training
from sayhear.results import DryRun, TrainResult
from sayhear.tasks.ctc import CtcTask
from sayhear.tasks.tts import TtsTask
from sayhear.training.loop import Trainer
from sayhear.training.speed import steps_in_time
from sayhear.training.validation import validate
from sayhear.workflows import run_folder
from sayhear.workflows.prepare import AnyTask, Prepared, known_steps, prepare, schedule_warnings
from sayhear.workflows.recipes import AnyRecipe


def _symbols(task: AnyTask) -> list[str]:
    if isinstance(task, TtsTask):
        return list(task.voice.reading.symbols)
    return list(task.tokenizer.symbols) if isinstance(task, CtcTask) else []


def _parameters(task: AnyTask) -> int:
    return sum(weight.numel() for weight in task.model.parameters())


def _start_hash(task: AnyTask, fine_tuned: bool) -> str:
    """Of the vocabulary, and of weights that come from a file. Drawn ones follow from the seed."""
    digest = hashlib.sha256(ascii(_symbols(task)).encode())
    if isinstance(task, TtsTask):  # a lexicon is compared by what it says, not by where it lies
        digest.update(ascii((task.voice.reading.model_dump(exclude={"espeak_version"}), task.voice.speakers)).encode())
        if task.clip_vector and task.model.speakers is not None:  # and so are d-vectors
            digest.update(task.model.speakers.cpu().numpy().tobytes())
    for tensor in task.model.encoder.state_dict().values() if fine_tuned else ():
        digest.update(tensor.cpu().numpy().tobytes())
    return digest.hexdigest()


def _claim(loaded: AnyRecipe, prepared: Prepared) -> tuple[Path, dict[str, Any]]:
    """The folder that this run may use, and what identifies the run."""
    start = _start_hash(prepared.task, fine_tuned=loaded.recipe.init is not None)
    identity = run_folder.identity(loaded.recipe, prepared.job, start)
    return run_folder.choose_folder(loaded.recipe, identity, prepared.problems), identity


def _announce(loaded: AnyRecipe, prepared: Prepared, warnings: list[str]) -> None:
    for warning in warnings:
        console.warn(warning)
    job, task = prepared.job, prepared.task
    corpus = job.train.dataset.corpus
    valid = f"{job.valid.clips:,} to validate" if job.valid else "none to validate"
    held_out = " (held out)" if job.valid and not loaded.recipe.valid.sources else ""
    symbols = f" {len(_symbols(task))} symbols ({task.tokenizer.kind})," if isinstance(task, CtcTask) else ""
    if isinstance(task, TtsTask):
        reading, speakers = task.voice.reading, len(task.voice.speakers)
        symbols = f" {len(reading.symbols)} symbols ({' '.join(filter(None, (reading.language, reading.units)))}),"
        symbols += f" {speakers} speakers," * (speakers > 1)
    console.say(
        f"{loaded.recipe.name}: {_parameters(task):,} parameters,{symbols} on {task.model.device} "
        f"in {job.precision.name}. {len(corpus):,} clips "
        f"({console.clock(corpus.seconds.sum())}) to train on, {valid}{held_out}."
    )


def dry_run(loaded: AnyRecipe) -> DryRun:
    """Nothing is written and no audio is decoded."""
    if loaded.recipe.out is not None:
        run_folder.refuse_foreign(Path(loaded.recipe.out))
    with tuned_for_training():
        prepared = prepare(loaded, lambda problem: None)
        job = prepared.job
        folder, _ = _claim(loaded, prepared)
        steps = known_steps(job) or steps_in_time(job)
    warnings = prepared.warnings + schedule_warnings(loaded, job, steps)
    _announce(loaded, prepared, warnings)
    console.say(f"The run would {'go on' if (folder / 'model').exists() else 'start'} in {folder}.")
    schedule, seconds = job.schedule_for(steps), job.train.dataset.corpus.seconds
    return DryRun(
        parameters=_parameters(prepared.task),
        symbols=len(_symbols(prepared.task)),
        utterances=prepared.utterances,
        train_utterances=len(seconds),
        valid_utterances=job.valid.clips if job.valid else 0,
        seconds=float(seconds.sum()),
        steps=steps,
        epochs=steps / job.train.steps_per_epoch,
        padding=job.train.first_plan.padding(seconds),
        peak_lr=schedule.peak,
        warmup_share=min(schedule.warmup / steps, 1.0),
        device=str(prepared.task.model.device),
        precision=job.precision.name,
        warnings=warnings,
        ignored=loaded.ignored,
    )


def train(loaded: AnyRecipe, started: float) -> TrainResult:
    """`started` is when the call began, on the monotonic clock: a time limit counts from there."""
    recipe = loaded.recipe
    if recipe.out is not None:
        run_folder.refuse_foreign(Path(recipe.out))

    def on_skip(problem: Problem) -> None:
        warnings.append(f"skipped {problem.message}")
        console.warn(warnings[-1])
        run_folder.add_problem(folder, problem)

    with tuned_for_training():
        prepared = prepare(loaded, on_skip)
        job = prepared.job
        folder, identity = _claim(loaded, prepared)
        warnings = prepared.warnings + schedule_warnings(loaded, job, known_steps(job))
        _announce(loaded, prepared, warnings)
        if loaded.ignored:
            console.say(f"Keys with no effect here (--dry-run says why): {', '.join(loaded.ignored)}")
        with run_folder.enter(folder, identity):
            console.say(f"The run is in {folder}.")
            trainer = Trainer(job, folder)
            if not trainer.finished:
                run_folder.describe(folder, recipe, prepared.problems)
            metrics = trainer.fit(started)
            warnings += trainer.alarms.values()
            if prepared.test:
                metrics |= {f"test_{name}": value for name, value in validate(job.task, prepared.test).items()}
    state, folder = trainer.state, folder.absolute()
    if state.train_loss is not None:
        metrics["train_loss"] = state.train_loss
    return TrainResult(
        folder / "model", folder, state.step, state.audio_seconds, state.train_seconds, metrics, warnings
    )
