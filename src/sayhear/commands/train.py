"""`train`: prepare a run, then train it or only say what would happen."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Any

from sayhear.base import console
from sayhear.base.errors import Interrupted
from sayhear.base.results import DryRun, TrainResult
from sayhear.commands import sharing
from sayhear.data.corpus import Problem
from sayhear.nn.device import tuned_for_training
from sayhear.tasks.hybrid.recipe import HybridRecipe
from sayhear.tasks.hybrid.run import HybridRun, Stages
from sayhear.tasks.prepare import known_steps, prepare, schedule_warnings
from sayhear.tasks.prepared import Prepared
from sayhear.tasks.recipe import AnyRecipe
from sayhear.training import run_folder
from sayhear.training.checkpoints import State
from sayhear.training.distributed.launch import launched, process_group
from sayhear.training.distributed.messages import TrainingAborted
from sayhear.training.distributed.peers import ALONE, Group
from sayhear.training.distributed.team import Link, Team
from sayhear.training.loop import Trainer
from sayhear.training.report.reporter import Reporter
from sayhear.training.speed import steps_in_time
from sayhear.training.threads import job_threads
from sayhear.training.validation import validate_together


def _as_begun(loaded: AnyRecipe) -> AnyRecipe:
    return dataclasses.replace(loaded, recipe=run_folder.as_begun(loaded.recipe))


def _claim(loaded: AnyRecipe, prepared: Prepared, stages: Stages) -> tuple[Path, dict[str, Any], bool]:
    """The folder that this run may use, what identifies the run, and whether it replaces one with other settings."""
    recipe, identity = loaded.recipe, run_folder.identity(loaded.recipe, prepared)
    try:
        return run_folder.choose_folder(recipe, identity, prepared.problems), identity, False
    except run_folder.AnotherRun:
        if not stages.first:
            raise
        return Path(recipe.out or ""), identity, True


def _announce(loaded: AnyRecipe, prepared: Prepared, warnings: list[str]) -> str:
    """Returns the line that describes the run."""
    for warning in warnings:
        console.warn(warning)
    job = prepared.job
    valid = f"{job.valid.clips:,} to validate" if job.valid else "none to validate"
    held_out = " (held out)" if job.valid and prepared.valid_is_held_out else ""
    symbols = f" {prepared.about_symbols}," if prepared.symbols else ""
    about = (
        f"{job.task.parameters():,} parameters,{symbols} "
        f"on {job.task.model.device} in {job.precision.name}. {prepared.train_utterances:,} clips "
        f"({console.clock(prepared.seconds)}) to train on, {valid}{held_out}."
    )
    console.say(f"{loaded.recipe.name}: {about}")
    if job.plan and job.plan.rounds:
        jobs = [own.jobs for own in job.plan.rest()]
        ramp = f"{jobs[0]} to " * (jobs[0] != jobs[-1]) + console.counted(jobs[-1], "job")
        steps = console.counted(job.plan.visits.steps, "step")
        console.say(f"{console.counted(len(jobs), 'iteration')} of {ramp}, with {steps} to a job.")
    return about


def dry_run(loaded: AnyRecipe, stages: Stages = Stages()) -> DryRun:
    """Nothing is written."""
    loaded = _as_begun(loaded)
    run_folder.refuse_foreign(loaded.recipe)
    with tuned_for_training(), job_threads(loaded.recipe.trainer.averaging):
        prepared = prepare(loaded, lambda problem: None)
        job = prepared.job
        folder, _, changed = _claim(loaded, prepared, stages)
        if isinstance(loaded.recipe, HybridRecipe):
            HybridRun(loaded.recipe, prepared, folder, stages).require_same(changed)
        steps = known_steps(job) or steps_in_time(job)
    warnings = list(map(loaded.reword, prepared.warnings + schedule_warnings(loaded, job, steps)))
    _announce(loaded, prepared, warnings)
    console.say(f"The run would {'go on' if (folder / 'model').exists() else 'start'} in {folder}.")
    return DryRun(
        parameters=job.task.parameters(),
        symbols=prepared.symbols,
        utterances=prepared.utterances,
        train_utterances=prepared.train_utterances,
        valid_utterances=job.valid.clips if job.valid else 0,
        seconds=prepared.seconds,
        steps=steps,
        epochs=job.epochs_in(steps),
        padding=prepared.padding,
        peak_lr=job.peak_rate(steps),
        warmup_share=min(job.schedule_for(steps).warmup / steps, 1.0),
        device=str(job.task.model.device),
        precision=job.precision.name,
        warnings=warnings,
        ignored=loaded.ignored,
    )


def _lead(loaded: AnyRecipe, started: float, stages: Stages, helpers: Sequence[Link]) -> TrainResult:
    named: set[Problem] = set()

    def on_skip(problem: Problem) -> None:
        if problem in named:  # by another process
            return
        named.add(problem)
        warnings.append(f"skipped {problem.message}")
        console.warn(warnings[-1])
        run_folder.add_problem(folder, problem)

    def on_save(state: State) -> None:
        if kaldi:
            kaldi.on_save(state)
        reporter.update(state)

    recipe, prepared = loaded.recipe, prepare(loaded, on_skip)
    job = prepared.job
    folder, identity, changed = _claim(loaded, prepared, stages)
    if kaldi := HybridRun(recipe, prepared, folder, stages) if isinstance(recipe, HybridRecipe) else None:
        kaldi.require_free(changed)
    warnings = list(map(loaded.reword, prepared.warnings + schedule_warnings(loaded, job, known_steps(job))))
    about = _announce(loaded, prepared, warnings)
    if loaded.ignored:
        console.say(f"Keys with no effect here (--dry-run says why): {', '.join(loaded.ignored)}")
    with run_folder.enter(folder, identity):
        console.say(f"The run is in {folder}.")
        shared = not job.plan and (launched() or job.config.devices > 1)
        peers = sharing.peers_of(prepared, identity) if shared else ALONE
        if isinstance(peers, Group):
            peers.on_problem = on_skip
            console.say(f"{peers.size} processes share each step{', and their batch norms' * peers.shares_norms}.")
        reporter = Reporter(folder, job, recipe.name, about, warnings)
        team = Team(helpers, partial(sharing.require_alike, identity), on_skip)
        trainer = Trainer(job, folder, team, on_save, peers)
        if kaldi:
            kaldi.begin(trainer, changed)
        if changed or not trainer.finished:
            run_folder.describe(folder, recipe, prepared.problems)
        try:
            metrics = trainer.fit(started, stages.end)
        except (Exception, Interrupted) as error:
            if trainer.state.step:
                reporter.update(trainer.state, now=True)
            if isinstance(error, Interrupted):
                with suppress(TrainingAborted):
                    peers.tell({"stopped": error.signal_number})
            raise
        reporter.update(trainer.state, metrics if trainer.finished else None, now=True)
        warnings += trainer.state.alarms.values()
        if kaldi:
            kaldi.end(trainer.state)
        if prepared.test and not trainer.paused:
            tested = validate_together(job.task, prepared.test, "test", peers)
            metrics |= {f"test_{name}": value for name, value in tested.items()}
    state, folder = trainer.state, folder.absolute()
    if state.train_loss is not None:
        metrics["train_loss"] = state.train_loss
    if job.plan:
        metrics["iterations"] = state.rounds
    result = TrainResult(
        folder / "model", folder, state.step, state.audio_seconds, state.train_seconds, metrics, warnings
    )
    peers.tell({"result": result.to_json()})
    if launched():
        team.dismiss(result.to_json())
    return result


def train(loaded: AnyRecipe, started: float, stages: Stages = Stages()) -> TrainResult:
    """`started` is when the call began, on the monotonic clock: a time limit counts from there."""
    loaded = _as_begun(loaded)
    averaging, place = loaded.recipe.trainer.averaging, launched()
    with process_group() if place else nullcontext():
        if place:
            loaded = sharing.on_device(loaded, int(os.environ.get("LOCAL_RANK", 0)))
        if place and place[0]:
            return sharing.follow(loaded)
        run_folder.refuse_foreign(loaded.recipe)
        with sharing.helpers_of(loaded) as helpers, tuned_for_training(), job_threads(averaging):
            return _lead(loaded, started, stages, helpers)
