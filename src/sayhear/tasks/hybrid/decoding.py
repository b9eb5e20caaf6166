"""Decoding one utterance with a hybrid model: from its features through the network and the graph to timed words."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from sayhear.base import console
from sayhear.base.errors import SayhearError
from sayhear.base.results import Transcript, Word
from sayhear.base.schema import Config
from sayhear.decode.graph import Graph
from sayhear.models.hybrid import HybridModel, transformed
from sayhear.nn.kaldi_features import Features, Statistics, normalized, statistics_of

_FRAMES_PER_IVECTOR = 50
_USUAL_FRAME_SECONDS = 0.01
_RETRY_BEAM_FACTOR = 4  # as in Kaldi's alignment scripts


class DecodingConfig(Config):
    """The defaults are those of Kaldi's decoding script, except that an utterance is one chunk."""

    acoustic_scale: PositiveFloat | None = None  # None: 0.1, or 1 for a model that subsamples
    beam: PositiveFloat = 15.0
    max_active: int = Field(7000, ge=2, lt=2**31)
    frames_per_chunk: PositiveInt | None = None  # None: all, or 50 with i-vectors
    extra_left_context: NonNegativeInt = Field(0, le=10_000)
    extra_right_context: NonNegativeInt = Field(0, le=10_000)
    feature_config: str | None = None
    ivectors: str | None = None  # this folder and the next belong to the data that is decoded
    transforms: str | None = None


@dataclass(frozen=True)
class Utterance:
    features: Features  # as computed or stored
    statistics: Statistics | None = None  # of its speaker; None: those of the utterance alone
    transform: Features | None = None  # of its speaker
    ivectors: Features | None = None  # a row for each frame
    frame_seconds: float = _USUAL_FRAME_SECONDS


def network_inputs(model: HybridModel, utterance: Utterance) -> torch.Tensor:
    """The utterance's features, normalised and transformed."""
    features = utterance.features
    if features.shape[1] != model.feature_width:
        raise SayhearError(
            f"the features have {features.shape[1]} values, but the model takes {model.feature_width}; "
            "give features of the kind that it was trained on"
        )
    if model.config.norm_means:
        statistics = statistics_of(features) if utterance.statistics is None else utterance.statistics
        features = normalized(features, statistics, model.config.norm_vars)
    try:
        inputs = model.projected(torch.tensor(features, device=model.device))
        if utterance.transform is not None:
            inputs = transformed(inputs, torch.tensor(utterance.transform, device=model.device))
        if inputs.shape[1] != model.network.inputs:
            raise ValueError(
                f"the transform gives {inputs.shape[1]} values, but the network takes {model.network.inputs}"
            )
    except ValueError as error:
        raise SayhearError(f"{error}; give transforms that were made for this model's features") from None
    return inputs


@torch.inference_mode()
def network_outputs(
    model: HybridModel, settings: DecodingConfig, inputs: torch.Tensor, ivectors: Features | None
) -> torch.Tensor:
    network = model.network
    if inputs.shape[1] != network.inputs:
        raise SayhearError(f"a frame has {inputs.shape[1]} values, but the network takes {network.inputs}; correct it")
    ivector_width = 0 if ivectors is None else ivectors.shape[1]
    if ivector_width != network.ivector_width:
        raise SayhearError(
            f"the network takes i-vectors of {network.ivector_width} values, and is given {ivector_width}; "
            "add --ivectors DIR, from the extractor that it was trained with, to stored features"
        )
    chunk = settings.frames_per_chunk or (_FRAMES_PER_IVECTOR if ivector_width else None)
    vectors = None if ivectors is None else torch.tensor(ivectors, device=inputs.device)
    outputs: torch.Tensor = model(inputs, chunk, (settings.extra_left_context, settings.extra_right_context), vectors)
    return outputs


def decode(
    model: HybridModel, graph: Graph, settings: DecodingConfig, utterance: Utterance, name: str | None
) -> tuple[Transcript, Features]:
    """The transcript, and the unscaled log-likelihoods that it was found in."""
    outputs = network_outputs(model, settings, network_inputs(model, utterance), utterance.ivectors)
    likelihoods = model.likelihoods(outputs).cpu().numpy()
    if not np.isfinite(likelihoods).all():
        raise SayhearError("the network's output is not finite; check the features and the transforms")
    subsampling = model.config.subsampling
    scale = settings.acoustic_scale or (0.1 if subsampling == 1 else 1.0)
    path = graph.search(scale * likelihoods, settings.beam, settings.max_active)
    if not path.complete:  # the paths that do end may have been pruned
        wider = graph.search(scale * likelihoods, _RETRY_BEAM_FACTOR * settings.beam, settings.max_active)
        path = wider if wider.complete else path
    if not path.complete:
        console.warn(f"{name or 'audio'}: no path reaches the graph's end, so its text may be partial; raise --beam")
    posteriors = outputs[: len(path.phones)].softmax(1).cpu().numpy()
    phone_posteriors = (posteriors * graph.pdfs_of_phones[path.phones]).sum(1).clip(max=1)

    def time(frame: int) -> float:
        return round(min(frame * subsampling, len(utterance.features)) * utterance.frame_seconds, 3)

    words = [
        Word(word, time(first), time(end), round(float(phone_posteriors[first:end].sum()) / max(end - first, 1), 4))
        for word, first, end in path.words
    ]
    return Transcript(name, " ".join(word.word for word in words), words), likelihoods
