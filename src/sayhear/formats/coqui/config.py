"""A Coqui Glow-TTS config as a recipe: its corpora and batches, its optimizer and trainer, and the run as a whole."""

from __future__ import annotations

import math
import os
from collections.abc import Collection
from pathlib import Path
from typing import Annotated, Any, Literal

import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from sayhear.base.errors import suggest
from sayhear.base.yaml_config import Tree
from sayhear.formats.coqui.checkpoint import d_vector_files, plain_name
from sayhear.formats.coqui.model import Audio, find_file, read_audio, read_network, read_text
from sayhear.formats.keys import Findings, Section
from sayhear.training.optim.optimizers import OptimizerConfig
from sayhear.training.optim.schedules import ScheduleConfig
from sayhear.training.precision import is_fast

_Limit = Annotated[float, Field(ge=1)]  # may be infinite
_IGNORED_DATA_KEYS = {
    "clips of like length are batched together, and the batches shuffled": ("batch_group_size", "start_by_longest"),
    "Coqui does not read it either; a clip with more symbols than frames is left out, and max_text_len and "
    "max_audio_len filter": ("min_seq_len", "max_seq_len"),
    "phonemes are made afresh in every run, so an edited transcript always counts": (
        *("phoneme_cache_path", "precompute_num_workers", "compute_input_seq_cache"),
    ),
    "Glow-TTS does not use it": (
        *("compute_f0", "compute_energy", "compute_linear_spec", "r", "loss_masking", "style_wav_for_test"),
        *("test_sentences_file", "model_args", "_supports_cloning", "languages"),
    ),
}


def _corpora(root: Section, given: Collection[str]) -> tuple[list[str], list[str], list[str]]:
    """The listings to train on and to validate on, and the speakers to leave out."""
    train, valid, skipped = list[str](), list[str](), list[str]()
    for index, entry in enumerate(root.take("datasets", list[dict[str, Any]], [])):
        dataset = Section(entry, f"datasets.{index}", root.findings)
        dataset.ignore("a corpus's format is recognised by its content", "formatter")
        dataset.ignore("Glow-TTS does not use it", "dataset_name", "meta_file_attn_mask")
        dataset.ignore("a voice reads all text by phoneme_language and phonemizer", "language", "phonemizer")
        skipped += map(plain_name, dataset.take("ignored_speakers", list[str], []))
        folder = Path(dataset.take("path", str, ""))
        if "data" in given:
            dataset.ignore("--data replaces this corpus", "path", "meta_file_train", "meta_file_val")
        else:
            listing = folder / dataset.take("meta_file_train", str, "")
            if not listing.exists() or listing == Path():
                dataset.error("path", f"{listing} is no corpus here; correct it, or add --data CORPUS")
            train.append(str(listing))
            if "valid" in given:
                dataset.ignore("--valid replaces this corpus", "meta_file_val")
            elif name := dataset.take("meta_file_val", str):
                valid.append(str(folder / name))
        dataset.finish()
    return train, valid, skipped


def _filters(root: Section, rate: int) -> Tree:
    min_samples, max_samples = (
        root.take("min_audio_len", NonNegativeFloat, 1),
        root.take("max_audio_len", _Limit, math.inf),
    )
    max_characters = root.take("max_text_len", _Limit, math.inf)
    return {
        "min_seconds": min_samples / rate if min_samples > 1 else None,
        "max_seconds": max_samples / rate if max_samples < math.inf else None,
        "min_characters": root.take("min_text_len", NonNegativeInt, 1),
        "max_characters": int(max_characters) if max_characters < math.inf else None,
    }


def _balance(root: Section) -> Tree:
    balance = {}
    for kind in ("speaker", "language", "length"):
        switch = f"use_{kind}_weighted_sampler"
        if root.take(switch, bool):
            balance[kind] = root.take(f"{kind}_weighted_sampler_alpha", NonNegativeFloat, 1.0)
        else:
            root.ignore(f"{switch} is false", f"{kind}_weighted_sampler_alpha")
    return balance


def _hold_out(root: Section, has_valid: bool) -> Tree:
    if not root.take("run_eval", bool, True):
        root.ignore("run_eval is false", "eval_split_size", "eval_split_max_size")
        return {"share": 0}
    if has_valid:
        root.ignore("a corpus to validate on is given", "eval_split_size", "eval_split_max_size")
        return {}
    if (size := root.take("eval_split_size", PositiveFloat, 0.01)) >= 1:
        root.ignore("eval_split_size is a count", "eval_split_max_size")
        return {"share": 1, "max_clips": int(min(size, 2**62)), "rule": "shuffled"}
    return {"share": size, "max_clips": root.take("eval_split_max_size", PositiveInt), "rule": "shuffled"}


def _read_datasets(root: Section, audio: Audio | None, given: Collection[str]) -> Tree:
    """The recipe's `data`, `valid` and `hold_out`."""
    for reason, keys in _IGNORED_DATA_KEYS.items():
        root.ignore(reason, *keys)
    train, valid, skipped = _corpora(root, given)
    if not root.take("shuffle", bool, False):
        root.warn(
            "shuffle",
            "false would give the same batches, shortest first, in every epoch, so they are shuffled; "
            "+sayhear.data.shuffle=false keeps that order",
        )
    shared = _filters(root, audio.spectrogram.sample_rate if audio else 1)
    shared["trim_silence"] = audio.trim.model_dump() if audio and audio.trim else None
    data = {
        "sources": [{"path": train}] if train else [],
        "skip_speakers": skipped,
        "batch_size": root.take("batch_size", PositiveInt, 32),
        "drop_last": root.take("drop_last", bool, False),
        "workers": root.take("num_loader_workers", NonNegativeInt),
        "balance": _balance(root),
    }
    validation = {
        "sources": valid if root.take("run_eval", bool, True) else [],
        "skip_speakers": skipped if valid else [],
        "batch_size": root.take("eval_batch_size", PositiveInt, 16),
        "workers": root.take("num_eval_loader_workers", NonNegativeInt),
    }
    return {
        "data": shared | data,
        "valid": shared | validation,
        "hold_out": _hold_out(root, bool(valid) or "valid" in given),
    }


# Each scheduler's shape and its keys (ours: Coqui's). The first of them is required.
_SCHEDULES = {
    "NoamLR": ("noam_peak", {"warmup_steps": "warmup_steps"}),
    "ExponentialLR": ("stepwise", {"decay": "gamma"}),
    "StepLR": ("stepwise", {"every_steps": "step_size", "decay": "gamma"}),
    "MultiStepLR": ("stepwise", {"milestones": "milestones", "decay": "gamma"}),
    "CosineAnnealingLR": ("cosine", {"num_steps": "T_max", "min_lr": "eta_min"}),
}
_MONITORS = {"loss": "loss", "log_mle": "likelihood_loss", "loss_dur": "duration_loss"}
_FINE_TUNING_RATE = 2e-5
_IGNORED_TRAINER_KEYS = {
    "it only labels logs": ("run_description", "logger_uri", "github_branch"),
    "figures are logged every print_step, and validation is always shown": (
        *("plot_step", "log_model_step", "print_eval", "model_param_stats"),
    ),
    "a run that is stopped is always saved": ("save_on_interrupt",),
    "processes find one another by themselves; +sayhear.trainer.devices=N starts several": (
        *("distributed_backend", "distributed_url"),
    ),
    "torch's own choice of GPU kernels holds": ("cudnn_enable", "cudnn_deterministic", "cudnn_benchmark", "allow_tf32"),
    "mixed precision takes the half type that the device is quick at, and scales the loss for fp16 alone": (
        *("precision", "use_grad_scaler"),
    ),
}


def read_optimizer(root: Section, fine_tuned: bool) -> OptimizerConfig | None:
    name = root.take("optimizer", str, "RAdam")
    params = root.section("optimizer_params")
    rate = root.take("lr", Any, 1e-3)
    if root.build(OptimizerConfig, {"name": "optimizer", "lr": "lr"}, {"name": name.lower(), "lr": rate}) is None:
        return None
    values = {"name": name.lower(), "lr": rate}
    if "optimizer_params" not in root.values and name.lower() in ("radam", "adam", "adamw"):
        values |= {"betas": (0.9, 0.998), "weight_decay": 1e-6}
    params.ignore("the quickest implementation is chosen by itself", "fused", "foreach")
    optimizer = params.build(OptimizerConfig, {key: key for key in OptimizerConfig.model_fields}, values)
    params.finish()
    if optimizer and optimizer.lr <= _FINE_TUNING_RATE and not fine_tuned:
        root.warn(
            "lr", f"{optimizer.lr:g} suits fine-tuning, but this voice starts from nothing; lr=0.001 learns sooner"
        )
    return optimizer


def read_schedule(root: Section, epochs: int) -> ScheduleConfig | None:
    name = root.take("lr_scheduler", str, None if "lr_scheduler" in root.values else "NoamLR")
    params = root.section("lr_scheduler_params")
    if not name:
        root.ignore("lr_scheduler is null", "lr_scheduler_params", "scheduler_after_epoch")
        return ScheduleConfig()
    if name not in _SCHEDULES:
        root.error("lr_scheduler", f"'{name}' is not supported; {suggest(name, _SCHEDULES)}")
        return None
    shape, keys = _SCHEDULES[name]
    values: dict[str, Any] = {"shape": shape, "per_epoch": root.take("scheduler_after_epoch", bool, True)}
    if name == "NoamLR" and "lr_scheduler_params" not in root.values:
        values["warmup_steps"] = 4000
    else:
        params.require(next(iter(keys.values())))
    if shape == "stepwise":
        values["decay"] = params.take("gamma", Any, 0.1)
    params.only("last_epoch", (-1,), "remove the key; the same command again resumes a run")
    schedule = params.build(ScheduleConfig, keys, values)
    params.finish()
    if not schedule or not schedule.per_epoch or not schedule.warmup_steps:
        return schedule
    warmup = schedule.warmup_steps
    if warmup >= epochs:
        root.warn(
            "scheduler_after_epoch",
            f"a warm-up of {warmup:,} epochs could never end, and the rate would start at 1/{warmup:,} of lr, so it is "
            "counted in steps; +sayhear.schedule.per_epoch=true +sayhear.schedule.fit=false count it in epochs",
        )
        return schedule.model_copy(update={"per_epoch": False})
    root.warn(
        "scheduler_after_epoch",
        f"the warm-up takes {warmup:,} epochs, and the first of them has only that fraction of lr; "
        "scheduler_after_epoch=false counts it in steps",
    )
    return schedule


def _read_saving(root: Section) -> dict[str, Any]:
    kept = max(root.take("save_n_checkpoints", NonNegativeInt, 5), 2)
    all_best = root.take("save_all_best", bool)
    if root.values.get("save_n_checkpoints", kept) in (None, 0, 1):
        root.warn("save_n_checkpoints", f"{kept} are kept, so that a run can go back if the newest is damaged")
    if all_best:
        root.warn(
            "save_all_best", "every validation is kept, not only each new best; +sayhear.trainer.keep_best=N keeps N"
        )
    saving = {
        "save_every_steps": root.take("save_step", PositiveInt, 10000),
        "keep_last": kept,
        "keep_best": None if all_best else 1,
        "best_after_steps": root.take("save_best_after", NonNegativeInt, 0),
        "monitor": _MONITORS[root.take("target_loss", Literal["loss", "log_mle", "loss_dur"], "loss")],
        "final_weights": "last",
    }
    if not root.take("save_checkpoints", bool, True):
        root.ignore("save_checkpoints is false; the run is still saved whenever it is validated", "save_step")
        saving["save_every_steps"] = None
    return saving


def _read_dashboard(root: Section) -> dict[str, Any]:
    if (dashboard := root.take("dashboard_logger", str, "tensorboard")) == "wandb":
        keys = {"project": "project_name", "name": "run_name", "entity": "wandb_entity"}
        return {"tensorboard": False, "wandb": {ours: root.take(key, str) or None for ours, key in keys.items()}}
    if dashboard != "tensorboard":
        root.warn(
            "dashboard_logger", "is neither tensorboard nor wandb, so figures go to metrics.jsonl and TensorBoard"
        )
    root.ignore("dashboard_logger is not wandb", "project_name", "wandb_entity")
    return {}


def _read_trainer(root: Section, length_given: bool) -> dict[str, Any]:
    for reason, keys in _IGNORED_TRAINER_KEYS.items():
        root.ignore(reason, *keys)
    trainer: dict[str, Any] = {
        "epochs": root.take("epochs", PositiveInt, 1000),
        "clip_norm": root.take("grad_clip", NonNegativeFloat, 5.0) or None,
        "log_every_steps": root.take("print_step", PositiveInt, 25),
        "validate_every_epochs": 1,
        "validate_every_steps": root.take("run_eval_steps", PositiveInt),
    }
    if length_given:
        root.ignore("the command sets the length of the run", "epochs")
    trainer |= _read_saving(root) | _read_dashboard(root)
    if root.take("mixed_precision", bool):
        trainer["precision"] = "auto"
        if not torch.cuda.is_available() and not is_fast("bf16", torch.device("cpu")):
            root.warn(
                "mixed_precision",
                "this CPU has no fast bf16, so training is in float32; "
                "+sayhear.trainer.precision=bf16 +sayhear.trainer.force_precision=true insist on it",
            )
    return trainer


_ONE_STEP_OF_16_BITS = 2**-15


def _read_restore_path(root: Section, folder: Path, given: Collection[str]) -> str | None:
    if "init" in given:
        root.ignore("--init replaces it", "restore_path")
    elif written := root.take("restore_path", str):
        if found := next((path for path in (Path(written), folder / written) if os.path.exists(path)), None):  # noqa: PTH110
            root.warn("restore_path", "is fine-tuned, though Coqui ignores this key; restore_path=null starts afresh")
            return str(found)
        root.error(
            "restore_path",
            f"{written} does not exist; give the voice to fine-tune as --init MODEL, or add restore_path=null "
            "to train from nothing",
        )
    return None


def _run_folder(root: Section, name: str, given: Collection[str]) -> str | None:
    if "out" in given:
        root.ignore("--out replaces it", "output_path")
    elif written := root.take("output_path", str):
        if os.path.isdir(Path(written).parent):  # noqa: PTH112
            return str(Path(written, name.replace("/", "-").replace("\\", "-").strip(".") or "run"))
        root.warn("output_path", f"{Path(written).parent} does not exist here, so the run goes under runs/")
    return None


def _speakers(root: Section, folder: Path) -> Tree:
    root.ignore("it follows from the corpus or the voice of --init", "num_speakers", "c_in_channels")
    root.ignore("speakers are named by the corpus and by the voice of --init", "speakers_file", "speakers")
    learn = root.take("use_speaker_embedding", bool, False)
    files = []
    if root.take("use_d_vector_file", bool):
        if learn:
            root.error("use_speaker_embedding", "cannot go with use_d_vector_file; set one of them to false")
        for written in d_vector_files(root) or [""]:
            if not written or (path := find_file(written, folder)) is None:
                root.error("d_vector_file", f"'{written}' does not exist; give the file of each clip's d-vector")
            else:
                files.append(str(path))
    return {"learn": learn, "vectors": files}


def _text(root: Section) -> Tree:
    text = read_text(root, trained=False)
    if (count := root.take("num_chars", int)) not in (None, len(text["symbols"])):
        root.warn(
            "num_chars", f"is {count}, but the vocabulary has {len(text['symbols'])} symbols, which is what counts"
        )
    return text | {role: text[role] or False for role in ("blank", "start", "end")}


def _samples(root: Section) -> Tree:
    sentences = root.take("test_sentences", list[str | list[str | None]])
    if any(isinstance(entry, list) and any(entry[1:]) for entry in sentences or ()):
        root.warn("test_sentences", "only each entry's text is used; the voice's speakers take turns")
    texts = sentences and [entry if isinstance(entry, str) else "".join(filter(None, entry[:1])) for entry in sentences]
    return {"sentences": texts, "after_epochs": max(root.take("test_delay_epochs", float, 0), 0)}


def _unknown_keys(section: Section, overridden: Collection[str]) -> None:
    """Coqui ignores unknown keys, and its older configs have many, so only one from the command line is an error."""
    for name in sorted(map(str, section.unasked())):
        fix = suggest(name, section.known)
        if any(f"{key}.".startswith(f"{section.key(name)}.") for key in overridden):
            section.error(name, f"unknown key; {fix}")
        else:
            hint = f"; {fix}" if fix.endswith("?") else ""
            section.warn(name, f"is unknown, so it has no effect{hint}")
            section.findings.ignored[section.key(name)] = "Glow-TTS has no such setting"


def read_config(
    tree: Tree, path: Path, given: Collection[str], overridden: Collection[str], findings: Findings
) -> Tree:
    """The recipe for a config. `given` names what the command line supplies: data, valid, init, out or length."""
    root = Section(tree, "", findings)
    folder = path.parent
    root.given("sayhear")
    if (kind := root.take("model", str, "")).lower().replace("-", "_") != "glow_tts":
        root.error("model", f"'{kind}' cannot be trained here; of Coqui's models, glow_tts can")
        return {"task": "tts"}
    block = root.section("audio")
    audio = read_audio(block, folder)
    _unknown_keys(block, overridden)
    name = root.take("run_name", str) or path.stem
    init = _read_restore_path(root, folder, given)
    trainer = _read_trainer(root, "length" in given)
    built: dict[str, Any] = {
        "model": read_network(root, audio),
        "optimizer": read_optimizer(root, fine_tuned=bool(init) or "init" in given),
        "schedule": read_schedule(root, trainer["epochs"]),
    }
    recipe = {key: part.model_dump() for key, part in built.items() if part is not None}
    if root.take("use_noise_augment", bool) and "model" in recipe:
        recipe["model"]["audio"]["dither"] = _ONE_STEP_OF_16_BITS
    if init or "init" in given:
        root.ignore("the flow of a trained voice is never initialised again", "data_dep_init_steps")
    recipe |= _read_datasets(root, audio, given) | {
        "task": "tts",
        "name": name,
        "out": _run_folder(root, name, given),
        "seed": root.take("training_seed", NonNegativeInt, 54321),
        "init": init,
        "text": _text(root),
        "speakers": _speakers(root, folder),
        "flow": {"initialize": root.take("data_dep_init_steps", NonNegativeInt, 10) > 0},
        "samples": _samples(root),
        "trainer": trainer,
    }
    _unknown_keys(root, overridden)
    return recipe
