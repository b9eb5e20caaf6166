"""Choosing among the parts of a corpus by their names, so that test data never joins unasked."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

from sayhear.console import some_of
from sayhear.errors import SayhearError

_TRAINING = {"train", "training"}
_HELD_OUT = {"test", "testing", "dev", "devel", "development", "val", "valid", "validation", "eval", "evaluation"}
_REJECTED = {"invalidated", "reported", "durations"}


def _words(name: str) -> set[str]:
    return set(re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower()))


def is_training(name: str) -> bool:
    return bool(_words(name) & _TRAINING) and not is_held_out(name)


def is_held_out(name: str) -> bool:
    return bool(_words(name) & _HELD_OUT)


def _are_shards(paths: Sequence[Path]) -> bool:
    """Whether files differ only in a running number."""
    patterns = {re.sub(r"\d+", "#", path.name) for path in paths}
    if len(patterns) > 1 or not all(path.is_file() for path in paths):
        return False
    if paths[0].suffix == ".tar":
        return True
    numbers = sorted(tuple(map(int, re.findall(r"\d+", path.name))) for path in paths)
    firsts = [number[0] for number in numbers]
    return firsts[0] in (0, 1) and firsts == list(range(firsts[0], firsts[0] + len(paths)))


def choose_part(folder: Path, parts: Sequence[Path]) -> tuple[list[Path], list[str]]:
    """The parts to read, and a warning that names the others."""
    narrowings = (
        list(parts),
        [part for part in parts if is_training(part.name)],
        [part for part in parts if part.name.lower().partition(".")[0] in _TRAINING],
        [part for part in parts if part.name == "validated.tsv"],
        [part for part in parts if not is_held_out(part.name) and not _words(part.name) & _REJECTED],
    )
    for chosen in narrowings:
        if len(chosen) == 1 or (chosen and _are_shards(chosen)):
            taken = set(chosen)
            others = [part.relative_to(folder) for part in parts if part not in taken]
            names = some_of((part.relative_to(folder) for part in chosen), 3)
            return chosen, [f"{folder}: read {names} and left out {some_of(others, 8)}"] if others else []
    raise SayhearError(
        f"{folder}: holds several corpora ({some_of((part.relative_to(folder) for part in parts), 12)}); "
        "name one, or several with commas between them"
    )
