"""The ONNX back end of a CTC recogniser, and the description in its exported folder."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import numpy as np
import torch
from pydantic import Field, NonNegativeInt, PositiveFloat
from torch import Tensor

from sayhear.audio import Samples
from sayhear.base.errors import SayhearError
from sayhear.base.schema import Config
from sayhear.models.ctc import CtcConfig, CtcModel, StepLayout
from sayhear.runtime.exported_folder import ExportDescription, graph_file, read_export
from sayhear.runtime.folder import (
    DESCRIPTION,
    TokenizerEntry,
    read_tokenizer,
    with_search_files,
    write_search_files,
    write_tokenizer,
)
from sayhear.runtime.onnx_session import Session
from sayhear.runtime.recognizer import LogProbs
from sayhear.tasks.ctc.networks import NOT_ENDED, CachedEngine, CtcNetwork, StepOutput, StreamState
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
    symbols = (*tokenizer.symbols, "")
    config = model.config
    _Description.write(
        folder,
        int8,
        sample_rate=model.sample_rate,
        frame_seconds=model.frame_seconds,
        symbols=[symbols[row] for row in model.class_order],
        blank=model.class_order.index(model.blank),
        contexts=[
            _Context(look_ahead_ms=ms, step=None if config.why_not_exact(index) else config.step_layout(index))
            for index, ms in enumerate(model.look_aheads_ms)
        ],
        model=write_search_files(folder, config),
        tokenizer=write_tokenizer(folder, tokenizer),
    )


class ExportedCtc(CtcNetwork):
    """Each context has a graph for whole clips in `wholes`, and one for streaming in `steps` if it streams exactly."""

    on_cpu = True

    def __init__(self, folder: Path) -> None:
        description = read_export(folder, _Description)
        self.folder = folder
        self.config = with_search_files(folder, description.model)
        self.tokenizer = read_tokenizer(folder, description.tokenizer)
        self.sample_rate = self.config.features.sample_rate
        self.frame_seconds = description.frame_seconds
        self.look_aheads_ms = [context.look_ahead_ms for context in description.contexts]
        self.blank = len(self.tokenizer.symbols)
        if len(description.symbols) != self.blank + 1:
            raise SayhearError(
                f"{folder / DESCRIPTION}: does not fit its tokenizer; use the files that were exported together"
            )
        self.class_order = list(range(self.blank))
        self.class_order.insert(description.blank, self.blank)
        self._graph_classes = np.argsort(self.class_order)
        self.wholes = [Session(folder / graph_file("model", index)) for index in range(len(self.look_aheads_ms) or 1)]
        self.steps = {
            index: Session(folder / graph_file("step", index))
            for index, context in enumerate(description.contexts)
            if context.step
        }

    def blank_last(self, log_probs: LogProbs) -> LogProbs:
        """A graph's output, with the blank moved from its original place to the end."""
        return log_probs.take(self._graph_classes, axis=-1)

    def log_probs(self, clips: Sequence[Samples], context: int | None) -> list[LogProbs]:
        """Clips run one by one, which pads nothing and keeps each layer's values in the CPU's cache."""
        whole = self.wholes[context or 0]
        return [self.blank_last(whole(audio=clip[None], lengths=np.array([len(clip)]))[0][0]) for clip in clips]

    def cached_engine(self, context: int) -> CachedEngine:
        return _OnnxEngine(self, context)

    def preload(self, context: int) -> None:
        self.wholes[context].load()

    def save(self, folder: Path, tokenizer: Tokenizer) -> None:
        raise SayhearError(f"{self.folder}: is exported, so it has no model folder to save; copy it instead")


class _OnnxEngine(CachedEngine):
    def __init__(self, network: ExportedCtc, context: int) -> None:
        super().__init__(network, context)
        self._network = network
        self._session = network.steps[context]
        self._layout = network.config.step_layout(context)
        inputs = self._session.input_shapes
        self._cache_shapes = {name: shape[1:] for name, shape in inputs.items() if name.startswith("state_")}
        self._growing = [isinstance(shape[0], str) for shape in self._cache_shapes.values()]

    def _initial_caches(self, streams: int) -> list[Tensor]:
        shapes = ([size if isinstance(size, int) else 0 for size in shape] for shape in self._cache_shapes.values())
        return [torch.zeros(streams, *shape) for shape in shapes]

    def _compute(self, states: Sequence[StreamState], frames: int, caches: list[Tensor]) -> StepOutput:
        layout = self._layout
        audio = np.zeros((len(states), frames * layout.frame_samples + layout.overlap_samples), np.float32)
        for row, state in zip(audio, states, strict=True):
            first = state.frames_done * layout.frame_samples - layout.before_samples
            samples = state.between(max(first, 0), max(first + len(row), 0))
            row[max(-first, 0) :][: len(samples)] = samples
        caches = caches or self._initial_caches(len(states))
        log_probs, _, *new_caches = self._session(
            audio=audio,
            start=np.array([state.frames_done for state in states]),
            lengths=np.array([state.samples if state.ended else NOT_ENDED for state in states]),
            **{name: cache.numpy() for name, cache in zip(self._cache_shapes, caches, strict=True)},
        )
        return StepOutput(self._network.blank_last(log_probs), list(map(torch.from_numpy, new_caches)), self._growing)
