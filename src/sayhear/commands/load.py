"""`load`: any model, ready to use on a device."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from sayhear.base.arguments import PathLike
from sayhear.base.errors import SayhearError, flag
from sayhear.data.history import history_file
from sayhear.decode.search import SearchConfig
from sayhear.models.hifigan import HifiGan
from sayhear.models.hybrid import HybridModel
from sayhear.models.voice import StoredVoice
from sayhear.nn.device import choose_device
from sayhear.tasks.ctc.exported import ExportedCtc
from sayhear.tasks.ctc.recognizer import Recognizer
from sayhear.tasks.ctc.search import NO_LM, search_for
from sayhear.tasks.hybrid.decoding import recognizer_for
from sayhear.tasks.hybrid.exported import ExportedHybrid
from sayhear.tasks.hybrid.recognizer import DecodingConfig, HybridRecognizer
from sayhear.tasks.loading import Runnable, as_recogniser, open_runnable, open_vocoder, wrong_kind
from sayhear.tasks.tts.exported import ExportedVoice
from sayhear.tasks.tts.voice import Voice
from sayhear.text.frontend import read_lexicon


@dataclass(frozen=True)
class LoadOptions:
    """What a model may be loaded with, if it is of the right kind."""

    vocoder: PathLike | None = None
    lexicon: PathLike | None = None
    graph: PathLike | None = None
    decoding: Mapping[str, Any] | None = None
    look_ahead: float | None = None  # in milliseconds
    lm: PathLike | None = None

    @property
    def given(self) -> list[str]:
        named = [
            name for name in ("vocoder", "lexicon", "lm", "graph", "look_ahead") if getattr(self, name) is not None
        ]
        return [*named, *(self.decoding or {})]

    def allow_only(self, source: object, kind: str, *names: str) -> None:
        """A setting that no model knows is left for the decoder, if there is one, to suggest a better name."""
        unknown = (self.decoding or {}).keys() - DecodingConfig.model_fields.keys() - SearchConfig.model_fields.keys()
        allowed = {*names, *(unknown if "beam" in names else ())}
        if foreign := [flag(name) for name in self.given if name not in allowed]:
            raise SayhearError(f"{source}: is {kind}, which takes no {' or '.join(foreign)}; leave it out")

    def refuse_for_stream(self, *others: str) -> None:
        """With a graph, the model is Kaldi's, which is refused a stream in its own words."""
        searching = [*(name for name in self.given if name in ("lm", *SearchConfig.model_fields)), *others]
        if self.lm == NO_LM:
            searching.remove("lm")
        if searching and self.graph is None:
            raise SayhearError(f"--stream decodes greedily, and takes no {flag(searching[0])}; leave one of them out")


def _device(source: PathLike, model: Runnable, name: str | None) -> torch.device:
    if not isinstance(model, ExportedCtc | ExportedHybrid | ExportedVoice):
        return choose_device(name)
    if name not in (None, "auto", "cpu"):
        raise SayhearError(f"{source}: is exported, and runs here on the CPU; leave --device out, or give its original")
    return choose_device("cpu")


def _voice(source: PathLike, stored: StoredVoice | ExportedVoice, device: torch.device, given: LoadOptions) -> Voice:
    given.allow_only(source, "a voice", "vocoder", "lexicon")
    reading = stored.reading
    if given.lexicon is not None:
        reading = reading.model_copy(update={"lexicon": reading.lexicon | read_lexicon(Path(given.lexicon))})
    if isinstance(stored, StoredVoice):
        stored = dataclasses.replace(stored, model=stored.model.to(device).freeze(), reading=reading)
    else:
        stored.reading = reading
    vocoder = None if given.vocoder is None else open_vocoder(given.vocoder)
    try:
        voice = Voice(stored, vocoder.to(device) if isinstance(vocoder, HifiGan) else vocoder)
    except SayhearError as error:
        raise SayhearError(f"{given.vocoder}: {error}") from None
    voice._history_file = history_file(Path(source).absolute())
    return voice


def load_voice(source: PathLike, device_name: str | None, given: LoadOptions) -> Voice:
    if not isinstance(model := open_runnable(source), StoredVoice | ExportedVoice):
        raise wrong_kind(source, model, "a voice")
    return _voice(source, model, _device(source, model, device_name), given)


def load(source: PathLike, device_name: str | None, given: LoadOptions) -> Recognizer | HybridRecognizer | Voice:
    choose_device(device_name)  # so that a wrong name is refused before a large model is read
    device = _device(source, model := open_runnable(source), device_name)
    if isinstance(model, StoredVoice | ExportedVoice):
        return _voice(source, model, device, given)
    if isinstance(model, HybridModel):
        given.allow_only(source, "a Kaldi model", "graph", *DecodingConfig.model_fields)
        return recognizer_for(model.to(device), source, given.graph, given.decoding or {})
    if not isinstance(model, tuple | ExportedCtc):
        raise wrong_kind(source, model, "a voice or a recogniser")
    given.allow_only(source, "a CTC recogniser", "look_ahead", "lm", *SearchConfig.model_fields)
    network, tokenizer = (model, model.tokenizer) if isinstance(model, ExportedCtc) else as_recogniser(source, model)
    search = search_for(source, tokenizer, network.config.decoding, given.lm, given.decoding or {})
    recognizer = Recognizer(
        network if isinstance(network, ExportedCtc) else network.to(device), tokenizer, given.look_ahead, search
    )
    recognizer._history_file = history_file(Path(source).absolute())
    return recognizer


def load_recognizer(source: PathLike, device_name: str | None, given: LoadOptions) -> Recognizer | HybridRecognizer:
    if isinstance(model := load(source, device_name, given), Voice):
        raise SayhearError(f"{source}: is a voice, not a recogniser; use it with `sayhear speak`")
    if isinstance(model, HybridRecognizer):
        model._require_graph()
    return model
