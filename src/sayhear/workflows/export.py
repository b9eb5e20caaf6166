"""`import` and `export`: a model in our folder, or in another tool's."""

from __future__ import annotations

from pathlib import Path

from sayhear import console
from sayhear.arguments import PathLike
from sayhear.errors import SayhearError, suggest
from sayhear.files import new_folder
from sayhear.formats.huggingface.save import save_huggingface
from sayhear.inference.folder import save_model
from sayhear.inference.stored_voice import StoredVoice
from sayhear.inference.voice_folder import save_vocoder, save_voice
from sayhear.workflows.models import open_any, open_stored

_WRITERS = {"huggingface": save_huggingface}


def import_model(source: PathLike, out: Path) -> None:
    with new_folder(out) as scratch:
        if isinstance(model := open_any(source), tuple):
            save_model(scratch, *model)
        elif isinstance(model, StoredVoice):
            save_voice(scratch, model)
        else:
            save_vocoder(scratch, model)


def export(source: PathLike, to: str, out: Path) -> None:
    if to not in _WRITERS:
        raise SayhearError(f"--to: '{to}' is no format to export to; {suggest(to, _WRITERS)}")
    with new_folder(out) as scratch:
        for warning in _WRITERS[to](scratch, *open_stored(source), source):
            console.warn(f"{source}: {warning}")
