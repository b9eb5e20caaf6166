"""`load`: any model, ready to use on a device."""

from __future__ import annotations

import dataclasses
from pathlib import Path

from sayhear.arguments import PathLike
from sayhear.errors import SayhearError
from sayhear.inference.recognizer import Recognizer
from sayhear.inference.stored_voice import StoredVoice
from sayhear.inference.voice import Voice
from sayhear.nn.device import choose_device
from sayhear.text.reading.lexicon import read_lexicon
from sayhear.workflows.models import as_recogniser, open_any, open_vocoder, wrong_kind


def load(
    source: PathLike,
    device_name: str | None,
    vocoder: PathLike | None = None,
    lexicon: PathLike | None = None,
    wanted: str | None = None,
) -> Recognizer | Voice:
    """`wanted` is "a voice" or "a recogniser", where only one of them will do."""
    device, model = choose_device(device_name), open_any(source)
    if isinstance(model, tuple) and wanted != "a voice":
        if vocoder is not None or lexicon is not None:
            raise SayhearError(
                f"{source}: is a recogniser, and only a voice takes a vocoder or a lexicon; leave it out"
            )
        network, tokenizer = as_recogniser(source, model)
        return Recognizer(network.to(device), tokenizer)
    if not isinstance(model, StoredVoice) or wanted == "a recogniser":
        raise wrong_kind(source, model, wanted or "a voice or a recogniser")
    if lexicon is not None:
        entries = model.reading.lexicon | read_lexicon(Path(lexicon))
        model = dataclasses.replace(model, reading=model.reading.model_copy(update={"lexicon": entries}))
    model.model.to(device).freeze()
    sounder = None if vocoder is None else open_vocoder(vocoder).to(device)
    try:
        return Voice(model, sounder)
    except SayhearError as error:
        raise SayhearError(f"{vocoder}: {error}") from None


def load_recognizer(source: PathLike, device_name: str | None) -> Recognizer:
    recognizer = load(source, device_name, wanted="a recogniser")
    assert isinstance(recognizer, Recognizer)
    return recognizer


def load_voice(source: PathLike, device_name: str | None, vocoder: PathLike | None, lexicon: PathLike | None) -> Voice:
    voice = load(source, device_name, vocoder, lexicon, wanted="a voice")
    assert isinstance(voice, Voice)
    return voice
