"""`nnet3`: training a hybrid from the flags of Kaldi's scripts."""

from __future__ import annotations

import math
import os
import time
from collections.abc import Mapping
from typing import Annotated

from pydantic import Field, ValidationError

from sayhear.base.errors import Interrupted, SayhearError, error_list
from sayhear.base.results import DryRun, TrainResult
from sayhear.base.schema import explain
from sayhear.commands import train
from sayhear.formats.keys import Findings, Section
from sayhear.tasks.hybrid.kaldi.command import flag_of, in_flags, recipe_of
from sayhear.tasks.hybrid.mail import SERVER_VARIABLE, Mailer
from sayhear.tasks.hybrid.recipe import HybridRecipe
from sayhear.tasks.hybrid.run import Stages, Start
from sayhear.tasks.recipe import LoadedRecipe
from sayhear.training.distributed.launch import launched
from sayhear.training.run_folder import AnotherRun

_WAYS_ON = (
    "Undo that to resume it, add --stage N to go on from the model of iteration N or --stage 0 to start again, "
    "or give --dir a new folder"
)


class _Reports:
    def __init__(self, flags: Section, leads: bool) -> None:
        address, self._folder = flags.take("--reporting.email", str), flags.values.get("--dir")
        server = flags.take("--reporting.smtp", str, os.environ.get(SERVER_VARIABLE))
        self._interval = flags.take("--reporting.interval", Annotated[float, Field(ge=0, le=1)], 0.1)
        if not address:
            flags.ignore("there is no --reporting.email", "--reporting.interval", "--reporting.smtp")
        elif not server:
            fix = f"add --reporting.smtp smtp://HOST:PORT, or set {SERVER_VARIABLE}"
            flags.warn("--reporting.email", f"no mail will be sent, as no server is named; {fix}")
        self._mailer = Mailer(address, server) if address and server and leads else None
        self._marks: int | None = None
        self._report = ""

    def send(self, what: str, text: str = "") -> None:
        if self._mailer:
            self._mailer.send(f"{self._folder}: {what}", f"{text}\n\n{self._report}".lstrip())

    def on_round(self, done: int, rounds: int, report: str) -> None:
        self._report = report
        marks = math.floor(done / rounds / self._interval + 1e-9) if self._interval else 0
        if self._marks is not None and marks > self._marks and done < rounds:
            self.send(f"{done} of {rounds} iterations are done")
        self._marks = marks

    def on_end(self, result: TrainResult) -> None:
        if self._interval and self._report:
            self.send("training has ended", "\n".join(f"{name}: {value:.4g}" for name, value in result.metrics.items()))


def nnet3(given: Mapping[str, str], dry_run: bool = False) -> TrainResult | DryRun:
    """`given` holds the flags by their full names, without the dashes before them."""
    started, findings, place = time.monotonic(), Findings(), launched()
    flags = Section({f"--{name}": value for name, value in given.items()}, "", findings)
    tree, reports = recipe_of(flags, place is not None), _Reports(flags, not place or place[0] == 0)
    first, end = flags.take("--stage", int, -1), flags.take("--exit-stage", int, math.inf)
    stages = Stages(Start(first) if first >= 0 else None, max(end, 0), reports.on_round, fixed_length=True)
    try:
        recipe = HybridRecipe.model_validate(tree)
    except ValidationError as error:
        named = ((flag_of(key), in_flags(why)) for key, why in explain(HybridRecipe, error))
        findings.errors += [f"{flag}: {why}" if flag else why for flag, why in named if flag or not findings.errors]
    if findings.errors:
        raise error_list("nnet3", findings.errors)
    loaded = LoadedRecipe(recipe, "nnet3", findings.warnings, findings.ignored, reword=in_flags)
    try:
        if dry_run:
            return train.dry_run(loaded, stages)
        result = train.train(loaded, started, stages)
    except Interrupted as stop:
        reports.send("training was stopped", message := in_flags(str(stop)))
        raise Interrupted(message, stop.signal_number) from None
    except Exception as error:
        message = in_flags(error.finding + _WAYS_ON if isinstance(error, AnotherRun) else str(error))
        if not dry_run:
            reports.send("training has failed", message)
        if isinstance(error, SayhearError):
            raise SayhearError(message) from None
        raise
    reports.on_end(result)
    return result
