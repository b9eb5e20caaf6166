"""`speak --corpus`: a clip for each line of a text."""

from __future__ import annotations

import os
from collections.abc import Iterable

from sayhear.base import console
from sayhear.base.arguments import PathLike
from sayhear.base.errors import SayhearError
from sayhear.base.files import new_folder, require_free
from sayhear.base.results import SpokenCorpus
from sayhear.data import limits
from sayhear.data.corpus import Problem
from sayhear.data.limits import Fault
from sayhear.data.writing import add_clip
from sayhear.runtime.voice import Voice
from sayhear.tasks.family import LoadOptions
from sayhear.tasks.loading import load_voice
from sayhear.text.frontend import describe
from sayhear.text.passages import PARAGRAPH_CHARACTERS, TextLines, read_lines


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
    lines = read_lines(text)
    voice = load_voice(model, None, LoadOptions()) if isinstance(model, str | os.PathLike) else model
    return speak_lines(voice, lines, out, speed=speed, temperature=temperature, speaker=speaker, seed=seed)


def speak_lines(
    voice: Voice,
    text: TextLines,
    out: PathLike,
    *,
    speed: float,
    temperature: float | None,
    speaker: str | None,
    seed: int,
) -> SpokenCorpus:
    if not isinstance(voice, Voice):
        raise SayhearError("model: is no voice; give one, or its path")
    folder = require_free(out, "--corpus")
    speakers = voice.speakers if speaker is None and voice.speakers else [speaker]
    voice.stream("", speed=speed, temperature=temperature, speaker=speakers[0], seed=seed)  # refuses wrong settings
    problems: list[Problem] = []
    warnings = list(text.warnings)
    clips = 0
    seconds = 0.0
    for warning in warnings:
        console.warn(warning)
    with new_folder(folder, "--corpus") as scratch, console.Progress("speaking", len(text.lines)) as progress:
        for done, (number, line) in enumerate(text.lines):
            progress.update(done)
            name = speakers[clips % len(speakers)]
            try:
                _require_sayable(voice, line)
                line_seed = seed * len(text.lines) + done  # a repeated line is said anew
                speech = voice.speak(line, speed=speed, temperature=temperature, speaker=name, seed=line_seed)
                limits.check_length(line, speech.seconds)
            except (Fault, SayhearError) as error:
                kind = error.kind if isinstance(error, Fault) else "bad-line"
                problems.append(Problem(text.name, number, kind, str(error)))
                continue
            row = {"text": line} | ({"speaker": name} if isinstance(name, str) else {})
            seconds += add_clip(scratch, f"spoken_{number:05}", [speech.samples], speech.sample_rate, row)
            clips += 1
            warnings += speech.warnings
        if not clips:
            raise SayhearError(f"{text.name}: the voice can say none of its lines (first: {problems[0]})")
    return SpokenCorpus(
        folder.absolute(), clips, round(seconds, 6), [problem.to_json() for problem in problems], warnings
    )


def _require_sayable(voice: Voice, text: str) -> None:
    """A clip that lacks part of its transcript would teach a recogniser to make words up."""
    if len(text) > PARAGRAPH_CHARACTERS:
        raise Fault("text-too-long", f"the line has over {PARAGRAPH_CHARACTERS} characters; put one sentence on each")
    tokens = voice.tokenize(text)
    if lost := [describe(symbol) for symbol, stand_in in tokens.unknown.items() if symbol.isalnum() and not stand_in]:
        raise Fault("unknown-symbol", f"the voice has not learned {', '.join(lost)}; respell the word in a lexicon")
    if not tokens.speakable:
        raise Fault("empty-text", "the line has nothing to say; write some words, or remove it")
