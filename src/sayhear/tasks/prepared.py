"""A run that is ready for its first step, whatever its task."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from sayhear.data.corpus import Problem
from sayhear.training.loop import Callbacks
from sayhear.training.setup import AnySetup, EvalBatches


@dataclass(frozen=True)
class Prepared:
    setup: AnySetup
    test: EvalBatches[Any] | None
    utterances: int  # usable ones, held-out ones included
    train_utterances: int
    seconds: float  # of those
    padding: float
    symbols: int
    about_symbols: str  # for the line that announces the run
    hashes: tuple[str, str | None, str]  # of the training corpus, the validation corpus and the starting model
    problems: list[Problem]
    warnings: list[str]
    audio_checksum: str | None = None  # of the training and validation clips
    valid_is_held_out: bool = True
    callbacks: Callbacks = field(default_factory=Callbacks)  # whatever the family does besides training
