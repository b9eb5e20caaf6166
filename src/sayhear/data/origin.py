"""The record of how a corpus was read."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field
from typing import Any


@dataclass(frozen=True)
class Origin:
    """One listing, or one folder without a listing, and what its parts were taken to mean."""

    path: str
    format: str
    split: str | None = None
    """The split that was chosen from several, by the names of files and folders or by a column."""
    encoding: str | None = None
    columns: dict[str, str] = field(default_factory=dict)
    """For each role, such as `text` or `start`, the column or key that plays it."""
    unused_columns: tuple[str, ...] = ()

    def to_json(self) -> dict[str, Any]:
        return asdict(self) | {"unused_columns": list(self.unused_columns)}

    def __str__(self) -> str:
        facts = [self.format, self.encoding, self.split and f"split {self.split}"]
        text = f"{self.path} ({', '.join(filter(None, facts))})"
        if self.columns:
            text += ": " + ", ".join(f"{role}={name}" for role, name in self.columns.items())
        return text + (f"; not used: {', '.join(self.unused_columns)}" if self.unused_columns else "")
