"""NeMo's `trainer` section, which with `exp_manager` gives the trainer's settings."""

from __future__ import annotations

import math
from typing import Any, Literal

from pydantic import NonNegativeFloat, PositiveInt, StrictInt

from sayhear.formats.keys import Section
from sayhear.formats.nemo.duration import read_minutes
from sayhear.formats.nemo.exp_manager import read_manager
from sayhear.formats.nemo.hardware import read_hardware
from sayhear.formats.nemo.resuming import Command, read_start
from sayhear.training.config import TrainerConfig

_LIGHTNING_EPOCHS = 1000
_PRECISIONS = {"32": "float32", "64": "float32", "16": "fp16", "bf16": "bf16"}
_Batches = StrictInt | NonNegativeFloat


def _read_precision(trainer: Section) -> str:
    written = str(trainer.take("precision", Any, 32))
    bits, _, mode = written.partition("-")
    if bits not in _PRECISIONS or mode not in ("", "mixed", "true"):
        trainer.error("precision", f"'{written:.40}' is not supported; use 32, 16-mixed or bf16-mixed")
    elif bits == "64" or (mode == "true" and bits != "32"):
        trainer.warn("precision", "the weights are kept in float32")
    return _PRECISIONS.get(bits, "float32")


def _in_all(trainer: Section, name: str, replicas: int) -> float | None:
    """Lightning counts the batches of one process, and a share is of all."""
    limit: float | None = trainer.take(name, _Batches)
    return limit * replicas if isinstance(limit, int) else limit


def _read_loop(trainer: Section, length_given: bool, replicas: int, pauses: bool) -> dict[str, Any]:
    steps, epochs = (trainer.take(name, int, -1, fillable=length_given) for name in ("max_steps", "max_epochs"))
    if (minutes := read_minutes(trainer, "max_time")) and pauses:
        trainer.warn("max_time", "has no effect, as exp_manager.max_time_per_run replaces it, as in NeMo")
        minutes = None
    if 0 in (steps, epochs):
        trainer.error("max_steps" if steps == 0 else "max_epochs", "0 would train nothing; give a count, or -1")
    if steps <= 0 and epochs <= 0 and minutes is None:
        epochs = _LIGHTNING_EPOCHS
        if not length_given:
            trainer.warn(
                "max_epochs", f"not given, so the run has {epochs} epochs; --steps or --minutes sets another length"
            )
    accumulate = trainer.take("accumulate_grad_batches", PositiveInt, 1)
    clip = trainer.take("gradient_clip_val", NonNegativeFloat, 0.0) or None
    by_value = trainer.take("gradient_clip_algorithm", Literal["norm", "value"], "norm") == "value"
    interval = trainer.take("val_check_interval", _Batches, 1.0)
    epochs_between = trainer.take("check_val_every_n_epoch", PositiveInt, 1)
    valid_batches = _in_all(trainer, "limit_val_batches", replicas)

    for name, harmless in (("fast_dev_run", False), ("overfit_batches", 0), ("limit_test_batches", 1.0)):
        trainer.only(name, (harmless,), "remove the key; --steps and --dry-run give a quick trial")
    for name in ("callbacks", "plugins", "profiler"):
        trainer.only(name, ([],), "a config cannot run code, so remove the key")
    trainer.ignore("logs and checkpoints are the run folder's", "logger", "enable_checkpointing", "checkpoint_callback")
    trainer.ignore("the data is checked before the first step", "num_sanity_val_steps")
    trainer.ignore("every epoch is planned anew", "reload_dataloaders_every_n_epochs")
    trainer.ignore("a step that is not finite is always skipped and named", "detect_anomaly")
    trainer.ignore(
        "it is a setting of Lightning, which is not used",
        *("enable_progress_bar", "progress_bar_refresh_rate", "enable_model_summary", "inference_mode", "barebones"),
        *("benchmark", "deterministic", "limit_predict_batches", "default_root_dir", "amp_level", "amp_backend"),
    )
    return {
        "steps": steps if steps > 0 else None,
        "epochs": epochs if epochs > 0 else None,
        "minutes": minutes,
        "accumulate": accumulate,
        "clip_value" if by_value else "clip_norm": clip,
        "valid_batches": 0 if valid_batches == 0 else valid_batches,  # a share of 0.0 is the count 0
        "epoch_batches": _in_all(trainer, "limit_train_batches", replicas),
        "log_every_steps": trainer.take("log_every_n_steps", PositiveInt, 50),
        "validate_every_steps": math.ceil(interval / accumulate) if isinstance(interval, int) else None,
        "validate_every_epochs": None if isinstance(interval, int) else interval * epochs_between,
    }


def read_trainer(
    root: Section, name: str, command: Command, *, use_cer: bool, length_given: bool
) -> tuple[TrainerConfig | None, str | None]:
    """The trainer's settings and the run's folder, if it is named."""
    trainer, manager = root.section("trainer"), root.section("exp_manager")
    start = read_start(trainer, manager, name, command)
    values = read_hardware(trainer, command, start.saved_replicas) | read_manager(manager, use_cer)
    values |= _read_loop(trainer, length_given, values["replicas"], pauses=start.pause_after_minutes is not None)
    values |= {"resume_from": start.resume_from, "pause_after_minutes": start.pause_after_minutes}
    values["precision"] = _read_precision(trainer)
    for key in ("min_epochs", "min_steps"):
        if values.get("early_stopping") and trainer.take(key, int):
            trainer.warn(key, "early stopping does not wait for it; raise its patience")
        else:
            trainer.ignore("the run does not stop early", key)
    names = {"epoch_batches": "limit_train_batches", "valid_batches": "limit_val_batches", "minutes": "max_time"}
    names |= dict.fromkeys(("validate_every_steps", "validate_every_epochs"), "val_check_interval")
    config = trainer.build(TrainerConfig, names, values)
    trainer.finish()
    manager.finish()
    return config, start.folder
