"""All that happens before the first step: data read and checked, the model built, the run laid out."""

from __future__ import annotations

import dataclasses
import functools
import hashlib
from collections.abc import Callable
from typing import cast

from sayhear.base.errors import SayhearError
from sayhear.commands.recipes import AnyRecipe, LoadedForClips, LoadedRecipe
from sayhear.data.audio_checksum import audio_checksum
from sayhear.data.config import DataConfig
from sayhear.data.corpus import Corpus, Problem, left_out
from sayhear.data.dataset import Dataset, open_dataset
from sayhear.data.listing import DefaultSplit
from sayhear.data.loader import Loader
from sayhear.nn.device import choose_device, pinned_array
from sayhear.nn.layers import compile_layers, why_not_compiling
from sayhear.runtime.folder import blank_model
from sayhear.tasks.ctc.initial_model import initial_model, model_to_pretrain
from sayhear.tasks.ctc.screening import screen
from sayhear.tasks.ctc.speaking_rate import fitted_to, speaking_rate, too_fast
from sayhear.tasks.ctc.task import CtcTask
from sayhear.tasks.hybrid.prepare import prepare_hybrid
from sayhear.tasks.prepared import Prepared
from sayhear.tasks.pretrain.task import ContrastiveTask
from sayhear.tasks.recipe import HybridRecipe, Recipe, VoiceRecipe
from sayhear.tasks.splits import Splits, Splitter
from sayhear.tasks.tts.prepare import equip, screen_for_voice, voice_task
from sayhear.tasks.tts.task import TtsTask
from sayhear.text.normalize import TargetEncoder
from sayhear.text.spelling import looks_turkic
from sayhear.training.clip_recorder import ClipRecorder
from sayhear.training.feed import ClipJob, TrainFeed, ValidFeed
from sayhear.training.job import AnyJob, Job
from sayhear.training.precision import LossScaleConfig, choose_precision

Report = Callable[[Problem], None]  # takes a clip that has to be skipped once the run is under way
AnyTask = CtcTask | ContrastiveTask | TtsTask

_ENOUGH_SECONDS_FROM_SCRATCH, _ENOUGH_SECONDS_TO_FINE_TUNE = 600, 60
_ENOUGH_SECONDS_TO_PRETRAIN, _FEWEST_FRAMES_TO_PRETRAIN = 3600, 4
_MORE_THAN_A_TRIAL = 1000  # steps


def _too_little(recipe: Recipe | VoiceRecipe, dataset: Dataset, purpose: str) -> list[str]:
    seconds = float(dataset.corpus.seconds.sum())
    if seconds >= (_ENOUGH_SECONDS_TO_FINE_TUNE if recipe.init else _ENOUGH_SECONDS_FROM_SCRATCH):
        return []
    advice = "add recordings" + ("" if recipe.init else ", or start from a trained model with --init")
    return [f"{seconds / 60:.1f} minutes of speech is too little data {purpose}; {advice}"]


def assemble(loaded: LoadedForClips, dataset: Dataset) -> tuple[AnyTask, Dataset, list[str]]:
    """The task for this data, the clips that it can learn from (with the rest as problems), and warnings."""
    if isinstance(loaded.recipe, VoiceRecipe):
        task, dataset, warnings = voice_task(cast(LoadedRecipe[VoiceRecipe], loaded), dataset)
        return task, dataset, warnings + _too_little(loaded.recipe, dataset, "for a clear voice")
    make = _recognising if loaded.recipe.needs_text else _pretraining
    return make(cast(LoadedRecipe[Recipe], loaded), dataset)


def _pretraining(loaded: LoadedRecipe[Recipe], dataset: Dataset) -> tuple[ContrastiveTask, Dataset, list[str]]:
    recipe, corpus = loaded.recipe, dataset.corpus
    model, warnings = model_to_pretrain(loaded)
    features = model.config.features
    least = (features.reach_samples + (_FEWEST_FRAMES_TO_PRETRAIN - 1) * features.hop_samples) / model.sample_rate
    if (short := corpus.seconds < least).any():
        fault = f"the clip is too short to mask and compare frames; give at least {least:.2f} s"
        clips = map(corpus.__getitem__, short.nonzero()[0].tolist())
        dataset = dataset.select(~short)
        dataset.corpus.problems += [Problem(clip.file, clip.line, "too-short", fault) for clip in clips]
    if (seconds := float(dataset.corpus.seconds.sum())) < _ENOUGH_SECONDS_TO_PRETRAIN:
        warnings.append(f"{seconds / 60:.1f} minutes of audio is too little data to pre-train on; add recordings")
    return ContrastiveTask(model, recipe.contrastive, recipe.masking), dataset, warnings


def _recognising(loaded: LoadedRecipe[Recipe], dataset: Dataset) -> tuple[CtcTask, Dataset, list[str]]:
    recipe = loaded.recipe
    dataset.corpus.require_text()
    model, tokenizer, warnings = initial_model(loaded, dataset.corpus)
    targets = TargetEncoder(recipe.text, tokenizer, turkic_corpus=looks_turkic(dataset.corpus.texts))
    if rate := speaking_rate(dataset, targets):
        if fitted := fitted_to(rate, recipe, model):
            recipe, note = fitted
            assert recipe.model is not None
            model = blank_model(recipe.model, tokenizer, loaded.source, recipe.seed)
            config = dataset.config.model_copy(update={"trim_silence": recipe.data.trim_silence})
            dataset = dataclasses.replace(dataset, config=config)
            warnings.append(note)
        warnings += too_fast(rate, model, loaded.prefix)
    screening = screen(dataset.corpus, model, targets, loaded.prefix)
    if screening.problems:
        dataset = dataset.select(screening.usable)
        dataset.corpus.problems += screening.problems
    warnings += screening.warnings
    warnings += _too_little(recipe, dataset, "to recognise new speech well")
    task = CtcTask(model, tokenizer, targets, recipe.spec_augment, recipe.loss, recipe.masking, recipe.head_only)
    return task, dataset, warnings


def _in_pieces(recipe: Recipe | VoiceRecipe, dataset: Dataset) -> Dataset:
    """Without transcripts, long recordings can be cut anywhere."""
    return (
        dataset if isinstance(recipe, VoiceRecipe) or recipe.needs_text else dataset.cut(recipe.contrastive.max_seconds)
    )


def _loader(dataset: Dataset, task: AnyTask, seed: int, report: Report) -> Loader:
    device = task.model.device
    return Loader(
        dataset,
        task.model.sample_rate,
        seed,
        on_skip=lambda clip, fault: report(Problem(clip.file, clip.line, "unreadable-audio", fault)),
        staging=functools.partial(pinned_array, device) if device.type == "cuda" else None,
    )


def _job(recipe: Recipe | VoiceRecipe, task: AnyTask, splits: Splits, report: Report) -> ClipJob:
    config, train, valid = recipe.trainer, splits.train, splits.valid
    feed = TrainFeed(
        train,
        _loader(train, task, recipe.seed, report),
        recipe.seed,
        config.accumulate * config.replicas,
        config.epoch_batches,
    )
    valid_feed = ValidFeed(valid, _loader(valid, task, recipe.seed, report), config.valid_batches) if valid else None
    return Job(task, feed, valid_feed, config, recipe.optimizer, recipe.schedule, recipe.seed)


def make_job(
    recipe: Recipe | VoiceRecipe, task: AnyTask, dataset: Dataset, report: Report, warnings: list[str]
) -> ClipJob:
    """The run as it would be on this dataset, without reading any corpus to score it."""
    return _job(recipe, task, Splitter(recipe, warnings).split(_in_pieces(recipe, dataset), None), report)


def schedule_warnings(loaded: AnyRecipe, job: AnyJob, total: int | None) -> list[str]:
    """What is amiss with the schedule in a run of `total` steps, or of a length not yet known."""
    config, literal = job.schedule, f"{loaded.prefix}schedule.fit=false"
    if total is None:
        if config.fit and (config.warmup_steps or config.hold_steps or config.tail_steps):
            return [
                "the warm-up and other phases that are given in steps will be shortened if they take too much of "
                f"the time; {literal} keeps them as written"
            ]
        return []
    schedule = job.schedule_for(total)
    too_long = f"the warm-up of {schedule.asked_warmup:,} steps is too long for a run of {total:,}"
    if schedule.warmup < schedule.asked_warmup:
        return [f"{too_long}, so it takes {schedule.warmup:,}; {literal} keeps it as written"]
    if schedule.warmup >= total > 1:
        return [f"{too_long}, so the rate only reaches {schedule.peak:.2g}; shorten it or train for longer"]
    if schedule.warmup > total / 2 > 1:
        return [f"the warm-up takes {schedule.warmup / total:.0%} of the run; shorten it or train for longer"]
    if config.shape in ("poly", "exp") and schedule.hold and schedule.warmup + schedule.hold >= total:
        return ["the hold lasts to the end of the run, so the rate never decays; shorten it or train for longer"]
    if isinstance(loaded.recipe, Recipe) and (loaded.recipe.head_only.steps or 0) >= total:
        return ["head_only.steps covers the whole run, so only the head is trained; lower it or train for longer"]
    if schedule.end != total:
        return [f"the schedule ends at step {schedule.end:,}, but the run at {total:,}; remove its own length"]
    if _MORE_THAN_A_TRIAL <= total < job.train.steps_per_epoch and (job.config.steps or job.config.minutes):
        return [f"the run sees only {total / job.train.steps_per_epoch:.0%} of the data; raise --steps or --minutes"]
    if config.min_lr > job.optimizer.lr:
        return [f"the schedule's floor ({config.min_lr:g}) is above the rate ({job.optimizer.lr:g}); lower it"]
    return []


def known_steps(job: AnyJob) -> int | None:
    return None if job.config.minutes else job.step_limit()


def _dataset_warnings(dataset: Dataset) -> list[str]:
    corpus = dataset.corpus
    return [*corpus.warnings, *dataset.warnings, *left_out(corpus.problems, corpus.name, len(corpus))]


def _symbols(task: AnyTask) -> tuple[list[str], str]:
    """With what a person is told of them."""
    if isinstance(task, TtsTask):
        reading, speakers = task.voice.reading, len(task.voice.speakers)
        about = f"{len(reading.symbols)} symbols ({' '.join(filter(None, (reading.language, reading.units)))})"
        return list(reading.symbols), about + f", {speakers} speakers" * (speakers > 1)
    if isinstance(task, CtcTask):
        return list(task.tokenizer.symbols), f"{len(task.tokenizer.symbols)} symbols ({task.tokenizer.kind})"
    return [], ""


def _start_hash(task: AnyTask, fine_tuned: bool) -> str:
    """Of the vocabulary, and of weights that come from a file. Drawn ones follow from the seed."""
    digest = hashlib.sha256(ascii(_symbols(task)[0]).encode())
    if isinstance(task, TtsTask):  # a lexicon is compared by what it says, not by where it lies
        digest.update(ascii((task.voice.reading.model_dump(exclude={"espeak_version"}), task.voice.speakers)).encode())
        if task.clip_vector and task.model.speakers is not None:  # and so are d-vectors
            digest.update(task.model.speakers.cpu().numpy().tobytes())
    for tensor in task.model.encoder.state_dict().values() if fine_tuned else ():
        digest.update(tensor.cpu().numpy().tobytes())
    return digest.hexdigest()


def _prepare_clips(loaded: LoadedForClips, report: Report) -> Prepared:
    recipe = loaded.recipe
    device = choose_device(recipe.trainer.device)
    task, dataset, notes = assemble(loaded, open_dataset(recipe.data, need_text=recipe.needs_text))
    warnings, problems = ([*loaded.warnings, *_dataset_warnings(dataset), *notes], list(dataset.corpus.problems))
    if not len(dataset):
        raise SayhearError("no clip is left to train on. " + "\n".join(warnings[len(loaded.warnings) :]))
    task.model.to(device)
    if recipe.trainer.compile:
        if cause := why_not_compiling(device):
            needed = "Triton" if device.type == "cuda" else "a C++ compiler"
            raise SayhearError(
                f"{loaded.prefix}trainer.compile: cannot compile here ({cause}); install {needed}, or remove it"
            )
        compile_layers(task.model)
    precision, notes = choose_precision(recipe.trainer.precision, recipe.trainer.force_precision, device, loaded.prefix)
    warnings += notes
    if recipe.trainer.loss_scale != LossScaleConfig() and not precision.needs_scaling:
        warnings.append(f"trainer.loss_scale has no effect, as the run is in {precision.name} and only fp16 is scaled")

    def open_scored(config: DataConfig, default_split: DefaultSplit) -> Dataset:
        split = open_dataset(config, need_text=recipe.needs_text, default_split=default_split)
        if recipe.needs_text:
            split.corpus.require_text()
        if isinstance(task, TtsTask):
            split, notes = screen_for_voice(cast(LoadedRecipe[VoiceRecipe], loaded), task, split, training=False)
            warnings.extend(notes)
            if not len(split):
                raise SayhearError(f"{split.corpus.name}: no clip is left to score. {split.corpus.problems[-1]}")
        problems.extend(split.corpus.problems)
        warnings.extend(_dataset_warnings(split))
        if config.augment:
            warnings.append(f"{split.corpus.name}: is not augmented, as scores are measured on the clips as they are")
        return _in_pieces(recipe, split)

    splitter = Splitter(recipe, warnings)
    splits = splitter.split(_in_pieces(recipe, dataset), open_scored)
    job = dataclasses.replace(_job(recipe, task, splits, report), precision=precision)
    corpus, valid, (symbols, about) = splits.train.corpus, splits.chosen_valid, _symbols(task)
    if recipe.needs_text:  # pre-training never sees a transcript, so its clips can still score a recogniser
        held_out = splits.valid.corpus if splits.valid and splits.valid_is_held_out else Corpus()
        recorder = ClipRecorder(job.train, held_out, splitter.history, splitter.fingerprinter)
        job = dataclasses.replace(job, record_clips=recorder)
    if isinstance(task, TtsTask):
        warnings += equip(cast(LoadedRecipe[VoiceRecipe], loaded), task, job, report)
    return Prepared(
        job=job,
        test=ValidFeed(splits.test, _loader(splits.test, task, recipe.seed, report)) if splits.test else None,
        utterances=len(dataset),
        train_utterances=len(corpus),
        seconds=float(corpus.seconds.sum()),
        padding=job.train.first_plan.padding(corpus.seconds),
        symbols=len(symbols),
        about_symbols=about,
        hashes=(corpus.fingerprint(), valid.fingerprint() if valid else None, _start_hash(task, bool(recipe.init))),
        problems=problems,
        warnings=list(dict.fromkeys(warnings)),
        audio_checksum="".join(audio_checksum(part)[:8] for part in (corpus, valid) if part),
        valid_is_held_out=splits.valid_is_held_out,
    )


def _dropout_warnings(loaded: AnyRecipe, job: AnyJob) -> list[str]:
    key = f"{loaded.prefix}trainer.dropout"
    if not job.task.dropouts():
        given = {"schedule": job.config.dropout_schedule, "per_frame": job.config.dropout_per_frame}
        return [f"{key}_{name}: has no effect, as the model has no dropout" for name, value in given.items() if value]
    return [f"{key}_schedule: {warning}" for warning in job.dropout.warnings]


def prepare(loaded: AnyRecipe, report: Report) -> Prepared:
    prepared: Prepared
    if isinstance(loaded.recipe, HybridRecipe):
        prepared, _ = prepare_hybrid(cast(LoadedRecipe[HybridRecipe], loaded))
    else:
        prepared = _prepare_clips(cast(LoadedForClips, loaded), report)
    return dataclasses.replace(prepared, warnings=prepared.warnings + _dropout_warnings(loaded, prepared.job))
