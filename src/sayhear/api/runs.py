"""Training runs."""

from __future__ import annotations

import time
from pathlib import Path
from typing import Literal, overload

from sayhear.base.arguments import ColumnRoles, Data, Overrides, PathLike
from sayhear.base.results import DemoResult, DryRun, TrainResult


@overload
def train(
    recipe: PathLike, data: Data | None = None, *, valid: Data | None = None, init: PathLike | None = None,
    out: PathLike | None = None, steps: int | None = None, minutes: float | None = None,
    save_every: int | None = None, seed: int | None = None, device: str | None = None,
    split: str | None = None, columns: ColumnRoles | None = None, encoding: str | None = None,
    overrides: Overrides = (), dry_run: Literal[False] = False,
) -> TrainResult: ...  # fmt: skip
@overload
def train(
    recipe: PathLike, data: Data | None = None, *, valid: Data | None = None, init: PathLike | None = None,
    out: PathLike | None = None, steps: int | None = None, minutes: float | None = None,
    save_every: int | None = None, seed: int | None = None, device: str | None = None,
    split: str | None = None, columns: ColumnRoles | None = None, encoding: str | None = None,
    overrides: Overrides = (), dry_run: Literal[True],
) -> DryRun: ...  # fmt: skip
def train(
    recipe: PathLike,
    data: Data | None = None,
    *,
    valid: Data | None = None,
    init: PathLike | None = None,
    out: PathLike | None = None,
    steps: int | None = None,
    minutes: float | None = None,
    save_every: int | None = None,
    seed: int | None = None,
    device: str | None = None,
    split: str | None = None,
    columns: ColumnRoles | None = None,
    encoding: str | None = None,
    overrides: Overrides = (),
    dry_run: bool = False,
) -> TrainResult | DryRun:
    """Train or fine-tune from a preset's name, a recipe, or a NeMo or Coqui config. The same call again resumes.

    `overrides` are "KEY=VALUE" strings, or a mapping from dotted keys to values.
    """
    started = time.monotonic()
    from sayhear.commands import train as workflow
    from sayhear.commands.recipes import Options, load_recipe

    options = Options(data, valid, init, out, steps, minutes, save_every, seed, device, split, columns, encoding)
    loaded = load_recipe(recipe, options, overrides)
    return workflow.dry_run(loaded) if dry_run else workflow.train(loaded, started)


def report(run: PathLike, *, force: bool = False) -> Path:
    """Write the one page that shows a run, from its folder alone, and return its path.

    A page that was edited is replaced only with `force`.
    """
    from sayhear.training.report import reporter as run_report

    return run_report.report(Path(run), force)


def demo(out: PathLike | None = None, *, minutes: float | None = None, device: str | None = None) -> DemoResult:
    """Speak a small synthetic corpus, train on it, and score the model on voices that it has not heard."""
    from sayhear.commands.demo import run_demo

    return run_demo(Path(out or "runs/demo"), minutes, device)
