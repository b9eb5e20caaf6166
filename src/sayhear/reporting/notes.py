"""`notes.json`: what a run has to tell beside its figures, with the sound of its worst clips."""

from __future__ import annotations

import base64
import io
import json
from pathlib import Path

import soundfile
from pydantic import BaseModel, Field, ValidationError

from sayhear.audio import Samples, resample
from sayhear.files import write_bytes

NOTES = "notes.json"
_RATE, _LONGEST_SECONDS = 16000, 30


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
    metrics: dict[str, float] = Field(default_factory=dict)
    alarms: list[str] = Field(default_factory=list)
    warnings: list[str] = Field(default_factory=list)
    skipped: list[tuple[int, list[str]]] = Field(default_factory=list)
    worst: list[Example] = Field(default_factory=list)


def as_sound(samples: Samples, rate: int) -> str:
    clip = resample(samples[: _LONGEST_SECONDS * rate], rate, _RATE).clip(-1, 1)
    soundfile.write(content := io.BytesIO(), clip, _RATE, format="MP3")
    return base64.b64encode(content.getvalue()).decode()


def read_notes(run: Path) -> Notes:
    """They can all be made again, so a damaged file is no reason to stop."""
    try:
        return Notes.model_validate(json.loads((run / NOTES).read_bytes()))
    except (OSError, ValueError, ValidationError):
        return Notes()


def write_notes(run: Path, notes: Notes) -> None:
    write_bytes(run / NOTES, json.dumps(notes.model_dump()).encode())
