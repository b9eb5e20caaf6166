"""Who may use a server, and how much of it. Nothing heavy is imported, as the command's help shows the defaults."""

from __future__ import annotations

from dataclasses import dataclass

KEY_VARIABLE = "SAYHEAR_API_KEY"


@dataclass(frozen=True)
class Limits:
    """Each is named as its flag is."""

    max_upload_mb: float = 100
    max_audio_seconds: float = 3600
    max_characters: int = 4096
    max_requests: int = 32
    max_streams: int = 32
    idle_seconds: float = 30

    @property
    def upload_bytes(self) -> int:
        return round(self.max_upload_mb * 1_000_000)


@dataclass(frozen=True)
class Access:
    key: str | None = None
    hosts: frozenset[str] | None = frozenset()  # the names that it answers to, besides localhost; None: any
    origins: frozenset[str] = frozenset()  # the pages that may call it, besides its own
