"""Coqui's optimiser, schedule and trainer settings."""

from __future__ import annotations

from typing import Any, Literal

import torch
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt

from sayhear.base.errors import suggest
from sayhear.formats.keys import Section
from sayhear.training.optim.optimizers import OptimizerConfig
from sayhear.training.optim.schedules import ScheduleConfig
from sayhear.training.precision import is_fast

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
_NO_EFFECT = {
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
    name, params = root.take("optimizer", str, "RAdam"), root.section("optimizer_params")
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
    if schedule and schedule.per_epoch and (warmup := schedule.warmup_steps or 0) >= epochs:
        root.warn(
            "scheduler_after_epoch",
            f"a warm-up of {warmup:,} epochs could never end, and the rate would start at 1/{warmup:,} of lr, so it is "
            "counted in steps; +sayhear.schedule.per_epoch=true +sayhear.schedule.fit=false count it in epochs",
        )
        return schedule.model_copy(update={"per_epoch": False})
    if schedule and schedule.per_epoch and schedule.warmup_steps:
        root.warn(
            "scheduler_after_epoch",
            f"the warm-up takes {schedule.warmup_steps:,} epochs, and the first of them has only that fraction of lr; "
            "scheduler_after_epoch=false counts it in steps",
        )
    return schedule


def _read_saving(root: Section) -> dict[str, Any]:
    kept, all_best = max(root.take("save_n_checkpoints", NonNegativeInt, 5), 2), root.take("save_all_best", bool)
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


def read_trainer(root: Section, length_given: bool) -> dict[str, Any]:
    for reason, keys in _NO_EFFECT.items():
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
