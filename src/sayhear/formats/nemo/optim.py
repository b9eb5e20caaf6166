"""NeMo's `optim` section and its `sched`."""

from __future__ import annotations

from typing import Any

from sayhear.base.errors import suggest
from sayhear.formats.keys import Section
from sayhear.training.optim.optimizers import OptimizerConfig
from sayhear.training.optim.schedules import ScheduleConfig

_COMMON = {"warmup_steps": "warmup_steps", "warmup_share": "warmup_ratio", "min_lr": "min_lr"}
_HOLD = {"hold_steps": "hold_steps", "hold_share": "hold_ratio"}
_SCALES = {"initial_lr_scale": "initial_lr_scale", "final_lr_scale": "final_lr_scale"}
# NeMo's name: our shape, and the further keys that it takes (ours: NeMo's).
_SCHEDULES: dict[str, tuple[str, dict[str, str]]] = {
    "CosineAnnealing": ("cosine", {"tail_steps": "constant_steps", "tail_share": "constant_ratio"}),
    "WarmupAnnealing": ("linear", {}),
    "PolynomialDecayAnnealing": ("polynomial", {"power": "power"}),
    "PolynomialHoldDecayAnnealing": ("polynomial", {"power": "power", **_HOLD}),
    "InverseSquareRootAnnealing": ("inverse_sqrt", {}),
    "SquareRootAnnealing": ("sqrt", {}),
    "SquareAnnealing": ("square", {}),
    "NoamAnnealing": ("noam", {"model_width": "d_model"}),
    "NoamHoldAnnealing": ("inverse_power", {"power": "decay_rate", **_HOLD}),
    "WarmupPolicy": ("constant", {}),
    # Not NeMo's: the policies of NVIDIA's wav2vec 2.0 recipes.
    "poly": ("poly", {"power": "power", "drop_after_hold": "drop_after_hold", **_SCALES, **_HOLD}),
    "exp": ("exp", {"decay": "decay", **_SCALES, **_HOLD}),
}


def read_optimizer(optim: Section) -> OptimizerConfig | None:
    if not optim.given("name"):
        optim.error("name", "a value is required; name an optimizer, such as adamw or novograd")
        return None
    name = str(optim.take("name", Any)).lower()
    optim.ignore("the quickest implementation is chosen by itself", "fused", "foreach")
    keys = {key: key for key in OptimizerConfig.model_fields}
    return optim.build(OptimizerConfig, keys, {"name": "adamw" if name == "fused_adam" else name})


def read_schedule(sched: Section, steps_given: bool = False) -> ScheduleConfig | None:
    """`steps_given` means that the trainer has a step count, which then wins over the schedule's, as in NeMo."""
    if not sched.values:
        return ScheduleConfig()
    if (name := sched.take("name", str)) not in _SCHEDULES:
        if not sched.is_placeholder("name"):
            sched.error("name", f"'{name}' is not a supported schedule; {suggest(name, _SCHEDULES)}")
        return None
    shape, keys = _SCHEDULES[name]
    sched.ignore("only ReduceLROnPlateau reads it", "monitor")
    sched.only("reduce_on_plateau", (False,), "remove the key")
    sched.only("last_epoch", (-1,), "remove the key; the same command again resumes a run")
    sched.only("cycle", (False,), "remove the key")
    # Given no hold, this one schedule counts its decay from step 0 and not from the end of the warm-up.
    unheld = name == "PolynomialHoldDecayAnnealing" and not (sched.given("hold_steps") or sched.given("hold_ratio"))
    values: dict[str, Any] = {"shape": shape, "decay_from_start": unheld}
    if steps_given or sched.values.get("max_steps") in (0, -1):
        sched.ignore("the schedule takes the length of the run", "max_steps")
        values["num_steps"] = None
    config = sched.build(ScheduleConfig, _COMMON | keys | {"num_steps": "max_steps"}, values)
    # Configs that switch schedules by an override often keep another schedule's keys, set to null.
    for _, others in _SCHEDULES.values():
        for key in others.values():
            if key not in keys.values() and sched.given(key):
                sched.error(key, f"{name} does not take it; set it to null")
    sched.finish()
    return config
