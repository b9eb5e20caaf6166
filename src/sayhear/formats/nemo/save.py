"""Writing a `.nemo` file, for the Jasper family and for Conformers."""

from __future__ import annotations

import hashlib
import io
import tarfile
from pathlib import Path
from typing import Any

import sentencepiece
import torch
import yaml
from torch import Tensor

from sayhear.base.errors import SayhearError, error_list
from sayhear.formats.nemo.checkpoint import CONFIG, WEIGHTS, stored_weights
from sayhear.formats.nemo.encoders import ENCODERS, MODULES
from sayhear.formats.nemo.network import MEL_KEYS, NORMALIZE
from sayhear.models.ctc import CtcModel
from sayhear.nn.mel import MelConfig
from sayhear.text.tokenizers import Tokenizer

FILE_NAME = "model.nemo"

_MODELS = "nemo.collections.asr.models"
_NO_SUCH_ENCODER = "NeMo has no such encoder; use --to onnx, or train quartznet-15x5, citrinet-256 or conformer-small"


def _preprocessor(config: MelConfig) -> dict[str, Any]:
    """The window and the filters are also stored as weights, which NeMo prefers to these keys."""
    return {theirs: getattr(config, ours) for ours, theirs in MEL_KEYS.items()} | {
        "_target_": f"{MODULES}.AudioToMelSpectrogramPreprocessor",
        "sample_rate": config.sample_rate,
        "window_size": None,
        "window_stride": None,
        "n_window_size": config.window_samples,
        "n_window_stride": config.hop_samples,
        "window": config.window if config.window in ("hamming", "blackman", "bartlett") else "hann",
        "preemph": config.preemphasis or None,
        "normalize": {ours: theirs for theirs, ours in NORMALIZE.items()}.get(config.normalize, "NA"),
        "log": config.log != "none",
        "log_zero_guard_type": "clamp" if config.log == "clamp" else "add",
        "log_zero_guard_value": config.log_floor,
        "mel_norm": "slaney" if config.area_norm else None,
        "exact_pad": not config.centered,
        "pad_to": config.pad_to,
    }


def _tokenizer(tokenizer: Tokenizer) -> tuple[dict[str, str], dict[str, bytes]]:
    """The `tokenizer` section, and the tokenizer's files by their names in the archive."""
    [(name, content)] = tokenizer.files().items()
    files = {"vocab_path": (name, content)}
    if tokenizer.kind == "sentencepiece":
        scores = sentencepiece.SentencePieceProcessor(model_proto=content).get_score
        word_pieces = [(piece[1:] or piece) if piece[0] == "▁" else f"##{piece}" for piece in tokenizer.symbols]
        listed = "".join(f"{piece}\n" for piece in word_pieces)
        scored = "".join(f"{piece}\t{scores(index):g}\n" for index, piece in enumerate(tokenizer.symbols))
        files = {
            "model_path": (name, content),
            "vocab_path": ("vocab.txt", listed.encode()),
            "spe_tokenizer_vocab": ("tokenizer.vocab", scored.encode()),
        }
    members = {key: f"{hashlib.sha256(data).hexdigest()[:32]}_{name}" for key, (name, data) in files.items()}
    section = {"dir": "tokenizer", "type": "bpe" if tokenizer.kind == "sentencepiece" else "wpe"}
    section |= {key: f"nemo:{member}" for key, member in members.items()}
    return section, {members[key]: data for key, (_, data) in files.items()}


def _network(model: CtcModel, source: object) -> tuple[dict[str, Any], dict[str, Tensor], list[str]]:
    """The `preprocessor`, `encoder` and `nemo_version` of the config, the weights, and warnings."""
    features, kind = model.config.features, model.config.encoder.kind
    encoder = ENCODERS.get(kind)
    if encoder is None or encoder.write is None:
        raise SayhearError(f"{source}: has a {kind} encoder: {encoder.not_written if encoder else _NO_SUCH_ENCODER}")
    if not isinstance(features, MelConfig):
        raise SayhearError(f"{source}: NeMo's {kind} encoder takes only mel features; use --to onnx")
    weights = stored_weights(model)
    written = encoder.write(model.encoder, features, weights)
    faults, warnings = written.faults, written.warnings
    before_2_5 = features.keep_last_frame
    if before_2_5 != (features.pad_mode == "reflect"):
        faults.append(f"pad_mode is {features.pad_mode} while keep_last_frame is {str(before_2_5).lower()}")
    if faults:
        raise error_list(source, [f"{fault}, which NeMo cannot express; use --to onnx" for fault in faults])
    if before_2_5:
        warnings.insert(0, "treats a clip's edges as NeMo did up to 2.4, so in a later one its outputs differ a little")

    config = {
        "preprocessor": _preprocessor(features) | written.preprocessor,
        "encoder": {"_target_": f"{MODULES}.{encoder.target}"} | written.section,
        "nemo_version": "2.4.0" if before_2_5 else "2.5.0",
    }
    weights |= written.weights
    weights |= {
        name: tensor / model.config.temperature for name, tensor in weights.items() if name.startswith("decoder.")
    }
    return config, {name: tensor.clone() for name, tensor in weights.items()}, warnings


class _QuotingDumper(yaml.SafeDumper):
    """A symbol such as y or 1e3 would otherwise be read back as something else by one parser or another."""

    def represent_data(self, data: Any) -> yaml.Node:
        if isinstance(data, str) and (len(data) < 4 or not data.isidentifier()):
            return self.represent_scalar("tag:yaml.org,2002:str", data, style='"')
        return super().represent_data(data)


def save_nemo(path: Path, model: CtcModel, tokenizer: Tokenizer, source: object) -> list[str]:
    """Write the model as a `.nemo` file, and return any warnings."""
    config, weights, warnings = _network(model, source)
    symbols = list(tokenizer.symbols)
    files: dict[str, bytes] = {}
    decoder = {"feat_in": model.encoder.width, "num_classes": len(symbols), "vocabulary": symbols.copy()}
    config |= {"sample_rate": model.sample_rate, "decoder": {"_target_": f"{MODULES}.ConvASRDecoder"} | decoder}
    # NeMo reads these to transcribe and to fine-tune.
    data = {"manifest_filepath": None, "sample_rate": model.sample_rate, "batch_size": 16, "use_start_end_token": False}
    config |= {"train_ds": data | {"shuffle": True}, "validation_ds": data | {"shuffle": False}}
    if tokenizer.kind == "characters":
        config |= {"labels": symbols, "target": f"{_MODELS}.ctc_models.EncDecCTCModel"}
    else:
        config["tokenizer"], files = _tokenizer(tokenizer)
        config["target"] = f"{_MODELS}.ctc_bpe_models.EncDecCTCModelBPE"
    buffer = io.BytesIO()
    torch.save(weights, buffer)
    files |= {CONFIG: yaml.dump(config, Dumper=_QuotingDumper, sort_keys=False).encode(), WEIGHTS: buffer.getvalue()}
    with tarfile.open(path, "w") as tar:
        for name, content in files.items():
            member = tarfile.TarInfo(f"./{name}")
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return warnings
