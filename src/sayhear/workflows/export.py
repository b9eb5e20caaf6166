"""`import` and `export`: a model in our folder, or in another tool's."""

from __future__ import annotations

from pathlib import Path

from sayhear import console
from sayhear.arguments import PathLike
from sayhear.errors import SayhearError, suggest
from sayhear.files import new_folder
from sayhear.formats.huggingface.save import save_huggingface
from sayhear.formats.kaldi.model import save_kaldi
from sayhear.inference.folder import save_hybrid, save_model
from sayhear.inference.stored_voice import StoredVoice
from sayhear.inference.voice_folder import save_vocoder, save_voice
from sayhear.models.ctc import CtcModel
from sayhear.models.hybrid import HybridModel
from sayhear.workflows.hybrid import portable
from sayhear.workflows.models import open_any, open_stored, wrong_kind

_FORMATS = ("huggingface", "kaldi")


def import_model(source: PathLike, out: Path) -> None:
    with new_folder(out) as scratch:
        if isinstance(model := open_any(source), tuple):
            save_model(scratch, *model)
        elif isinstance(model, StoredVoice):
            save_voice(scratch, model)
        elif isinstance(model, HybridModel):
            save_hybrid(scratch, portable(model, source))
        else:
            save_vocoder(scratch, model)


def export(source: PathLike, to: str, out: Path) -> None:
    if to not in _FORMATS:
        raise SayhearError(f"--to: '{to}' is no format to export to; {suggest(to, _FORMATS)}")
    with new_folder(out) as scratch:
        if to == "huggingface":
            network, tokenizer = open_stored(source)
            for warning in save_huggingface(scratch, network, tokenizer, source):
                console.warn(f"{source}: {warning}")
            if isinstance(network, CtcModel) and network.config.decoding:
                console.warn(f"{source}: the beam search that it keeps is not exported")
        elif isinstance(model := open_any(source), HybridModel):
            save_kaldi(scratch, portable(model, source))
        else:
            raise wrong_kind(source, model, "a Kaldi model")
