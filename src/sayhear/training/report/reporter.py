"""Keeping a run's report current, and `sayhear report`."""

from __future__ import annotations

import time
from pathlib import Path

from sayhear.audio import AudioError
from sayhear.base import console
from sayhear.base.errors import SayhearError
from sayhear.base.schema import read_versioned
from sayhear.data.corpus import Clip
from sayhear.training.checkpoints import State
from sayhear.training.feed import ValidFeed
from sayhear.training.job import AnyJob
from sayhear.training.report.notes import SOUND_RATE, Example, as_sound, read_notes, write_notes
from sayhear.training.report.page import write_report
from sayhear.training.run_folder import FORMAT_VERSION, MARKER

_SHARE_OF_THE_TIME = 0.01  # that the report may take of a run


def _sound(clip: Clip, channel: int | None) -> str:
    try:
        return as_sound(clip.load(SOUND_RATE, channel))
    except AudioError:
        return ""


class Reporter:
    def __init__(self, run: Path, job: AnyJob, name: str, about: str, warnings: list[str]) -> None:
        """`warnings` may grow during the run."""
        self._run, self._job, self._warnings, self._next = run, job, warnings, 0.0
        self._last_fault = ""
        self._notes = read_notes(run).model_copy(update={"name": name, "about": about})

    def _worst(self, valid: ValidFeed) -> list[Example]:
        sounds, found = {(own.id, own.audio): own.sound for own in self._notes.worst}, []
        for own in self._job.task.worst or ():
            clip = valid.dataset.corpus[own["row"]]
            sound = sounds.get((clip.id, clip.audio)) or _sound(clip, valid.dataset.config.channel)
            said, heard, errors = own["said"], own["heard"], own["errors"]
            found.append(Example(id=clip.id, audio=clip.audio, said=said, heard=heard, errors=errors, sound=sound))
        return found

    def update(self, state: State, metrics: dict[str, float] | None = None, now: bool = False) -> None:
        """With the `metrics` of a finished run. A report that cannot be written never ends a run."""
        notes, alarms = self._notes, list(state.alarms.values())
        if (started := time.monotonic()) < self._next and not now and alarms == notes.alarms:
            return
        notes.step, notes.finished, notes.metrics = state.step, metrics is not None, dict(metrics or {})
        notes.alarms, notes.warnings, notes.skipped = alarms, list(self._warnings), state.skipped
        # Until a resumed run validates, it keeps the clips that it had.
        if self._job.task.worst is not None and isinstance(self._job.valid, ValidFeed):
            notes.worst = self._worst(self._job.valid)
        try:
            write_notes(self._run, notes)
            write_report(self._run)
        except (OSError, SayhearError) as error:
            if str(error) != self._last_fault:
                console.warn(f"the report cannot be written; `sayhear report` tries again ({error})")
            self._last_fault = str(error)
        self._next = started + (time.monotonic() - started) / _SHARE_OF_THE_TIME


def report(run: Path, force: bool = False) -> Path:
    """The demo's folder will do, too: it has its run in `run`."""
    if not (folder := next((own for own in (run, run / "run") if (own / MARKER).is_file()), None)):
        raise SayhearError(f"{run}: is no run's folder; give the one that `sayhear train` named")
    read_versioned(folder / MARKER, FORMAT_VERSION)
    return write_report(folder, force).absolute()
