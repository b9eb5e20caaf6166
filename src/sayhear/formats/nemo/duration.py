"""Lengths of time, as NeMo's configs write them."""

from __future__ import annotations

import re
from typing import Any

from sayhear.formats.keys import Section

_UNITS = {"days": 1440.0, "hours": 60.0, "minutes": 1.0, "seconds": 1 / 60}


def read_minutes(section: Section, name: str) -> float | None:
    """A duration written as DD:HH:MM:SS or as a mapping of units."""
    written = section.take(name, Any)
    if written is None:
        return None
    if isinstance(written, int):  # YAML reads 1:00:00:00 as a number in base 60, where a day has 60 hours
        return written // 216000 * 1440 + written % 216000 / 60
    if isinstance(written, str) and re.fullmatch(r"\d+(:\d+){3}", written):
        written = dict(zip(_UNITS, map(int, written.split(":")), strict=True))
    if isinstance(written, dict):
        counts = {unit: count for unit, count in written.items() if (unit, count) != ("_target_", "datetime.timedelta")}
        if all(unit in _UNITS and isinstance(count, int | float) for unit, count in counts.items()):
            return sum(_UNITS[unit] * float(count) for unit, count in counts.items())
    section.error(name, f"{written!r:.40} is no duration; write it as DD:HH:MM:SS")
    return None
