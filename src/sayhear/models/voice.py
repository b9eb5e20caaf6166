"""What a voice consists of: its network, its way of reading, and its speakers."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import numpy.typing as npt
import torch
from torch import Tensor

from sayhear.base.errors import SayhearError, suggest
from sayhear.models.glow_tts import GlowTts
from sayhear.text.frontend import ReadingConfig

Speaker = str | npt.ArrayLike | None

_SPEAKERS_NAMED = 12


@dataclass(frozen=True)
class StoredVoice:
    task = "tts"

    model: GlowTts
    reading: ReadingConfig
    speakers: tuple[str, ...] = ()  # in the order of the model's table


def speaker_vector(table: Tensor | None, names: tuple[str, ...], speaker: Speaker) -> Tensor | None:
    """The (1, width) vector for a name or for numbers, or None if the voice has no speakers."""
    if table is None:
        if speaker is not None:
            raise SayhearError("this voice has one speaker, with no name; leave the speaker out")
        return None
    if isinstance(speaker, str) and speaker in names:
        return table[names.index(speaker)][None]
    if speaker is None and len(names) == 1:
        return table
    if speaker is not None and not isinstance(speaker, str | int):
        try:
            vector = torch.as_tensor(np.asarray(speaker, np.float32), device=table.device)
        except (TypeError, ValueError):
            vector = table.new_zeros(0)
        if vector.shape != table.shape[1:] or not vector.isfinite().all():
            raise SayhearError(f"a speaker's vector must be {table.shape[1]} finite numbers; give that, or a name")
        return vector[None]
    if not names:
        raise SayhearError(
            "this voice needs a speaker's vector and holds none; put its file of d-vectors beside the "
            "checkpoint, or give a vector as `speaker` in Python"
        )
    listed = ", ".join(names[:_SPEAKERS_NAMED])
    if len(names) > _SPEAKERS_NAMED:
        listed += ", ..."
    if speaker is None:
        raise SayhearError(f"this voice has {len(names)} speakers; choose one with --speaker: {listed}")
    near = suggest(speaker, names)
    raise SayhearError(
        f"this voice has no speaker '{speaker}'; {near if near[-1] == '?' else f'choose from: {listed}'}"
    )
