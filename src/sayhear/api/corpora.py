"""Checking corpora, and making things of them."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sayhear.base.arguments import ColumnRoles, Data, Overrides, PathLike, paths_of
from sayhear.base.errors import SayhearError
from sayhear.base.files import require_free
from sayhear.base.results import LanguageModelResult, SpokenCorpus

if TYPE_CHECKING:
    from sayhear.data.corpus import Corpus
    from sayhear.data.listing import DefaultSplit
    from sayhear.data.report import CheckReport
    from sayhear.data.shards import PackResult
    from sayhear.tasks.ctc.recognizer import Recognizer
    from sayhear.tasks.tts.voice import Voice


def corpus_of(
    data: Data,
    *,
    split: str | None = None,
    default_split: DefaultSplit | None = None,
    columns: ColumnRoles | None = None,
    encoding: str | None = None,
) -> Corpus:
    from sayhear.data.readers import read_corpus

    return read_corpus(paths_of(data), split=split, default_split=default_split, columns=columns, encoding=encoding)


def _checked(
    data: Data,
    recipe: PathLike | None,
    init: PathLike | None,
    steps: int | None,
    overrides: Overrides,
    reading: dict[str, Any],
) -> CheckReport:
    if recipe is not None:
        from sayhear.commands.check import check_against
        from sayhear.commands.recipes import Options, load_recipe

        nowhere = os.devnull  # there is no run, so a config's keys for resuming one do not apply
        return check_against(
            load_recipe(recipe, Options(data=data, init=init, steps=steps, out=nowhere, **reading), overrides)
        )
    if init is not None or steps is not None or overrides:
        raise SayhearError("--init, --steps and KEY=VALUE describe a training run; add --recipe RECIPE")

    from sayhear.data.checks import verify
    from sayhear.data.report import report_on

    return report_on(verify(corpus_of(data, **reading)))


def check(
    data: Data,
    recipe: PathLike | None = None,
    *,
    init: PathLike | None = None,
    steps: int | None = None,
    overrides: Overrides = (),
    model: PathLike | Recognizer | None = None,
    min_score: float | None = None,
    device: str | None = None,
    split: str | None = None,
    columns: ColumnRoles | None = None,
    encoding: str | None = None,
) -> CheckReport:
    """Decode every clip and find every problem. With a `recipe`, check the data against its model too.

    A CTC `model` listens to each clip. The report's `ranking` then has the transcripts that agree least with their
    audio first, and one that scores under `min_score` is a problem.
    """
    reading = {"split": split, "columns": columns, "encoding": encoding}
    if model is None:
        if min_score is not None or device is not None:
            raise SayhearError("--min-score and --device are for a model that listens to the clips; add --model MODEL")
        return _checked(data, recipe, init, steps, overrides, reading)

    from sayhear.commands.listener import least_score, listener
    from sayhear.commands.mismatches import with_mismatches

    least, recognizer = least_score(min_score), listener(model, device)
    return with_mismatches(_checked(data, recipe, init, steps, overrides, reading), recognizer, least)


def pack(
    data: Data,
    out: PathLike,
    *,
    shards: int | None = None,
    split: str | None = None,
    columns: ColumnRoles | None = None,
    encoding: str | None = None,
) -> PackResult:
    """Write a corpus as tar shards, which NeMo reads too, into a new or empty folder."""
    from sayhear.data import shards as writer

    require_free(Path(out))
    return writer.pack(corpus_of(data, split=split, columns=columns, encoding=encoding), Path(out), shards=shards)


def lm(
    text: Data,
    out: PathLike,
    *,
    order: int = 3,
    case: bool = False,
    force: bool = False,
    split: str | None = None,
    columns: ColumnRoles | None = None,
    encoding: str | None = None,
) -> LanguageModelResult:
    """Write a Kneser-Ney language model of text files or corpora as an ARPA file. Case is kept only if asked for."""
    from sayhear.commands import language_model
    from sayhear.commands.language_model_text import TextReader

    return language_model.build(paths_of(text), TextReader(split, columns, encoding), Path(out), order, case, force)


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
    from sayhear.commands.load import LoadOptions, load_voice
    from sayhear.commands.spoken_corpus import speak_lines
    from sayhear.commands.text_lines import read_lines

    lines = read_lines(text)
    voice = load_voice(model, None, LoadOptions()) if isinstance(model, str | os.PathLike) else model
    return speak_lines(voice, lines, out, speed=speed, temperature=temperature, speaker=speaker, seed=seed)
