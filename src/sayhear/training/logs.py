"""A run's figures, in `metrics.jsonl` and for TensorBoard and Weights & Biases."""

from __future__ import annotations

import json
import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from sayhear.base.files import write_bytes
from sayhear.training.config import TrainerConfig
from sayhear.training.weights_and_biases import WandbLog

METRICS = "metrics.jsonl"

Line = dict[str, Any]


def read_log(path: Path) -> Iterator[Line]:
    """The lines of a run's .jsonl file, if it is there, without any that a crash cut short."""
    with suppress(FileNotFoundError), path.open("rb") as file:
        for text in file:
            with suppress(ValueError):
                if isinstance(line := json.loads(text), dict):
                    yield line


def rewrite_log(path: Path, kept: Iterable[Line]) -> None:
    if path.exists():
        write_bytes(path, "".join(f"{json.dumps(line)}\n" for line in kept).encode())


class MetricsLog:
    def __init__(self, run: Path, config: TrainerConfig, resumed_step: int) -> None:
        """Lines past `resumed_step` are from steps that were lost and will be taken again, so they go."""
        lines = read_log(path := run / METRICS)
        rewrite_log(
            path, (line for line in lines if isinstance(line.get("step"), int) and line["step"] <= resumed_step)
        )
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
