"""Coqui's files about speakers: names with their ids, and d-vectors of clips."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

import torch
from torch import Tensor

from sayhear.base.errors import SayhearError
from sayhear.data.corpus import Clip
from sayhear.data.readers.locate import without_suffix
from sayhear.formats.coqui.files import read_json
from sayhear.formats.pickles import is_torch_file, read_checkpoint


def plain_name(speaker: str) -> str:
    """A speaker's name as the corpus has it, without what Coqui's formatters put before it."""
    return speaker.removeprefix("MCV_").removeprefix("VCTK_")


def _mapping(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise SayhearError(f"{path}: no such file of speakers; correct the path")
    with path.open("rb") as file:
        content = read_checkpoint(path) if is_torch_file(file.read(8)) else read_json(path)
    if not isinstance(content, dict) or not content or not all(isinstance(key, str) for key in content):
        raise SayhearError(f"{path}: holds no mapping from names; give Coqui's speakers.json or speakers.pth")
    return content


def read_names(path: Path) -> tuple[str, ...] | None:
    """The speakers in the order of their ids, or None if this file gives no ids."""
    ids = _mapping(path)
    numbered = all(isinstance(number, int) for number in ids.values()) and set(ids.values()) == set(range(len(ids)))
    return tuple(sorted(ids, key=ids.__getitem__)) if numbered else None


def _parts(path: str) -> tuple[str, ...]:
    plain = PurePosixPath(path.replace("\\", "/"))
    return (*plain.parts[:-1], without_suffix(plain.name))


def _means(named: Iterable[tuple[str, Tensor]]) -> dict[str, Tensor]:
    groups: defaultdict[str, list[Tensor]] = defaultdict(list)
    for name, vector in named:
        groups[name].append(vector)
    return {name: torch.stack(groups[name]).mean(0) for name in sorted(groups)}


class ClipVectors:
    """Entries are keyed by a file's name, or by `dataset#path` from the corpus's root."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self.source, self.width = ", ".join(map(str, paths)), 0
        self._entries: dict[tuple[str, ...], tuple[str, Tensor]] = {}
        for path in paths:
            for key, entry in _mapping(path).items():
                try:
                    name = str(entry["name"])
                    vector = torch.as_tensor(entry["embedding"], dtype=torch.float32).flatten()
                except (TypeError, KeyError, ValueError, IndexError, RuntimeError):
                    raise SayhearError(
                        f"{path}: {key}: lacks a 'name' or an 'embedding' of numbers; give a file of d-vectors"
                    ) from None
                self.width = self.width or len(vector)
                if not len(vector) or len(vector) != self.width or not vector.isfinite().all():
                    raise SayhearError(f"{path}: {key}: is not {self.width or 'some'} finite numbers; compute it again")
                self._entries[_parts(key.rpartition("#")[2])] = name, vector

    def _entry(self, clip: Clip) -> tuple[str, Tensor] | None:
        parts = _parts(clip.source.member or str(clip.source.path))
        keys = [*(parts[start:] for start in range(len(parts))), (clip.id,)]
        return next((self._entries[key] for key in keys if key in self._entries), None)

    def of(self, clip: Clip) -> Tensor | None:
        return entry[1] if (entry := self._entry(clip)) else None

    def speaker(self, clip: Clip) -> str | None:
        """As the corpus names it, or else as the file does. None for a clip without a vector."""
        return (clip.speaker or entry[0]) if (entry := self._entry(clip)) else None

    def means(self, clips: Iterable[Clip]) -> dict[str, Tensor]:
        """The mean vector of each speaker of `clips`."""
        return _means((clip.speaker or entry[0], entry[1]) for clip in clips if (entry := self._entry(clip)))

    def listed_means(self) -> dict[str, Tensor]:
        """The mean vector of each speaker that the files name."""
        return _means(self._entries.values())
