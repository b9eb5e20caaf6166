"""A run's figures on Weights & Biases. Whatever goes wrong with that service is only a warning."""

from __future__ import annotations

import uuid
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

import yaml

from sayhear.base import console
from sayhear.base.errors import install_command
from sayhear.base.files import write_bytes
from sayhear.base.schema import Config


class WandbConfig(Config):
    """These go to `wandb.init`."""

    project: str | None = None
    name: str | None = None
    entity: str | None = None
    group: str | None = None
    job_type: str | None = None
    notes: str | None = None
    tags: tuple[str, ...] | None = None
    id: str | None = None  # None: one that the run's folder keeps, so that a resumed run goes on in the same charts
    mode: Literal["online", "offline"] | None = None


class WandbLog:
    def __init__(self, config: WandbConfig, run: Path) -> None:
        self._run: Any = None
        try:
            import wandb
        except ImportError:
            console.warn(f"nothing is sent to Weights & Biases, as wandb is missing; {install_command('wandb')}")
            return
        if not (path := run / "wandb-id").is_file():
            write_bytes(path, uuid.uuid4().hex.encode())
        chosen: dict[str, Any] = {"id": path.read_text().strip(), "name": run.resolve().name}
        chosen |= config.model_dump(exclude_none=True)
        try:
            recipe = yaml.safe_load((run / "recipe.yaml").read_bytes())
            quiet = wandb.Settings(console="off", silent=True)
            self._run = wandb.init(
                dir=run, resume="allow", config=recipe, allow_val_change=True, settings=quiet, **chosen
            )
            # Steps that a crash lost come again, which the service's own counter would refuse.
            self._run.define_metric("*", step_metric="step")
        except Exception as error:
            self._failed(error)

    def _failed(self, error: Exception) -> None:
        run, self._run = self._run, None
        with suppress(Exception):  # or wandb would take the next run of this process for the same
            if run:
                run.finish()
        console.warn(f"Weights & Biases gets no figures ({error}); run `wandb login`, or set WANDB_MODE=offline")

    def write(self, step: int, figures: Mapping[str, float]) -> None:
        try:
            if self._run:
                self._run.log({"step": step, **figures})
        except Exception as error:
            self._failed(error)

    def close(self) -> None:
        try:
            if self._run:
                self._run.finish()
        except Exception as error:
            self._failed(error)
