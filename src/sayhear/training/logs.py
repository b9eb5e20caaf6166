"""A run's figures, in `metrics.jsonl` and for TensorBoard and Weights & Biases."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from sayhear.files import write_bytes
from sayhear.training.config import TrainerConfig
from sayhear.training.weights_and_biases import WandbLog


class MetricsLog:
    def __init__(self, run: Path, config: TrainerConfig, resumed_step: int) -> None:
        """Lines past `resumed_step` are from steps that were lost and will be taken again, so they go."""
        path = run / "metrics.jsonl"
        if path.exists():
            kept = []
            for line in path.read_bytes().splitlines():
                with suppress(ValueError, KeyError, TypeError):  # a line that a crash cut short
                    if json.loads(line)["step"] <= resumed_step:
                        kept.append(line + b"\n")
            write_bytes(path, b"".join(kept))
        self._file = path.open("a", encoding="utf-8", buffering=1)
        self._board = None
        self._wandb = config.wandb and WandbLog(config.wandb, run)
        if config.tensorboard:
            from tensorboardX import SummaryWriter

            # An absolute path cannot be taken for the address of a cloud store.
            folder = str((run / "tensorboard").resolve())
            self._board = SummaryWriter(folder, purge_step=resumed_step + 1, flush_secs=30)

    def write(self, step: int, figures: Mapping[str, float]) -> None:
        finite = {name: value for name, value in figures.items() if math.isfinite(value)}
        self._file.write(json.dumps({"step": step, **finite}) + "\n")
        if self._wandb:
            self._wandb.write(step, finite)
        if self._board:
            for name, value in finite.items():
                self._board.add_scalar(name, value, step)

    def close(self) -> None:
        if self._wandb:
            self._wandb.close()
        self._file.close()
        if self._board:
            self._board.close()
