"""Checking corpora, and making things of them."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING

from sayhear.arguments import Data, Overrides, PathLike, paths_of
from sayhear.errors import SayhearError
from sayhear.files import require_free
from sayhear.results import LanguageModelResult

if TYPE_CHECKING:
    from sayhear.data.corpus import Corpus
    from sayhear.data.report import CheckReport
    from sayhear.data.shards import PackResult


def corpus_of(data: Data) -> Corpus:
    from sayhear.data.readers import read_corpus

    return read_corpus(paths_of(data))


def check(
    data: Data,
    recipe: PathLike | None = None,
    *,
    init: PathLike | None = None,
    steps: int | None = None,
    overrides: Overrides = (),
) -> CheckReport:
    """Decode every clip and find every problem. With a `recipe`, check the data against its model too."""
    if recipe is not None:
        from sayhear.workflows.check import check_against
        from sayhear.workflows.recipes import Options, load_recipe

        nowhere = os.devnull  # there is no run, so a config's keys for resuming one do not apply
        return check_against(load_recipe(recipe, Options(data=data, init=init, steps=steps, out=nowhere), overrides))
    if init is not None or steps is not None or overrides:
        raise SayhearError("--init, --steps and KEY=VALUE describe a training run; add --recipe RECIPE")

    from sayhear.data.checks import verify
    from sayhear.data.report import CheckReport

    return CheckReport.of(verify(corpus_of(data)))


def pack(data: Data, out: PathLike, *, shards: int | None = None) -> PackResult:
    """Write a corpus as tar shards, which NeMo reads too, into a new or empty folder."""
    from sayhear.data import shards as writer

    require_free(Path(out))
    return writer.pack(corpus_of(data), Path(out), shards=shards)


def lm(text: Data, out: PathLike, *, order: int = 3, case: bool = False) -> LanguageModelResult:
    """Write a Kneser-Ney language model of text files or corpora as an ARPA file. Case is kept only if asked for."""
    from sayhear.workflows import language_model

    return language_model.build(paths_of(text), Path(out), order, case)
