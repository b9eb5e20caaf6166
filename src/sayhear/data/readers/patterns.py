"""The paths that a DATA argument stands for: lists, commas, NeMo's brace patterns and wildcards."""

from __future__ import annotations

import glob
import itertools
import math
import os
import re
from collections.abc import Sequence
from pathlib import Path

from sayhear.base.errors import SayhearError, suggest

MAX_PATTERN_PATHS = 200_000

_CHOICES = r"\d{1,18}\.\.\d{1,18}|[^{}()\[\]<>,]*(?:,[^{}()\[\]<>,]*)+"
_GROUP = re.compile(r"[{(\[<](" + _CHOICES + r")[})\]>]")
_COMMA_OUTSIDE_GROUP = re.compile(r",(?![^{(\[<]*[})\]>])")


def natural_order(path: object) -> list[str | int]:
    """A sort key that puts shard 2 before shard 10."""
    return [int(part) if n % 2 else part for n, part in enumerate(re.split("([0-9]{1,18})", str(path)))]


def _exists(text: str) -> bool:
    return os.path.exists(text)  # noqa: PTH110 (Path.exists raises for a name that is too long)


def _choices(group: str) -> Sequence[str | int]:
    if "," in group:
        return group.split(",")
    first, last = map(int, group.split(".."))
    return range(first, last + 1) if first <= last else range(first, last - 1, -1)


def _width(group: str) -> int:
    ends = group.split("..")
    return max(map(len, ends)) if "," not in group and any(re.match(r"0\d", end) for end in ends) else 0


def _expand_braces(pattern: str) -> list[str]:
    # The folders that exist keep their brackets, so "takes (1,2)/audio_{0..3}.tar" means four files.
    cuts = [match.end() for match in re.finditer("/", pattern)]
    cut = next((cut for cut in reversed(cuts) if _exists(pattern[:cut])), 0)
    parts = _GROUP.split(pattern[cut:].replace("_OP_", "{").replace("_CL_", "}"))
    if len(parts) == 1:
        return [pattern]
    groups = parts[1::2]
    if (count := math.prod(len(_choices(group)) for group in groups)) > MAX_PATTERN_PATHS:
        raise SayhearError(f"{pattern}: stands for {count:,} files and the limit is {MAX_PATTERN_PATHS:,}; narrow it")
    filled = [[str(choice).zfill(_width(group)) for choice in _choices(group)] for group in groups]
    return [
        pattern[:cut] + parts[0] + "".join(choice + rest for choice, rest in zip(chosen, parts[2::2], strict=True))
        for chosen in itertools.product(*filled)
    ]


def _absent(name: str, pattern: str) -> SayhearError:
    if re.match(r"[a-z][a-z0-9+]+://|pipe:", name):
        return SayhearError(f"{name}: URLs and commands are never opened; download the data and give its path")
    fix = "correct the path" if name == pattern else f"correct the pattern {pattern}"
    folder, base = os.path.split(name)
    if name == pattern and _exists(folder or ".") and os.access(folder or ".", os.R_OK) and Path(folder).is_dir():
        hint = suggest(base, [item.name for item in itertools.islice(Path(folder).iterdir(), 2000)])
        fix = hint if hint.startswith("did") else fix
    return SayhearError(f"{name:.300}: no such file or folder; {fix}")


def _expand(text: str) -> list[str]:
    if _exists(text):
        return [text]
    if not text.strip():
        raise SayhearError("the path of the data is empty; name a listing or a folder")
    if _exists(mended := os.path.expanduser(text.strip().replace("\\", "/"))):  # noqa: PTH111
        return [mended]
    if len(pieces := _COMMA_OUTSIDE_GROUP.split(mended)) > 1:
        return [name for piece in filter(str.strip, pieces) for name in _expand(piece.strip())]
    names = _expand_braces(mended)
    if names == [mended] and re.search("[*?]", mended):
        names = sorted(glob.glob(mended.replace("[", "[[]")), key=natural_order) or names  # noqa: PTH207
    if absent := next((name for name in names if not _exists(name)), None):
        raise _absent(absent, mended)
    return names


def expand_paths(data: str | Path | Sequence[str | Path]) -> list[Path]:
    """Every path that `data` names. All of them exist, and a path that exists is never read as a pattern."""
    if isinstance(data, str | os.PathLike):
        paths = [Path(name) for name in _expand(os.fspath(data))]
    elif isinstance(data, Sequence) and not isinstance(data, bytes):
        paths = [path for item in data for path in expand_paths(item)]
    else:
        raise SayhearError(f"{data!r:.60} is not a path; name a listing or a folder")
    if not paths:
        raise SayhearError("no data was given; name a listing or a folder")
    return paths
