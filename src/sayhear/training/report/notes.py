"""`notes.json`: what a run has to tell beside its figures, with the sound of its worst clips."""

from __future__ import annotations

import base64
import io
import json
from pathlib import Path

import soundfile
from pydantic import BaseModel, Field, ValidationError

from sayhear.audio import Samples
from sayhear.base.files import write_bytes

NOTES, SOUND_RATE = "notes.json", 16000
_LONGEST_SECONDS = 30


class Example(BaseModel):
    id: str
    audio: str
    said: str
    heard: str
    errors: int
    sound: str = ""  # an MP3 in base64, so that the page needs no corpus


class Notes(BaseModel):
    format_version: int = 1
    name: str = ""
    about: str = ""
    step: int = 0
    finished: bool = False
    metrics: dict[str, float] = Field(default_factory=dict)  # of the finished model
    alarms: list[str] = Field(default_factory=list)
    warnings: list[str] = Field(default_factory=list)
    skipped: list[tuple[int, list[str]]] = Field(default_factory=list)
    worst: list[Example] = Field(default_factory=list)


def as_sound(samples: Samples) -> str:
    """Nothing where libsndfile was built without MP3."""
    if not soundfile.check_format("MP3"):
        return ""
    clip = samples[: _LONGEST_SECONDS * SOUND_RATE].clip(-1, 1)
    soundfile.write(content := io.BytesIO(), clip, SOUND_RATE, format="MP3")
    return base64.b64encode(content.getvalue()).decode()


def read_notes(run: Path) -> Notes:
    """Training needs none of them, so a damaged file is no reason to stop."""
    try:
        return Notes.model_validate(json.loads((run / NOTES).read_bytes()))
    except (OSError, ValueError, ValidationError):
        return Notes()


def write_notes(run: Path, notes: Notes) -> None:
    write_bytes(run / NOTES, json.dumps(notes.model_dump()).encode())
