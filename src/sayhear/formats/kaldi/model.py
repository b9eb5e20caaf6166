"""A `.mdl` or `.raw` file, with the files beside it that say how its features are prepared."""

from __future__ import annotations

import re
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pydantic import NonNegativeInt, ValidationError
from torch import Tensor

from sayhear.base.errors import SayhearError, error_list
from sayhear.base.files import write_bytes
from sayhear.base.schema import explain
from sayhear.formats.kaldi.feature_config import feature_options
from sayhear.formats.kaldi.network import read_network, write_network
from sayhear.formats.kaldi.options import finish, read_number, read_options
from sayhear.formats.kaldi.stream import GZIP, Array, Reader, Writer, unzipped
from sayhear.formats.kaldi.transitions import read_transitions, write_transitions
from sayhear.formats.keys import Section
from sayhear.models.hybrid import HybridConfig, HybridModel, TransitionsConfig
from sayhear.models.nnet3 import Network, NetworkConfig
from sayhear.nn.weights import misfits, require_finite
from sayhear.runtime.folder import building

FINAL_MODELS = ("final.mdl", "final.raw")
NO_CMVN_OPTS = "there is no cmvn_opts beside it, so each speaker's mean is removed, as is Kaldi's default"
NO_CMVN_OPTS_WITH_IVECTORS = "there is no cmvn_opts beside it, so no mean is removed, as in Kaldi's i-vector recipes"
_CHAIN_SUBSAMPLING = 3


def is_kaldi_model(head: bytes) -> bool:
    """`head` is the start of a file, which may be gzipped."""
    try:
        head = zlib.decompressobj(31).decompress(head, 64) if head.startswith(GZIP) else head
    except zlib.error:
        return False
    return re.match(rb"(\0B|\xef\xbb\xbf)?\s*<(TransitionModel|Nnet3)>", head) is not None


def _reader(path: Path) -> Reader:
    return Reader(unzipped(path), path)


def normalisation(options: Section, source: object) -> dict[str, bool]:
    """From the options of `apply-cmvn`."""
    config = {"norm_means": options.take("norm-means", bool, True), "norm_vars": options.take("norm-vars", bool, False)}
    if config["norm_vars"] and not config["norm_means"]:
        options.error("norm-vars", "needs --norm-means=true; set that")
    finish(options, source)
    return config


def cmvn_options(norm_means: bool, norm_vars: bool) -> str:
    return f"--norm-means={norm_means} --norm-vars={norm_vars}".lower()


def read_projection(folder: Path) -> tuple[dict[str, Any], Tensor]:
    """The settings of `final.mat` and `splice_opts`, and the matrix."""
    if not (folder / "final.mat").is_file():
        return {}, torch.zeros(0, 0)
    splice, matrix = read_options(path := folder / "splice_opts"), _reader(folder / "final.mat").array()
    context = [splice.take(f"{side}-context", NonNegativeInt, 4) for side in ("left", "right")]
    finish(splice, path)
    if matrix.ndim != 2 or not matrix.size:
        raise SayhearError(f"{folder / 'final.mat'}: is no matrix; restore it from a copy")
    return {"splice": context, "transform": matrix.shape}, torch.from_numpy(matrix)


def read_transition_model(path: Path) -> TransitionsConfig:
    """Of a model of any kind."""
    if not path.is_file():
        raise SayhearError(f"{path}: no such file; give the folder that an alignment script made")
    try:
        return TransitionsConfig.model_validate(read_transitions(_reader(path)))
    except ValidationError as error:
        raise error_list(path, [f"{key}: {why}" for key, why in explain(TransitionsConfig, error)]) from None


def _preparation(folder: Path) -> tuple[dict[str, Any], dict[str, Tensor]]:
    config: dict[str, Any] = normalisation(read_options(path := folder / "cmvn_opts"), path)
    if (folder / "online_cmvn").exists():
        raise SayhearError(f"{folder / 'online_cmvn'}: online normalisation is not supported; train without it")
    if (path := folder / "frame_subsampling_factor").is_file():
        config["subsampling"] = read_number(path)
    projection, matrix = read_projection(folder)
    return config | projection, {"transform": matrix}


def read_stored_network(path: Path) -> Network:
    """The network alone, whatever lies around it."""
    if (reader := _reader(path)).peek(2) == b"<T":
        read_transitions(reader)
    config, weights = read_network(reader, path)
    require_finite(weights, path)
    with building(path):
        network = Network(NetworkConfig.model_validate(config))
    network.load_state_dict(weights)
    return network


def load_kaldi(path: Path) -> tuple[HybridModel, list[str]]:
    reader, notes = _reader(path), list[str]()
    transitions = read_transitions(reader) if reader.peek(2) == b"<T" else None
    if not reader.peek(7) == b"<Nnet3>" and reader.peek(2) in (b"<D", b"<N"):
        raise SayhearError(f"{path}: holds a GMM or an nnet2 model; give an nnet3 one")
    network, weights = read_network(reader, path)
    priors = np.zeros(0, np.float32)
    if transitions:
        for tag in ("<LeftContext>", "<RightContext>"):  # they follow from the network
            reader.token(tag)
            reader.integer()
        reader.token("<Priors>")
        priors = reader.array()
    settings, tensors = _preparation(path.parent)
    tensors |= {"priors": torch.from_numpy(priors), **{f"network.{name}": value for name, value in weights.items()}}
    try:
        config = HybridConfig(network=network, transitions=transitions, priors=len(priors) > 0, **settings)
    except ValidationError as error:
        raise error_list(path, [f"{key}: {why}" for key, why in explain(HybridConfig, error)]) from None
    if config.transitions and config.transitions.is_chain and "subsampling" not in settings:
        config = config.model_copy(update={"subsampling": _CHAIN_SUBSAMPLING})
        notes.append(
            f"is a chain model with no frame_subsampling_factor beside it, so that is taken to be {_CHAIN_SUBSAMPLING}"
        )
    with building(path):
        model = HybridModel(config)
    if not path.with_name("cmvn_opts").is_file():
        notes.append(NO_CMVN_OPTS_WITH_IVECTORS if model.network.ivector_width else NO_CMVN_OPTS)
        model.config = config.model_copy(update={"norm_means": not model.network.ivector_width})
    if faults := misfits(tensors, model.state_dict()):
        raise SayhearError(f"{path}: is damaged: {faults}; restore it from a copy")
    if config.transform and config.transform[0] != model.network.inputs:
        raise SayhearError(
            f"{path.with_name('final.mat')}: gives {config.transform[0]} values, but the network takes "
            f"{model.network.inputs}; if it belongs to another model, move it away"
        )
    require_finite(tensors, path)
    model.load_state_dict(tensors)
    return model.eval(), notes


def write_array(path: Path, array: Array) -> None:
    (writer := Writer()).put(array)
    write_bytes(path, bytes(writer.content))


def model_bytes(model: HybridModel) -> bytes:
    config, writer = model.config, Writer()
    if config.transitions:
        write_transitions(writer, config.transitions)
    write_network(writer, model.network)
    if config.transitions:
        left, right = model.network.context
        writer.put("<LeftContext>", left, "<RightContext>", right, "<Priors>", model.priors.cpu().numpy())
    return bytes(writer.content)


def write_model(path: Path, model: HybridModel) -> None:
    write_bytes(path, model_bytes(model))


def write_preparation(folder: Path, model: HybridModel) -> None:
    """The files beside a model that say how its features are prepared."""
    config = model.config
    texts = {"cmvn_opts": cmvn_options(config.norm_means, config.norm_vars)}
    if config.features:
        (folder / "conf").mkdir(exist_ok=True)
        texts[f"conf/{config.features.kind}.conf"] = feature_options(config.features)
    if config.subsampling > 1 or (config.transitions and config.transitions.is_chain):
        texts["frame_subsampling_factor"] = str(config.subsampling)
    if config.transform:
        texts["splice_opts"] = "--left-context={} --right-context={}".format(*config.splice)
        write_array(folder / "final.mat", model.transform.cpu().numpy())
    for name, text in texts.items():
        write_bytes(folder / name, f"{text}\n".encode())


def save_kaldi(folder: Path, model: HybridModel) -> None:
    """Write what Kaldi's decoding scripts look for in a model's folder."""
    write_preparation(folder, model)
    write_model(folder / FINAL_MODELS[model.config.transitions is None], model)
