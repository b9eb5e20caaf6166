"""Opening a model, whatever form it comes in."""

from __future__ import annotations

import os
import shlex
from collections.abc import Callable
from pathlib import Path

from sayhear.base import console
from sayhear.base.errors import SayhearError
from sayhear.data.readers.archives import is_tar
from sayhear.formats import huggingface
from sayhear.formats.coqui.checkpoint import is_coqui_checkpoint, is_coqui_folder, load_coqui, load_coqui_folder
from sayhear.formats.fairseq import load_fairseq
from sayhear.formats.huggingface import CONFIG, load_huggingface, weights_file
from sayhear.formats.kaldi.model import FINAL_MODELS, is_kaldi_model, load_kaldi
from sayhear.formats.kaldi.stream import GZIP
from sayhear.formats.nemo.checkpoint import load_nemo
from sayhear.formats.nemo.save import FILE_NAME as NEMO_FILE
from sayhear.formats.pickles import is_torch_file, read_checkpoint
from sayhear.models.ctc import CtcModel
from sayhear.models.hifigan import HifiGan
from sayhear.models.hybrid import HybridModel
from sayhear.models.voice import StoredVoice
from sayhear.nn.weights import read_tensors
from sayhear.runtime.exported_folder import WEIGHTS_FILE, exported_task
from sayhear.runtime.folder import DESCRIPTION, WEIGHTS, Stored, load_hybrid, load_model, stored_task
from sayhear.tasks.ctc.exported import ExportedCtc
from sayhear.tasks.hybrid.exported import ExportedHybrid
from sayhear.tasks.tts.exported import ExportedVocoder, ExportedVoice
from sayhear.tasks.tts.folder import load_vocoder, load_voice
from sayhear.text.espeak import espeak
from sayhear.text.frontend import ReadingConfig
from sayhear.text.tokenizers import Tokenizer

AnyModel = Stored | StoredVoice | HifiGan | HybridModel
Runnable = AnyModel | ExportedCtc | ExportedVoice | ExportedVocoder

_FOREIGN_GRAPH = (
    f"has ONNX graphs but no {DESCRIPTION}, as one for sherpa-onnx has; give a whole folder from `export --to onnx`"
)
_WHAT_IS_A_MODEL = "give a model or run folder, a .nemo, Kaldi, fairseq or Coqui file, or a Hugging Face folder or name"


_EXPORTED: dict[str, Callable[[Path], Runnable]] = {
    "ctc": ExportedCtc,
    "hybrid": ExportedHybrid,
    "tts": ExportedVoice,
    "vocoder": ExportedVocoder,
}


def _reading_warnings(reading: ReadingConfig) -> list[str]:
    if (version := reading.espeak_version) and version != espeak().version:
        return [f"was trained with espeak-ng {version}, and {espeak().version} may pronounce some words otherwise"]
    return []


def _open_own(folder: Path) -> tuple[AnyModel, list[str]]:
    if (task := stored_task(folder)) == "hybrid":
        return load_hybrid(folder), []
    if task != "tts":
        return (load_vocoder if task == "vocoder" else load_model)(folder), []
    voice = load_voice(folder)
    return voice, _reading_warnings(voice.reading)


def _open_folder(path: Path) -> tuple[AnyModel, list[str]]:
    for folder in (path, path / "model", path / "run" / "model"):
        if (folder / DESCRIPTION).is_file():
            return _open_own(folder)
    if (path / "recipe.yaml").exists():
        raise SayhearError(f"{path}: this run has not saved a model yet; run its train command again")
    if final := next((path / name for name in FINAL_MODELS if (path / name).is_file()), None):
        return load_kaldi(final)
    if (path / CONFIG).is_file():
        return load_coqui_folder(path) if is_coqui_folder(path) else load_huggingface(path)
    if (path / NEMO_FILE).is_file():
        return _open_file(path / NEMO_FILE)
    if any(path.glob("*.onnx")):
        raise SayhearError(f"{path}: {_FOREIGN_GRAPH}")
    raise SayhearError(f"{path}: holds no {DESCRIPTION} or {CONFIG}; {_WHAT_IS_A_MODEL}")


def _open_file(path: Path) -> tuple[AnyModel, list[str]]:
    ours = path.name == WEIGHTS and path.with_name(DESCRIPTION).is_file()
    if ours or (path == weights_file(path.parent) and path.with_name(CONFIG).is_file()):
        return _open_folder(path.parent)
    if path.suffix == ".onnx":
        raise SayhearError(f"{path}: {_FOREIGN_GRAPH}")
    with path.open("rb") as file:
        head = file.read(512)
    if is_kaldi_model(head):
        return load_kaldi(path)
    if head.startswith(GZIP) or is_tar(head):
        model, tokenizer, warnings = load_nemo(path)
        return (model, tokenizer), warnings
    if is_torch_file(head):
        content = read_checkpoint(path)
        return load_coqui(path, content) if is_coqui_checkpoint(content) else load_fairseq(path, content)
    if head[8:10] == b'{"' and head[5:8] == bytes(3):  # safetensors: a length in eight bytes, then JSON
        return load_fairseq(path, read_tensors(path)[0])
    raise SayhearError(f"{path}: is damaged or no model; {_WHAT_IS_A_MODEL}")


def _exported_folder(path: Path) -> Path | None:
    """One of its files stands for it too."""
    folder = path.parent if path.is_file() and (path.suffix == ".onnx" or path.name == WEIGHTS_FILE) else path
    return None if exported_task(folder) is None else folder


def open_with_warnings(source: str | os.PathLike[str]) -> tuple[AnyModel, list[str]]:
    """A model with its weights, as is needed to train or convert it."""
    if _exported_folder(path := Path(source)):
        raise SayhearError(
            f"{source}: is exported, so it can be run, but not trained, imported or exported again; "
            "give the model that it was exported from"
        )
    if path.is_dir():
        return _open_folder(path)
    if path.is_file():
        return _open_file(path)
    if isinstance(source, str) and huggingface.is_hub_name(source):
        return load_huggingface(huggingface.download(source))
    raise SayhearError(f"{source}: no such model; {_WHAT_IS_A_MODEL}")


def open_any(source: str | os.PathLike[str]) -> AnyModel:
    stored, warnings = open_with_warnings(source)
    for warning in warnings:
        console.warn(f"{source}: {warning}")
    return stored


def open_runnable(source: str | os.PathLike[str]) -> Runnable:
    """Any model, an exported one too."""
    if (folder := _exported_folder(Path(source))) is None:
        return open_any(source)
    if (task := str(exported_task(folder))) not in _EXPORTED:
        raise SayhearError(f"{folder / DESCRIPTION}: task: '{task}' is unknown; export the model again")
    model = _EXPORTED[task](folder)
    for warning in _reading_warnings(model.reading) if isinstance(model, ExportedVoice) else ():
        console.warn(f"{source}: {warning}")
    return model


def wrong_kind(source: object, model: Runnable, wanted: str) -> SayhearError:
    if isinstance(model, StoredVoice | ExportedVoice):
        kind, use = "a voice", "use it with `sayhear speak`, or fine-tune it with `sayhear train voice-finetune --init`"
    elif isinstance(model, HifiGan | ExportedVocoder):
        kind, use = "a vocoder", "give it to `sayhear speak` as --vocoder"
    elif isinstance(model, HybridModel):
        kind, use = "a Kaldi model", "use it with `sayhear transcribe --graph` or `sayhear evaluate --graph`"
        wanted = wanted.replace("a recogniser", "a CTC recogniser")
    else:
        kind, use = "a recogniser", "use it with `sayhear transcribe`, or as a voice's --judge"
    return SayhearError(f"{source}: is {kind}, not {wanted}; {use}")


def open_voice(source: str | os.PathLike[str]) -> StoredVoice:
    if not isinstance(model := open_any(source), StoredVoice):
        raise wrong_kind(source, model, "a voice")
    return model


def open_vocoder(source: str | os.PathLike[str]) -> HifiGan | ExportedVocoder:
    if not isinstance(model := open_runnable(source), HifiGan | ExportedVocoder):
        raise wrong_kind(source, model, "a vocoder")
    return model


def open_stored(source: str | os.PathLike[str]) -> Stored:
    """A recogniser with its tokenizer, or a model that is only pre-trained."""
    if not isinstance(model := open_any(source), tuple):
        raise wrong_kind(source, model, "a recogniser")
    return model


def open_model(source: str | os.PathLike[str]) -> tuple[CtcModel, Tokenizer]:
    return as_recogniser(source, open_stored(source))


def as_recogniser(source: str | os.PathLike[str], stored: Stored) -> tuple[CtcModel, Tokenizer]:
    model, tokenizer = stored
    if not isinstance(model, CtcModel) or tokenizer is None:
        raise SayhearError(
            f"{source}: is only pre-trained, so it cannot write text yet; fine-tune it with "
            f"`sayhear train wav2vec2-finetune --init {shlex.quote(os.fspath(source))} --data CORPUS`"
        )
    return model, tokenizer
