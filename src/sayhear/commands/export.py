"""`import` and `export`: a model in our folder, or in another tool's."""

from __future__ import annotations

import shutil
from dataclasses import dataclass, field
from pathlib import Path

from sayhear.base import console
from sayhear.base.arguments import PathLike
from sayhear.base.errors import SayhearError, library, suggest
from sayhear.base.files import new_folder
from sayhear.data.history import HISTORY_FILE, history_file
from sayhear.formats.huggingface import save_huggingface
from sayhear.formats.kaldi.model import save_kaldi
from sayhear.formats.nemo import save as nemo
from sayhear.formats.nemo.checkpoint import load_nemo
from sayhear.models.ctc import CtcModel
from sayhear.models.hybrid import HybridModel
from sayhear.models.voice import StoredVoice
from sayhear.nn.mel import MelConfig
from sayhear.runtime.folder import save_hybrid, save_model
from sayhear.tasks.export_checks import (
    INT8_DOUBT,
    INT8_TOLERANCE,
    Check,
    check_hybrid,
    check_recogniser,
    check_same_recogniser,
    check_vocoder,
    check_voice,
)
from sayhear.tasks.hybrid.decoding import portable
from sayhear.tasks.hybrid.fingerprints import FINGERPRINTS, run_of
from sayhear.tasks.loading import as_recogniser, open_any, open_model, open_stored, wrong_kind
from sayhear.tasks.tts.folder import save_vocoder, save_voice
from sayhear.text.tokenizers import Tokenizer


def _copy_history(source: PathLike, folder: Path) -> None:
    """So that no copy of a model is scored on the clips that it was trained on."""
    if history := history_file(source):
        shutil.copyfile(history, folder / HISTORY_FILE)
    if (fingerprints := run_of(Path(source)) / FINGERPRINTS).is_file():
        shutil.copyfile(fingerprints, folder / FINGERPRINTS)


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
        _copy_history(source, scratch)


@dataclass(frozen=True)
class Exported:
    model: Path  # the folder
    checks: list[Check] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    usage: str = ""  # how the other tool opens it


def _recogniser(source: PathLike, warnings: list[str]) -> tuple[CtcModel, Tokenizer]:
    model, tokenizer = open_model(source)
    if model.config.decoding:
        warnings.append("the beam search that it keeps has no place in this format; --to onnx keeps it")
    return model.eval(), tokenizer


def _to_huggingface(source: PathLike, folder: Path, int8: bool, warnings: list[str]) -> tuple[list[Check], str]:
    network, tokenizer = open_stored(source)
    warnings += save_huggingface(folder, network, tokenizer, source)
    return [], ""


def _to_kaldi(source: PathLike, folder: Path, int8: bool, warnings: list[str]) -> tuple[list[Check], str]:
    if not isinstance(model := open_any(source), HybridModel):
        raise wrong_kind(source, model, "a Kaldi model")
    save_kaldi(folder, portable(model, source))
    return [], ""


def _to_nemo(source: PathLike, folder: Path, int8: bool, warnings: list[str]) -> tuple[list[Check], str]:
    model, tokenizer = _recogniser(source, warnings)
    warnings += nemo.save_nemo(path := folder / nemo.FILE_NAME, model, tokenizer, source)
    checks = check_same_recogniser("read back", load_nemo(path)[0], model)
    return checks, f'In NeMo: ASRModel.restore_from("{nemo.FILE_NAME}")'


def _to_onnx(source: PathLike, folder: Path, int8: bool, warnings: list[str]) -> tuple[list[Check], str]:
    from sayhear.models.nnet3 import onnx as nnet3
    from sayhear.tasks.ctc import export as ctc
    from sayhear.tasks.tts import export as glow_tts
    from sayhear.tasks.tts import export_waveform as sound

    if isinstance(model := open_any(source), tuple):
        network, tokenizer = as_recogniser(source, model)
        ctc.write_recogniser(folder, network.eval(), tokenizer, int8)
        return check_recogniser(folder, network, int8), ""
    if isinstance(model, StoredVoice):
        model.model.eval()
        glow_tts.write_voice(folder, model, int8)
        return check_voice(folder, model, int8), ""
    if isinstance(model, HybridModel):
        nnet3.write_hybrid(folder, portable(model, source).eval(), int8)
        return check_hybrid(folder, model, int8), ""
    if int8:
        raise SayhearError(f"{source}: is a vocoder, which is exported only in float32; leave --int8 out")
    sound.write_vocoder(folder, model)
    return check_vocoder(folder, model), ""


def _to_sherpa(source: PathLike, folder: Path, int8: bool, warnings: list[str]) -> tuple[list[Check], str]:
    from sayhear.tasks.ctc.sherpa import TOKENS, write_sherpa
    from sayhear.tasks.ctc.sherpa_checks import check_sherpa

    model, tokenizer = _recogniser(source, warnings)
    warnings += write_sherpa(folder, model, tokenizer, int8, source)
    features = model.config.features
    assert isinstance(features, MelConfig)
    arguments = f'model="model.onnx", tokens="{TOKENS}", sample_rate={model.sample_rate}, feature_dim={features.bands}'
    return check_sherpa(folder, model, int8), f"In sherpa-onnx: OfflineRecognizer.from_nemo_ctc({arguments})"


_GRAPHS = {"onnx": _to_onnx, "sherpa-onnx": _to_sherpa}
_FORMATS = _GRAPHS | {"nemo": _to_nemo, "huggingface": _to_huggingface, "kaldi": _to_kaldi}


def export(source: PathLike, to: str, out: Path, int8: bool = False) -> Exported:
    if to not in _FORMATS:
        raise SayhearError(f"--to: '{to}' is no format to export to; {suggest(to, _FORMATS)}")
    if int8 and to not in _GRAPHS:
        raise SayhearError(f"--int8 is for --to {' or '.join(_GRAPHS)}, and not for {to}; leave it out")
    for name in ("onnx", "onnxruntime") if to in _GRAPHS else ():
        library(name, "onnx", "Exporting to ONNX")
    warnings: list[str] = []
    with new_folder(out) as scratch:
        checks, usage = _FORMATS[to](source, scratch, int8, warnings)
        if failed := [check for check in checks if not check.passed]:
            fix = "leave --int8 out" if int8 else "this is a fault of sayhear's, so please report it"
            raise SayhearError(f"{source}: the export differs from it, so nothing is written: {failed[0]}; {fix}")
        if doubtful := [check for check in checks if check.limit == INT8_TOLERANCE and check.value > INT8_DOUBT]:
            warnings.append(f"--int8 changes it noticeably ({doubtful[0]}); compare both with `sayhear evaluate`")
        if int8 and not any(b"MatMulInteger" in path.read_bytes() for path in scratch.glob("*.onnx")):
            warnings.append("no layer is large enough to gain from --int8, so all stay in float32")
        if to != "sherpa-onnx":  # sayhear does not open that again
            _copy_history(source, scratch)
    for warning in warnings:
        console.warn(f"{source}: {warning}")
    return Exported(out.absolute(), checks, warnings, usage)
