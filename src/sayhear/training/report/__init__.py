"""Keeps a run's report up to date while it trains."""

from __future__ import annotations

import base64
import io
import time
from pathlib import Path

import soundfile

from sayhear.audio import AudioError
from sayhear.base import console
from sayhear.base.errors import SayhearError
from sayhear.data.corpus import Clip
from sayhear.training.loaders import EvalLoader
from sayhear.training.loop import Callbacks
from sayhear.training.report.page import Example, read_notes, write_notes, write_report
from sayhear.training.setup import AnySetup, State

_SHARE_OF_THE_TIME = 0.01  # the most of a run's time that may go on its report
_SOUND_RATE = 16000
_LONGEST_SOUND_SECONDS = 30


def _sound(clip: Clip, channel: int | None) -> str:
    """The clip as an MP3 in base64. It is empty if the clip cannot be read, or libsndfile was built without MP3."""
    if not soundfile.check_format("MP3"):
        return ""
    try:
        samples = clip.load(_SOUND_RATE, channel)[: _LONGEST_SOUND_SECONDS * _SOUND_RATE]
    except AudioError:
        return ""
    content = io.BytesIO()
    soundfile.write(content, samples.clip(-1, 1), _SOUND_RATE, format="MP3")
    return base64.b64encode(content.getvalue()).decode()


class Reporter(Callbacks):
    def __init__(self, run: Path, setup: AnySetup, name: str, about: str, warnings: list[str]) -> None:
        """`warnings` may grow during the run."""
        self._run = run
        self._setup = setup
        self._warnings = warnings
        self._next_update = 0.0
        self._last_fault = ""
        self._notes = read_notes(run).model_copy(update={"name": name, "about": about})

    def on_save(self, state: State) -> None:
        if time.monotonic() >= self._next_update or list(state.alarms.values()) != self._notes.alarms:
            self.update(state)

    def update(self, state: State, final_metrics: dict[str, float] | None = None) -> None:
        """Write the report. If that fails, the run goes on."""
        started = time.monotonic()
        notes = self._notes
        notes.step = state.step
        notes.finished = final_metrics is not None
        notes.metrics = dict(final_metrics or {})
        notes.alarms = list(state.alarms.values())
        notes.warnings = list(self._warnings)
        notes.skipped = state.skipped
        # Until a resumed run validates, it keeps the clips that it had.
        if self._setup.task.worst is not None and isinstance(self._setup.valid, EvalLoader):
            notes.worst = self._worst(self._setup.valid)
        try:
            write_notes(self._run, notes)
            write_report(self._run)
        except (OSError, SayhearError) as error:
            if str(error) != self._last_fault:
                console.warn(f"the report cannot be written; `sayhear report` tries again ({error})")
            self._last_fault = str(error)
        self._next_update = started + (time.monotonic() - started) / _SHARE_OF_THE_TIME

    def _worst(self, valid: EvalLoader) -> list[Example]:
        known_sounds = {(example.id, example.audio): example.sound for example in self._notes.worst}
        examples = []
        for worst in self._setup.task.worst or ():
            clip = valid.dataset.corpus[worst["row"]]
            sound = known_sounds.get((clip.id, clip.audio)) or _sound(clip, valid.dataset.config.channel)
            said, heard, errors = worst["said"], worst["heard"], worst["errors"]
            examples.append(Example(id=clip.id, audio=clip.audio, said=said, heard=heard, errors=errors, sound=sound))
        return examples
