"""The forms in which the Python calls take paths, corpora and overrides."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

PathLike = str | os.PathLike[str]
Data = PathLike | Sequence[PathLike]
Overrides = Sequence[str] | Mapping[str, Any]
ColumnRoles = str | Mapping[str, str | int]
"""Which column or key plays each role: `start=van,end=tot`, or the same as a mapping."""


def paths_of(data: Data) -> list[str]:
    return [os.fspath(path) for path in ([data] if isinstance(data, str | os.PathLike) else data)]
