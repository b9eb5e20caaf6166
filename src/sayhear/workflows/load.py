"""`load`: any model, ready to use on a device."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from sayhear.arguments import PathLike
from sayhear.errors import SayhearError
from sayhear.inference.hybrid import HybridRecognizer
from sayhear.inference.recognizer import Recognizer
from sayhear.inference.stored_voice import StoredVoice
from sayhear.inference.voice import Voice
from sayhear.models.hybrid import HybridModel
from sayhear.nn.device import choose_device
from sayhear.text.reading.lexicon import read_lexicon
from sayhear.workflows.hybrid import recognizer_for
from sayhear.workflows.models import as_recogniser, open_any, open_vocoder, open_voice, wrong_kind


@dataclass(frozen=True)
class Companions:
    """What a model may be loaded with, if it is of the right kind."""

    vocoder: PathLike | None = None
    lexicon: PathLike | None = None
    graph: PathLike | None = None
    decoding: Mapping[str, Any] | None = None
    look_ahead: float | None = None  # in milliseconds

    @property
    def given(self) -> list[str]:
        named = [name for name in ("vocoder", "lexicon", "graph", "look_ahead") if getattr(self, name) is not None]
        return [*named, *(self.decoding or {})]

    def allow_only(self, source: object, kind: str, *names: str) -> None:
        allowed = {*names, *((self.decoding or {}) if "graph" in names else ())}
        if foreign := [f"--{name.replace('_', '-')}" for name in self.given if name not in allowed]:
            raise SayhearError(f"{source}: is {kind}, which takes no {' or '.join(foreign)}; leave it out")


def _voice(source: PathLike, stored: StoredVoice, device: torch.device, given: Companions) -> Voice:
    given.allow_only(source, "a voice", "vocoder", "lexicon")
    if given.lexicon is not None:
        entries = stored.reading.lexicon | read_lexicon(Path(given.lexicon))
        stored = dataclasses.replace(stored, reading=stored.reading.model_copy(update={"lexicon": entries}))
    stored.model.to(device).freeze()
    vocoder = None if given.vocoder is None else open_vocoder(given.vocoder).to(device)
    try:
        return Voice(stored, vocoder)
    except SayhearError as error:
        raise SayhearError(f"{given.vocoder}: {error}") from None


def load_voice(source: PathLike, device_name: str | None, given: Companions) -> Voice:
    device = choose_device(device_name)
    return _voice(source, open_voice(source), device, given)


def load(source: PathLike, device_name: str | None, given: Companions) -> Recognizer | HybridRecognizer | Voice:
    device, model = choose_device(device_name), open_any(source)
    if isinstance(model, StoredVoice):
        return _voice(source, model, device, given)
    if isinstance(model, HybridModel):
        given.allow_only(source, "a Kaldi model", "graph")
        return recognizer_for(model.to(device), source, given.graph, given.decoding or {})
    if not isinstance(model, tuple):
        raise wrong_kind(source, model, "a voice or a recogniser")
    given.allow_only(source, "a CTC recogniser", "look_ahead")
    network, tokenizer = as_recogniser(source, model)
    return Recognizer(network.to(device), tokenizer, given.look_ahead)


def load_recognizer(source: PathLike, device_name: str | None, given: Companions) -> Recognizer | HybridRecognizer:
    if isinstance(model := load(source, device_name, given), Voice):
        raise SayhearError(f"{source}: is a voice, not a recogniser; use it with `sayhear speak`")
    if isinstance(model, HybridRecognizer):
        model.require_graph()
    return model
