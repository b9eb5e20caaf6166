"""Which folders stand for speakers, in a corpus that names none."""

from __future__ import annotations

import os
from collections.abc import Sequence

_MANY_FOLDERS = 8


def speaker_folders(paths: Sequence[str], texts: Sequence[str | None]) -> list[str]:
    """For each clip the name of its speaker's folder, or "" where the folders do not tell.

    The level is the highest with many folders, as in speaker/chapter/ and region/speaker/, or else the highest with
    several. Folders that each hold one phrase, as in a corpus of commands, are not speakers.
    """
    folders = [path.rpartition(os.sep)[0] for path in paths]
    distinct = set(folders)
    if len(distinct) < 2:
        return [""] * len(folders)
    common = os.path.commonpath(list(distinct))
    below = {folder: folder[len(common) :].strip(os.sep).split(os.sep) for folder in distinct}  # noqa: PTH206
    depths = range(max(map(len, below.values())))
    levels = [{folder: "".join(names[depth : depth + 1]) for folder, names in below.items()} for depth in depths]
    level = next((level for level in levels if len(set(level.values())) >= _MANY_FOLDERS), levels[0])
    groups = [level[folder] for folder in folders]
    one_phrase_each = any(texts) and len(set(zip(groups, texts, strict=True))) == len(set(groups)) == len(set(texts))
    return [""] * len(groups) if one_phrase_each else groups
