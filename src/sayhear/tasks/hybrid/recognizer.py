"""Speech to text with a hybrid model and a decoding graph."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import overload

import numpy as np
import numpy.typing as npt
import torch
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from sayhear.audio import Samples, Selection
from sayhear.base import console
from sayhear.base.errors import SayhearError
from sayhear.base.results import Transcript, Word
from sayhear.base.schema import Config
from sayhear.decode.graph import Graph
from sayhear.models.hybrid import HybridModel, transformed
from sayhear.nn.kaldi_features import (
    Features,
    KaldiFeatureConfig,
    Statistics,
    compute_features,
    normalized,
    statistics_of,
)
from sayhear.runtime.clips import Audio, samples_of

_FRAMES_FOR_AN_IVECTOR, _USUAL_FRAME_SECONDS = 50, 0.01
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
    statistics: Statistics | None = None  # its speaker's; None: its own
    transform: Features | None = None  # its speaker's
    ivectors: Features | None = None  # a row for each frame
    frame_seconds: float = _USUAL_FRAME_SECONDS


def _name(audio: Audio) -> str | None:
    return os.fspath(audio) if isinstance(audio, str | os.PathLike) else None


def network_inputs(model: HybridModel, utterance: Utterance) -> torch.Tensor:
    """Its features, normalised and transformed."""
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


class HybridRecognizer:
    """A loaded Kaldi model; get one from `sayhear.load`. It takes audio as a `Recognizer` does."""

    def __init__(
        self,
        model: HybridModel,
        graph: Graph | None,
        settings: DecodingConfig,
        features: Callable[[], KaldiFeatureConfig],
        source: Path,
    ) -> None:
        """`features` is called only once there is audio to read, as stored features need no config."""
        self._model, self._settings, self._graph, self._features = model.eval(), settings, graph, features
        self._source = source.resolve()  # the model's file or folder

    @property
    def sample_rate(self) -> int:
        return self._features().sample_frequency

    @overload
    def transcribe(
        self, audio: Audio, sample_rate: int | None = None, *, channel: int | None = None, track: int | None = None
    ) -> Transcript: ...
    @overload
    def transcribe(
        self,
        audio: list[Audio],
        sample_rate: int | None = None,
        *,
        channel: int | None = None,
        track: int | None = None,
    ) -> list[Transcript]: ...
    def transcribe(
        self,
        audio: Audio | list[Audio],
        sample_rate: int | None = None,
        *,
        channel: int | None = None,
        track: int | None = None,
    ) -> Transcript | list[Transcript]:
        """Each clip is normalised by its own mean."""
        if isinstance(audio, list):
            return [self.transcribe(clip, sample_rate, channel=channel, track=track) for clip in audio]
        self._require_graph()
        return self._decode(self._alone(audio, sample_rate, Selection(channel, track)), _name(audio))[0]

    @overload
    def log_probs(
        self, audio: Audio, sample_rate: int | None = None, *, channel: int | None = None, track: int | None = None
    ) -> Features: ...
    @overload
    def log_probs(
        self,
        audio: list[Audio],
        sample_rate: int | None = None,
        *,
        channel: int | None = None,
        track: int | None = None,
    ) -> list[Features]: ...
    def log_probs(
        self,
        audio: Audio | list[Audio],
        sample_rate: int | None = None,
        *,
        channel: int | None = None,
        track: int | None = None,
    ) -> Features | list[Features]:
        """The network's (frames, pdfs) output, which for most models is log-posteriors."""
        if isinstance(audio, list):
            return [self.log_probs(clip, sample_rate, channel=channel, track=track) for clip in audio]
        return self._run(self._alone(audio, sample_rate, Selection(channel, track))).cpu().numpy()

    def outputs(self, inputs: npt.ArrayLike, ivector: npt.ArrayLike | None = None) -> Features:
        """The network's output for (frames, width) values that are ready for it, as `nnet3-compute` gives it."""
        frames = torch.tensor(np.asarray(inputs, np.float32), device=self._model.device)
        if frames.ndim != 2 or not len(frames):
            raise SayhearError(
                f"the input has the shape {tuple(frames.shape)}; give (frames, {self._model.network.inputs})"
            )
        vectors = None if ivector is None else np.tile(np.asarray(ivector, np.float32).ravel(), (len(frames), 1))
        return self._forward(frames, vectors).cpu().numpy()

    def _require_graph(self) -> Graph:
        if self._model.config.transitions is None:
            raise SayhearError("the model is a raw network, with no transition model to decode with; give a .mdl file")
        if self._graph is None:
            raise SayhearError("a Kaldi model finds words in a decoding graph; add --graph DIR, such as exp/tri1/graph")
        return self._graph

    def _alone(self, audio: Audio, sample_rate: int | None, selection: Selection) -> Utterance:
        if self._settings.transforms:
            raise SayhearError("--transforms belong to speakers, and a clip alone has none; give a data folder")
        return self._heard(samples_of(audio, sample_rate, self.sample_rate, selection), _name(audio) or "the audio")

    def _heard(self, samples: Samples, name: str) -> Utterance:
        config = self._features()
        if not len(features := compute_features(samples, config)):
            raise SayhearError(f"{name} is shorter than one frame of {config.frame_length:g} ms; give a longer clip")
        return Utterance(features, frame_seconds=config.frame_shift / 1000)

    @torch.inference_mode()
    def _forward(self, inputs: torch.Tensor, ivectors: Features | None) -> torch.Tensor:
        network, settings = self._model.network, self._settings
        if inputs.shape[1] != network.inputs:
            raise SayhearError(
                f"a frame has {inputs.shape[1]} values, but the network takes {network.inputs}; correct it"
            )
        if (width := 0 if ivectors is None else ivectors.shape[1]) != network.ivector_width:
            raise SayhearError(
                f"the network takes i-vectors of {network.ivector_width} values, and is given {width}; "
                "add --ivectors DIR, from the extractor that it was trained with, to stored features"
            )
        chunk = settings.frames_per_chunk or (_FRAMES_FOR_AN_IVECTOR if width else None)
        vectors = None if ivectors is None else torch.tensor(ivectors, device=inputs.device)
        outputs: torch.Tensor = self._model(
            inputs, chunk, (settings.extra_left_context, settings.extra_right_context), vectors
        )
        return outputs

    def _run(self, utterance: Utterance) -> torch.Tensor:
        return self._forward(network_inputs(self._model, utterance), utterance.ivectors)

    def _decode(self, utterance: Utterance, name: str | None) -> tuple[Transcript, Features]:
        """The transcript, and the unscaled log-likelihoods that it was found in."""
        settings, step, outputs = self._settings, self._model.config.subsampling, self._run(utterance)
        likelihoods = self._model.likelihoods(outputs).cpu().numpy()
        if not np.isfinite(likelihoods).all():
            raise SayhearError("the network's output is not finite; check the features and the transforms")
        scale = settings.acoustic_scale or (0.1 if step == 1 else 1.0)
        path = (graph := self._require_graph()).search(scale * likelihoods, settings.beam, settings.max_active)
        if not path.complete:  # the paths that do end may have been pruned
            wider = graph.search(scale * likelihoods, _RETRY_BEAM_FACTOR * settings.beam, settings.max_active)
            path = wider if wider.complete else path
        if not path.complete:
            console.warn(
                f"{name or 'audio'}: no path reaches the graph's end, so its text may be partial; raise --beam"
            )
        chances = (
            (outputs[: len(path.phones)].softmax(1).cpu().numpy() * graph.pdfs_of_phones[path.phones])
            .sum(1)
            .clip(max=1)
        )

        def time(frame: int) -> float:
            return round(min(frame * step, len(utterance.features)) * utterance.frame_seconds, 3)

        words = [
            Word(word, time(first), time(end), round(float(chances[first:end].sum()) / max(end - first, 1), 4))
            for word, first, end in path.words
        ]
        return Transcript(name, " ".join(word.word for word in words), words), likelihoods
