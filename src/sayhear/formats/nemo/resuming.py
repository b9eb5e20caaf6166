"""The keys that say where a NeMo run lies, and what it goes on from."""

from __future__ import annotations

import itertools
import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from sayhear.formats.keys import Section
from sayhear.formats.nemo.duration import read_minutes
from sayhear.training.distributed.launch import launched

_FOLDER_KEYS = ("explicit_log_dir", "exp_dir", "name", "version", "use_datetime_version")
_RESUME_KEYS = ("resume_if_exists", "resume_ignore_no_checkpoint")


@dataclass(frozen=True)
class Command:
    """What the command sets over NeMo's keys, and how to look into a run's folder."""

    out: str | None
    device: str | None
    replicas: int | None
    saved_replicas: Callable[[Path], int | None]  # None: the folder has no checkpoint


@dataclass(frozen=True)
class Start:
    folder: str | None
    resume_from: str | None
    pause_after_minutes: float | None
    saved_replicas: int | None  # of the run that this one goes on from


def _new_version(parent: Path, dated: bool) -> str:
    if dated:
        names = (time.strftime("%Y-%m-%d_%H-%M-%S", time.localtime(at)) for at in itertools.count(time.time()))
        return next(name for name in names if not (parent / name).exists())
    taken = (re.fullmatch(r"version_([0-9]+)", path.name) for path in parent.glob("version_*"))
    return f"version_{max((int(found[1]) for found in taken if found), default=-1) + 1}"


def _read_folder(manager: Section, name: str, resumes: bool) -> Path:
    """Where NeMo would put the run."""
    if explicit := manager.take("explicit_log_dir", str):
        manager.ignore("explicit_log_dir names the whole folder", *_FOLDER_KEYS[1:])
        return Path(explicit)
    parent = Path(manager.take("exp_dir", str, "nemo_experiments"), str(manager.take("name", str | int, name)))
    version = str(manager.take("version", str | int, ""))
    if version or resumes:
        manager.ignore("version or resume_if_exists decides on the folder", "use_datetime_version")
        return parent / version
    return parent / _new_version(parent, manager.take("use_datetime_version", bool, True))


def _check_folder(manager: Section, folder: Path, resumes: bool, saved: bool) -> None:
    may_start = manager.take("resume_ignore_no_checkpoint", bool, False)
    if (place := launched()) and place[0]:  # only the first process has the folder
        return
    if resumes and not saved and not may_start:
        fix = f"add ++{manager.key('resume_ignore_no_checkpoint')}=true to start the run"
        manager.error("resume_if_exists", f"{folder} has no checkpoint of sayhear's to resume from; {fix}")
    elif saved and not resumes:
        fix = f"add ++{manager.key('resume_if_exists')}=true to go on with it, or give --out a new folder"
        manager.error("resume_if_exists", f"is not set, but {folder} holds a run, which is never overwritten; {fix}")


def _read_origin(trainer: Section, manager: Section) -> str | None:
    key = "resume_from_checkpoint"  # the trainer's until Lightning 2
    section = manager if manager.given(key) or not trainer.given(key) else trainer
    if section is manager:
        trainer.ignore(f"{manager.key(key)} replaces it", key)
    origin: str | None = section.take(key, str) or None
    if origin and origin.endswith((".ckpt", ".nemo")):
        fix = "give a run of sayhear's or one of its last-*.safetensors, or give --init a .nemo file"
        section.error(key, f"NeMo's own files cannot be resumed; {fix}")
    return origin


def read_start(trainer: Section, manager: Section, name: str, command: Command) -> Start:
    origin, pause = _read_origin(trainer, manager), read_minutes(manager, "max_time_per_run")
    manager.ignore("a finished run goes on if it is made longer", "resume_past_end")
    if pause is not None and pause <= 0:
        manager.error("max_time_per_run", "leaves no time to train; give a longer one, or null")
        pause = None
    folder, saved = None, None
    if command.out is not None:
        manager.ignore("--out names the folder, and a run there always resumes", *_FOLDER_KEYS, *_RESUME_KEYS)
        saved = command.saved_replicas(folder := Path(command.out))
    elif manager.values:
        resumes = manager.take("resume_if_exists", bool, False)
        saved = command.saved_replicas(folder := _read_folder(manager, name, resumes))
        _check_folder(manager, folder, resumes, saved is not None)
        if pause and not resumes:
            manager.warn("max_time_per_run", f"resume_if_exists is not set, so after the pause add --out {folder}")
    if saved is None and origin:
        saved = command.saved_replicas(Path(origin).parent.parent if Path(origin).is_file() else Path(origin))
    return Start(None if folder is None else str(folder), origin, pause, saved)
