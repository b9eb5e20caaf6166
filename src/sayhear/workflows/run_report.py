"""Keeping a run's report current, and `sayhear report`."""

from __future__ import annotations

import time
from pathlib import Path
from typing import TYPE_CHECKING

from sayhear import console
from sayhear.audio import AudioError
from sayhear.errors import SayhearError
from sayhear.reporting.notes import Example, as_sound, read_notes, write_notes
from sayhear.reporting.page import write_report

if TYPE_CHECKING:
    from sayhear.training.checkpoints import State
    from sayhear.training.job import AnyJob

_SHARE_OF_THE_TIME = 0.01  # that the report may take of a run


class Reporter:
    def __init__(self, run: Path, job: AnyJob, name: str, about: str, warnings: list[str]) -> None:
        self._run, self._job, self._warnings, self._next = run, job, warnings, 0.0
        self._notes = read_notes(run).model_copy(update={"name": name, "about": about})

    def _worst(self) -> list[Example]:
        from sayhear.training.feed import ValidFeed

        sounds, found = {(own.id, own.audio): own.sound for own in self._notes.worst}, []
        if not isinstance(valid := self._job.valid, ValidFeed):
            return []
        for own in self._job.task.worst or ():
            clip = valid.dataset.corpus[own["row"]]
            try:
                sound = sounds.get((clip.id, clip.audio)) or as_sound(
                    clip.load(16000, valid.dataset.config.channel), 16000
                )
            except AudioError:
                sound = ""
            found.append(
                Example(id=clip.id, audio=clip.audio, sound=sound, **{k: own[k] for k in ("said", "heard", "errors")})
            )
        return found

    def update(self, state: State, metrics: dict[str, float] | None = None, now: bool = False) -> None:
        """With the `metrics` of a finished run. A report that cannot be written never ends a run."""
        if (started := time.monotonic()) < self._next and not now:
            return
        notes = self._notes
        notes.step, notes.finished, notes.skipped = state.step, metrics is not None, state.skipped
        notes.metrics = metrics or (state.latest.figures if state.latest else {})
        notes.alarms, notes.warnings = list(state.alarms.values()), list(self._warnings)
        if self._job.task.worst is not None:
            notes.worst = self._worst()
        try:
            write_notes(self._run, notes)
            write_report(self._run)
        except OSError as error:
            console.warn(f"{self._run}: the report cannot be written ({error.strerror}); free some space")
        self._next = started + (time.monotonic() - started) / _SHARE_OF_THE_TIME


def report(run: Path) -> Path:
    if not (folder := next((own for own in (run, run / "run") if (own / "run.json").is_file()), None)):
        raise SayhearError(f"{run}: is no run's folder; give the one that `sayhear train` named")
    return write_report(folder).absolute()
