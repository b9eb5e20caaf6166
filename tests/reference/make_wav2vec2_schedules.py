"""Runs the two learning-rate policies of NVIDIA's wav2vec 2.0 recipe. Its argument is their source file."""

import runpy
import sys
from types import SimpleNamespace
from unittest.mock import MagicMock

from inputs import OUTPUTS, write_json

STEPS = [1, 2, 29, 30, 31, 79, 80, 81, 200, 399, 400, 401, 900]
USUAL = {"lr": 0.002, "initial_lr_scale": 0.1, "final_lr_scale": 0.05, "warmup_steps": 30, "num_steps": 400}
CASES = [
    ("poly", {"lr": 0.002, "warmup_steps": 30, "num_steps": 400}),
    ("poly", USUAL | {"power": 2.0}),
    ("poly", USUAL | {"hold_steps": 50}),
    ("poly", USUAL | {"warmup_steps": 0, "power": 0.5}),
    ("exp", USUAL),
    ("exp", USUAL | {"hold_steps": 50}),
    ("exp", USUAL | {"decay": 0.999}),
    ("exp", {"lr": 0.002, "initial_lr_scale": 0.0, "final_lr_scale": 0.05, "warmup_steps": 30, "decay": 0.99}),
]

if __name__ == "__main__":
    # The file imports optimizers from the rest of the recipe, which the policies do not use.
    for module in ("fairseq.optim.adam", "fairseq.optim.fp16_optimizer", "fairseq.optim.fused_adam", "utils"):
        sys.modules[f"common.{module}"] = MagicMock()
    source, optimizer, cases = runpy.run_path(sys.argv[1]), SimpleNamespace(param_groups=[{}]), []
    for policy, arguments in CASES:
        rates = []
        for step in STEPS:
            source[f"lr_{policy}_policy"](step, optimizer, **arguments)
            rates.append(optimizer.param_groups[0]["lr"])
        cases.append({"policy": policy, "args": arguments, "steps": STEPS, "lr": rates})
    write_json(OUTPUTS / "wav2vec2_schedules.json", {"cases": cases})
