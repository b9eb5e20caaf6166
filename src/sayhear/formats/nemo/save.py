"""Writing a `.nemo` file, for the Jasper family and for Conformers."""

from __future__ import annotations

import hashlib
import io
import math
import tarfile
from pathlib import Path
from typing import Any

import sentencepiece
import torch
import torch.nn.functional as F
import yaml
from torch import Tensor

from sayhear.base.errors import SayhearError, error_list
from sayhear.formats.nemo import encoders as conformer
from sayhear.formats.nemo.checkpoint import CONFIG, WEIGHTS, stored_weights
from sayhear.formats.nemo.network import _MEL_KEYS, _NORMALIZE
from sayhear.models.conformer import ConformerConfig
from sayhear.models.ctc import CtcModel
from sayhear.models.jasper import BlockConfig, JasperConfig
from sayhear.nn.mel import MelConfig
from sayhear.text.tokenizers import Tokenizer

FILE_NAME = "model.nemo"

_MODULES, _MODELS = "nemo.collections.asr.modules", "nemo.collections.asr.models"
_INSTEAD = {
    "gated_conv": "NeMo has no such encoder; use --to onnx, or train quartznet-15x5, citrinet-256 or conformer-small",
    "transformer": "NeMo's wav2vec 2.0 cannot be restored in 3.0, nor transcribe in 2.4; use --to huggingface or onnx",
}


def _preprocessor(config: MelConfig) -> dict[str, Any]:
    """The window and the filters are among the weights, which NeMo prefers to these keys."""
    return {theirs: getattr(config, ours) for ours, theirs in _MEL_KEYS.items()} | {
        "_target_": f"{_MODULES}.AudioToMelSpectrogramPreprocessor",
        "sample_rate": config.sample_rate,
        "window_size": None,
        "window_stride": None,
        "n_window_size": config.window_samples,
        "n_window_stride": config.hop_samples,
        "window": config.window if config.window in ("hamming", "blackman", "bartlett") else "hann",
        "preemph": config.preemphasis or None,
        "normalize": {ours: theirs for theirs, ours in _NORMALIZE.items()}.get(config.normalize, "NA"),
        "log": config.log != "none",
        "log_zero_guard_type": "clamp" if config.log == "clamp" else "add",
        "log_zero_guard_value": config.log_floor,
        "mel_norm": "slaney" if config.area_norm else None,
        "exact_pad": not config.centered,
        "pad_to": config.pad_to,
    }


def _block(block: BlockConfig) -> dict[str, Any]:
    return {
        "filters": block.channels,
        "repeat": block.repeat,
        "kernel": [block.kernel],
        "stride": [block.stride],
        "dilation": [block.dilation],
        "dropout": block.dropout,
        "residual": block.residual != "none",
        "residual_dense": block.residual == "dense",
        "residual_mode": "max" if block.combine == "max" else "stride_add",
        "separable": block.separable,
        "groups": block.groups,
        "heads": block.shared_kernels or -1,
        "stride_last": block.stride_last,
        "future_context": -1 if block.look_ahead is None else block.look_ahead,
        "se": block.squeeze_ratio is not None,
        "se_reduction_ratio": block.squeeze_ratio or 8,
        "se_context_size": block.squeeze_frames or -1,
    }


def _jasper_faults(config: JasperConfig) -> list[str]:
    faults, dense_stride = list[str](), 1
    for index, block in enumerate(config.blocks):
        before = [own.residual == "dense" for own in config.blocks[:index]]
        after_dense, stride = before[-1:] == [True], math.prod(block.strides)
        dense_stride = stride * (dense_stride if after_dense else 1)
        strides = {"none": set(), "input": {stride}, "oldest": {dense_stride}, "dense": {stride, dense_stride}}
        lacking = {
            "both a stride and a dilation": block.stride > 1 and block.dilation > 1,
            "both a look-ahead and a dilation": block.look_ahead is not None and block.dilation > 1,
            "a residual over several strides": strides[block.residual]
            - {block.stride if block.combine == "add" else 1},
            "shared kernels without mask_padding": block.shared_kernels and not config.mask_padding,
            "a plain residual straight after a dense one": after_dense and block.residual == "input",
            "a second run of dense residuals": block.residual == "dense" and any(before) and not after_dense,
        }
        faults += [f"block {index} has {what}" for what, holds in lacking.items() if holds]
    return faults


def _jasper(config: JasperConfig, features: MelConfig) -> dict[str, Any]:
    return {
        "_target_": f"{_MODULES}.ConvASREncoder",
        "feat_in": features.bands,
        "frame_splicing": features.copies,
        "activation": config.activation,
        "conv_mask": config.mask_padding,
        "normalization_mode": config.norm,
        "norm_groups": config.norm_groups or -1,
        "jasper": [_block(block) for block in config.blocks],
    }


def _expansion(config: ConformerConfig) -> int:
    return math.ceil((config.inner_width or 4 * config.width) / config.width)


def _conformer(config: ConformerConfig, features: MelConfig) -> dict[str, Any]:
    contexts = [[-1 if reach is None else reach for reach in pair] for pair in config.contexts]
    shares = None
    if config.context_shares and len(contexts) > 1:
        # NeMo wants them to add up to exactly one, which multiples of a power of two do.
        shares = [round(1024 * own / sum(config.context_shares)) / 1024 for own in config.context_shares]
        shares[shares.index(max(shares))] += 1 - sum(shares)
    return {theirs: getattr(config, ours) for ours, theirs in conformer._KEYS.items()} | {
        "_target_": f"{_MODULES}.ConformerEncoder",
        "feat_in": features.width,
        "feat_out": config.output_width or -1,
        "ff_expansion_factor": _expansion(config),
        "subsampling_conv_channels": config.subsampling_channels or -1,
        "self_attention_model": "rel_pos",
        "att_context_size": contexts if len(contexts) > 1 else contexts[0],
        "att_context_probs": shares,
        "att_context_style": "chunked_limited" if config.chunked else "regular",
        "conv_context_size": [config.kernel - 1 - config.conv_right, config.conv_right],
        "conv_norm_type": f"{config.conv_norm}_norm",
        "stochastic_depth_mode": "linear" if config.layer_drop_rises else "uniform",
    }


def _conformer_faults(config: ConformerConfig, features: MelConfig) -> list[str]:
    old = features.keep_last_frame
    lacking = {
        "mask_padding does not go with the features' edges": config.mask_padding == old,
        "input_norm comes after another normalising": config.input_norm and features.normalize != "none",
        "input_norm reads the padding": config.input_norm and not config.mask_padding,
        "a chunked context has a limit on the left alone": config.chunked
        and any(right is None and (left is not None or len(config.contexts) > 1) for left, right in config.contexts),
    }
    return [what for what, holds in lacking.items() if holds]


def _weights(model: CtcModel) -> dict[str, Tensor]:
    """NeMo's feed-forward parts are a whole multiple of the width. Units whose weights are zero make that up."""
    weights, config = stored_weights(model), model.config.encoder
    for name, tensor in weights.items():
        if name.startswith("decoder."):
            weights[name] = tensor / model.config.temperature
        elif isinstance(config, ConformerConfig) and ".feed_forward" in name and "linear2.bias" not in name:
            axis = int("linear2" in name)
            missing = _expansion(config) * config.width - tensor.shape[axis]
            weights[name] = F.pad(tensor, (0, 0) * (tensor.ndim - 1 - axis) + (0, missing))
    return {name: tensor.clone() for name, tensor in weights.items()}


def _tokenizer(tokenizer: Tokenizer) -> tuple[dict[str, str], dict[str, bytes]]:
    """Its section, and its files by their names in the archive."""
    [(name, content)] = tokenizer.files().items()
    files = {"vocab_path": (name, content)}
    if tokenizer.kind == "sentencepiece":
        scores = sentencepiece.SentencePieceProcessor(model_proto=content).get_score
        listed = "".join(f"{own[1:] or own if own[0] == '▁' else f'##{own}'}\n" for own in tokenizer.symbols)
        scored = "".join(f"{own}\t{scores(index):g}\n" for index, own in enumerate(tokenizer.symbols))
        files = {
            "model_path": (name, content),
            "vocab_path": ("vocab.txt", listed.encode()),
            "spe_tokenizer_vocab": ("tokenizer.vocab", scored.encode()),
        }
    members = {key: f"{hashlib.sha256(own).hexdigest()[:32]}_{name}" for key, (name, own) in files.items()}
    section = {"dir": "tokenizer", "type": "bpe" if tokenizer.kind == "sentencepiece" else "wpe"}
    section |= {key: f"nemo:{member}" for key, member in members.items()}
    return section, {members[key]: own for key, (_, own) in files.items()}


def _network(model: CtcModel, source: object) -> tuple[dict[str, Any], list[str]]:
    """The preprocessor and the encoder with the version whose numbers they have, and warnings."""
    features, encoder, warnings = model.config.features, model.config.encoder, []
    if not isinstance(encoder, JasperConfig | ConformerConfig):
        raise SayhearError(f"{source}: has a {encoder.kind} encoder: {_INSTEAD[encoder.kind]}")
    if not isinstance(features, MelConfig):
        raise SayhearError(f"{source}: NeMo's {encoder.kind} encoder takes only mel features; use --to onnx")
    faults = _jasper_faults(encoder) if isinstance(encoder, JasperConfig) else _conformer_faults(encoder, features)
    if (old := features.keep_last_frame) != (features.pad_mode == "reflect"):
        faults.append(f"pad_mode is {features.pad_mode} while keep_last_frame is {str(old).lower()}")
    if faults:
        raise error_list(source, [f"{fault}, which NeMo cannot express; use --to onnx" for fault in faults])
    if old:
        warnings.append("treats a clip's edges as NeMo did up to 2.4, so in a later one its outputs differ a little")
    if not encoder.mask_padding and isinstance(encoder, JasperConfig):
        warnings.append("does not mask its padding, which NeMo then decodes too, so a text may gain letters at its end")
    preprocessor = _preprocessor(features)
    if isinstance(encoder, ConformerConfig) and encoder.input_norm:
        mean, variance = (model.state_dict()[f"encoder.input_norm.running_{own}"] for own in ("mean", "var"))
        preprocessor["normalize"] = {"fixed_mean": mean.tolist(), "fixed_std": (variance + 1e-5).sqrt().tolist()}
        warnings.append("normalises by fixed statistics, which NeMo can do only for one clip; use batch_size=1 there")
    section = _jasper(encoder, features) if isinstance(encoder, JasperConfig) else _conformer(encoder, features)
    return {"preprocessor": preprocessor, "encoder": section, "nemo_version": "2.4.0" if old else "2.5.0"}, warnings


def save_nemo(path: Path, model: CtcModel, tokenizer: Tokenizer, source: object) -> list[str]:
    """Returns warnings."""
    (config, warnings), symbols, files = _network(model, source), list(tokenizer.symbols), dict[str, bytes]()
    decoder = {"feat_in": model.encoder.width, "num_classes": len(symbols), "vocabulary": symbols.copy()}
    config |= {"sample_rate": model.sample_rate, "decoder": {"_target_": f"{_MODULES}.ConvASRDecoder"} | decoder}
    # NeMo reads these to transcribe and to fine-tune.
    data = {"manifest_filepath": None, "sample_rate": model.sample_rate, "batch_size": 16, "use_start_end_token": False}
    config |= {"train_ds": data | {"shuffle": True}, "validation_ds": data | {"shuffle": False}}
    if tokenizer.kind == "characters":
        config |= {"labels": symbols, "target": f"{_MODELS}.ctc_models.EncDecCTCModel"}
    else:
        config["tokenizer"], files = _tokenizer(tokenizer)
        config["target"] = f"{_MODELS}.ctc_bpe_models.EncDecCTCModelBPE"
    torch.save(_weights(model), weights := io.BytesIO())
    files |= {CONFIG: yaml.dump(config, Dumper=_Quoting, sort_keys=False).encode(), WEIGHTS: weights.getvalue()}
    with tarfile.open(path, "w") as tar:
        for name, content in files.items():
            member = tarfile.TarInfo(f"./{name}")
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return warnings


class _Quoting(yaml.SafeDumper):
    """A symbol such as y or 1e3 would otherwise be read back as something else by one parser or another."""

    def represent_data(self, data: Any) -> yaml.Node:
        if isinstance(data, str) and (len(data) < 4 or not data.isidentifier()):
            return self.represent_scalar("tag:yaml.org,2002:str", data, style='"')
        return super().represent_data(data)
