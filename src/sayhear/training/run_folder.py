"""Whose a run folder is. One is entered only if it is free, or holds this very run and no other process."""

from __future__ import annotations

import dataclasses
import itertools
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar, cast

from sayhear.base import console, yaml_config
from sayhear.base.console import some_of
from sayhear.base.errors import SayhearError
from sayhear.base.files import is_scratch, write_bytes
from sayhear.base.schema import read_versioned
from sayhear.data.corpus import Problem
from sayhear.tasks.ctc.recipe import CtcRecipe
from sayhear.tasks.hybrid.recipe import HybridRecipe
from sayhear.tasks.prepared import Prepared
from sayhear.tasks.recipe import BaseRecipe, differences
from sayhear.tasks.tts.recipe import VoiceRecipe
from sayhear.training.checkpoints import last_checkpoints
from sayhear.training.logs import METRICS
from sayhear.training.run_lock import locked

R = TypeVar("R", bound=BaseRecipe)

MARKER, PROBLEMS = "run.json", "problems.jsonl"
_FORMAT, FORMAT_VERSION = "sayhear-run", 1

# Keys that may change between two sittings: they decide how long a run is and how it is watched, or only say
# where things lie. The corpora themselves are compared by content.
_SPLIT: Any = {"sources": {"__all__": {"path", "tars"}}, "workers": True, "cache_megabytes": True}
_SPLIT |= dict.fromkeys(("alignments", "targets", "lang", "ivectors", "transforms", "egs", "feature_config"), True)
_FREE_TO_CHANGE: Any = {
    **dict.fromkeys(("name", "out", "init", "test", "valid", "samples", "judge", "cleanup"), True),
    "network": {"xconfig", "configs"},
    "model": {"speech"},
    "model_changes": {"speech"},
    "text": {"lexicon"},
    "speakers": {"vectors"},
    "data": _SPLIT,
    "tokenizer": {"path"},
    "trainer": {
        **dict.fromkeys(("steps", "epochs", "minutes", "device", "tensorboard", "keep_best", "keep_last"), True),
        **dict.fromkeys(("final_weights", "log_every_steps", "save_every_steps", "save_every_minutes"), True),
        **dict.fromkeys(
            ("validations", "validate_every_steps", "validate_every_epochs", "validate_every_rounds"), True
        ),
        **dict.fromkeys(("precision", "force_precision", "loss_scale", "compile"), True),
        **dict.fromkeys(("devices", "sync_batch_norm", "wandb", "resume_from", "pause_after_minutes"), True),
        **dict.fromkeys(("early_stopping", "best_after_steps", "best_every_epochs"), True),
        "averaging": {"processes", "threads"},
    },
}
_OWN_NAMES = ("model", "checkpoints", "recipe.yaml", METRICS, PROBLEMS)
_START, _NETWORK, _AUDIO = "the starting model", "the network", "the audio"


class AnotherRun(SayhearError):
    """The folder holds a run with other settings or data."""

    def __init__(self, folder: Path, changed: Sequence[str], note: str = "") -> None:
        self.finding = f"{folder}: holds another run, which differs in {some_of(changed, 6)}. {note}"
        start = f", with --init {folder} to start from its model" * (_NETWORK not in changed)
        super().__init__(f"{self.finding}Undo that to resume it, or give --out a new folder{start}")


def identity(recipe: BaseRecipe, prepared: Prepared) -> dict[str, Any]:
    """What must stay the same for a run to be resumed."""
    names = ("the training corpus", "the validation corpus", _START)
    hashes = {name: digest and digest[:16] for name, digest in zip(names, prepared.hashes, strict=True)}
    if prepared.audio_checksum:
        hashes[_AUDIO] = prepared.audio_checksum
    if isinstance(recipe, HybridRecipe):  # it matters whether these are used, though not where they lie
        hashes["the features' companions"] = " ".join(n for n in ("ivectors", "transforms") if getattr(recipe.data, n))
    return recipe.model_dump(mode="json", exclude=_FREE_TO_CHANGE) | hashes


def _stored(folder: Path, recipe: BaseRecipe) -> dict[str, Any] | None:
    """The description of the run in `folder`, or None if the folder is free. Anything else is refused."""
    if (folder / MARKER).is_file():
        if (stored := read_versioned(folder / MARKER, FORMAT_VERSION)).get("format") == _FORMAT:
            return stored
        others = [MARKER]
    elif isinstance(recipe, HybridRecipe) and (folder / "configs").is_dir():  # a Kaldi experiment's folder
        others = [name for name in _OWN_NAMES if (folder / name).exists()]
    elif folder.is_dir():  # Runs may nest: NeMo's layout puts its other runs inside the folder of the one that resumes.
        others = [p.name for p in folder.iterdir() if not is_scratch(p) and not _is_inner_run(p)]
    else:
        others = [folder.name] * folder.exists()
    if not others:
        return None
    found = f"already holds other files, such as {min(others)}, and is no run" if folder.is_dir() else "is a file"
    raise SayhearError(f"{folder}: {found}; give --out a new or empty folder")


def _is_inner_run(path: Path) -> bool:
    return re.fullmatch(r"[0-9_-]{19}|version_[0-9]+", path.name) is not None and (path / MARKER).is_file()


def refuse_foreign(recipe: BaseRecipe) -> None:
    if recipe.out is not None:
        _stored(Path(recipe.out), recipe)


def _with_new_keys(stored: Any, wanted: Any, chosen: Any) -> Any:
    """`stored` with the keys that did not exist when it was written, wherever they are left at their defaults."""
    if isinstance(stored, list) and isinstance(wanted, list) and len(stored) == len(wanted):
        own = chosen if isinstance(chosen, list) else [{}] * len(stored)
        return list(map(_with_new_keys, stored, wanted, own))
    if not isinstance(stored, dict) or not isinstance(wanted, dict):
        return stored
    chosen = chosen if isinstance(chosen, dict) else {}
    new = {key: value for key, value in wanted.items() if key not in chosen}
    return new | {key: _with_new_keys(value, wanted.get(key), chosen.get(key)) for key, value in stored.items()}


def _as_compared(stored: Any, wanted: dict[str, Any], recipe: BaseRecipe) -> Any:
    """A stored identity, migrated to today's keys. One that names no rule for its hold-out was shuffled."""
    if isinstance(recipe, CtcRecipe | VoiceRecipe) and isinstance(stored, dict) and "hold_out" in stored:
        stored = stored | {"hold_out": {"rule": "shuffled"} | stored["hold_out"]}
    return _with_new_keys(stored, wanted, recipe.model_dump(mode="json", exclude_defaults=True))


def _require_own(folder: Path, recipe: BaseRecipe, wanted: dict[str, Any], problems: Sequence[Problem]) -> None:
    """Refuse a folder in which this run cannot go on. A run that has saved nothing yet has nothing to lose."""
    if (stored := _stored(folder, recipe)) is None:
        return
    if not last_checkpoints(folder):
        if (folder / "model").exists():
            raise SayhearError(
                f"{folder}: holds trained weights, but no last checkpoint to go on from; give --init this folder "
                "and --out a new one"
            )
        return
    if changed := differences(_as_compared(stored.get("identity"), wanted, recipe), wanted):
        if isinstance(recipe, HybridRecipe) and not recipe.init:  # the hash is then of its layout alone
            changed = [_NETWORK if change.startswith(_START) else change for change in changed]
        known = (folder / PROBLEMS).read_text().splitlines() if (folder / PROBLEMS).exists() else []
        lost = [p for p in problems if p.kind == "missing-audio" and _line(p).strip() not in known]
        raise AnotherRun(folder, changed, f"{len(lost):,} clips have gone since, such as {lost[0]}. " if lost else "")


def _default_folders(recipe: BaseRecipe) -> Iterator[Path]:
    name = re.sub(r"[^\w.-]+", "-", recipe.name).strip(".-") or "run"
    return (Path("runs", name if number == 1 else f"{name}-{number}") for number in itertools.count(1))


def as_begun(recipe: R) -> R:
    """The recipe with the rules that its run began under, where those are no longer the default.

    Such a run must keep the validation clips and the frame rate that it has, or it could not be resumed.
    """
    if not isinstance(recipe, CtcRecipe | VoiceRecipe) or "rule" in recipe.hold_out.model_fields_set:
        return recipe
    changes: dict[str, Any] = {"hold_out": recipe.hold_out.model_copy(update={"rule": "shuffled"})}
    if isinstance(recipe, CtcRecipe):
        changes["fit_speaking_rate"] = False
    earlier = recipe.model_copy(update=changes)
    folders = [Path(recipe.out)] if recipe.out else itertools.takewhile(Path.exists, _default_folders(recipe))
    for folder in folders:
        if not ((folder / MARKER).is_file() and last_checkpoints(folder)):
            continue
        stored = read_versioned(folder / MARKER, FORMAT_VERSION).get("identity") or {}
        if stored.get("hold_out", {}).get("rule", "shuffled") != "shuffled" or stored.get("fit_speaking_rate"):
            continue
        if recipe.out or (_has_sources(folder, recipe) and _has_settings(stored, earlier)):
            return cast(R, earlier.model_copy(update={"out": str(folder)}))
    return recipe


def _has_settings(identity: dict[str, Any], recipe: BaseRecipe) -> bool:
    wanted = recipe.model_dump(mode="json", exclude=_FREE_TO_CHANGE)
    return not differences(
        _as_compared({key: identity[key] for key in wanted.keys() & identity}, wanted, recipe), wanted
    )


def _has_sources(folder: Path, recipe: CtcRecipe | VoiceRecipe) -> bool:
    written = yaml_config.read(folder / "recipe.yaml") if (folder / "recipe.yaml").is_file() else {}
    paths = [source["path"] for source in recipe.data.model_dump(mode="json")["sources"]]
    return [source.get("path") for source in written.get("data", {}).get("sources", ())] == paths


def choose_folder(recipe: BaseRecipe, wanted: dict[str, Any], problems: Sequence[Problem]) -> Path:
    """The folder that the recipe names, or else the first of runs/NAME, runs/NAME-2, ... that will do."""
    if recipe.out is not None:
        _require_own(Path(recipe.out), recipe, wanted, problems)
        return Path(recipe.out)
    objection = None
    for folder in _default_folders(recipe):
        try:
            _require_own(folder, recipe, wanted, problems)
            break
        except SayhearError as error:
            objection = error
    if objection and not folder.exists():
        console.say(f"Starting a new run, because of {objection}.")
    return folder


def _line(problem: Problem) -> str:
    return json.dumps(dataclasses.asdict(problem)) + "\n"


@contextmanager
def enter(folder: Path, wanted: dict[str, Any]) -> Iterator[None]:
    """Hold `folder` for this process."""
    marker = json.dumps({"format": _FORMAT, "format_version": FORMAT_VERSION, "identity": wanted}).encode()
    folder.mkdir(parents=True, exist_ok=True)
    if not (folder / MARKER).exists():
        write_bytes(folder / MARKER, marker)
    with locked(folder):
        write_bytes(folder / MARKER, marker)
        yield


def write_recipe(folder: Path, recipe: BaseRecipe) -> None:
    write_bytes(folder / "recipe.yaml", yaml_config.dump(recipe.model_dump(mode="json", exclude={"out"})).encode())


def describe(folder: Path, recipe: BaseRecipe, problems: Sequence[Problem]) -> None:
    write_recipe(folder, recipe)
    write_bytes(folder / PROBLEMS, "".join(map(_line, problems)).encode())


def add_problem(folder: Path, problem: Problem) -> None:
    with (folder / PROBLEMS).open("a") as file:
        file.write(_line(problem))
