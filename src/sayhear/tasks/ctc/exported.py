"""An exported CTC model."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveFloat

from sayhear.audio import Samples
from sayhear.base.errors import SayhearError
from sayhear.base.schema import Config
from sayhear.models.ctc import CtcConfig, CtcModel
from sayhear.models.framing import StepLayout, step_layout, why_not_exact
from sayhear.runtime.exported_folder import ExportDescription, graph_file, read_export
from sayhear.runtime.folder import DESCRIPTION, TokenizerEntry, read_tokenizer, write_tokenizer
from sayhear.runtime.onnx_session import Session
from sayhear.runtime.search_files import with_search_files, write_search_files
from sayhear.tasks.ctc.streaming.track import LogProbs
from sayhear.text.tokenizers import Tokenizer


class _Context(Config):
    look_ahead_ms: float | None
    step: StepLayout | None


class _Description(ExportDescription):
    task: Literal["ctc"] = "ctc"
    sample_rate: int
    frame_seconds: PositiveFloat
    symbols: tuple[str, ...] = Field(min_length=2)  # the graph's classes, with the blank as ""
    blank: NonNegativeInt
    contexts: tuple[_Context, ...]
    model: CtcConfig
    tokenizer: TokenizerEntry


def describe_recogniser(folder: Path, model: CtcModel, tokenizer: Tokenizer, int8: bool) -> None:
    symbols, config = (*tokenizer.symbols, ""), model.config
    _Description.write(
        folder,
        int8,
        sample_rate=model.sample_rate,
        frame_seconds=model.frame_seconds,
        symbols=[symbols[row] for row in model.class_order],
        blank=model.class_order.index(model.blank),
        contexts=[
            _Context(look_ahead_ms=own, step=None if why_not_exact(config, index) else step_layout(config, index))
            for index, own in enumerate(model.look_aheads_ms)
        ],
        model=write_search_files(folder, config),
        tokenizer=write_tokenizer(folder, tokenizer),
    )


class ExportedCtc:
    """It has the attributes by which a recogniser knows a `CtcModel`, and likewise gives the blank last."""

    def __init__(self, folder: Path) -> None:
        description = read_export(folder, _Description)
        self.folder, self.config = folder, with_search_files(folder, description.model)
        self.tokenizer = read_tokenizer(folder, description.tokenizer)
        self.sample_rate, self.frame_seconds = self.config.features.sample_rate, description.frame_seconds
        self.look_aheads_ms = [own.look_ahead_ms for own in description.contexts]
        self.blank = len(self.tokenizer.symbols)
        if len(description.symbols) != self.blank + 1:
            raise SayhearError(
                f"{folder / DESCRIPTION}: does not fit its tokenizer; use the files that were exported together"
            )
        self.class_order = list(range(self.blank))
        self.class_order.insert(description.blank, self.blank)
        self._rows = np.argsort(self.class_order)
        self.wholes = [Session(folder / graph_file("model", index)) for index in range(len(self.look_aheads_ms) or 1)]
        self.steps = {
            index: Session(folder / graph_file("step", index))
            for index, own in enumerate(description.contexts)
            if own.step
        }

    def blank_last(self, log_probs: LogProbs) -> LogProbs:
        return log_probs.take(self._rows, axis=-1)

    def hear(self, clips: Sequence[Samples], context: int | None) -> list[LogProbs]:
        """One by one, which pads nothing and keeps each layer's values in the cache."""
        whole = self.wholes[context or 0]
        return [self.blank_last(whole(audio=clip[None], lengths=np.array([len(clip)]))[0][0]) for clip in clips]
