"""`speak --corpus`: a clip for each line of a text."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import TYPE_CHECKING

from sayhear.base.arguments import PathLike
from sayhear.base.results import SpokenCorpus

if TYPE_CHECKING:
    from sayhear.tasks.tts.voice import Voice


def speak_corpus(
    model: PathLike | Voice,
    text: PathLike | Iterable[str],
    out: PathLike,
    *,
    speed: float = 1.0,
    temperature: float | None = None,
    speaker: str | None = None,
    seed: int = 0,
) -> SpokenCorpus:
    """Have a voice say each line of a text file, or each of a list of sentences, into a new or empty folder.

    A line that it cannot say is left out, and is among the `problems`. Several speakers take turns, unless one is
    chosen. For a vocoder, a lexicon or a device, give a voice from `load`.
    """
    from sayhear.commands.spoken_corpus import speak_lines
    from sayhear.tasks.family import LoadOptions
    from sayhear.tasks.loading import load_voice
    from sayhear.text.passages import read_lines

    lines = read_lines(text)
    voice = load_voice(model, None, LoadOptions()) if isinstance(model, str | os.PathLike) else model
    return speak_lines(voice, lines, out, speed=speed, temperature=temperature, speaker=speaker, seed=seed)
