"""Computing one step of some streams, with torch or with an exported graph."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from sayhear.models import framing
from sayhear.models.ctc import CtcModel
from sayhear.nn.mel import MelFeatures
from sayhear.tasks.ctc.exported import ExportedCtc
from sayhear.tasks.ctc.streaming.exact import NOT_ENDED, CachedEngine, Stepped
from sayhear.tasks.ctc.streaming.track import Track, padded


class TorchEngine(CachedEngine):
    def __init__(self, model: CtcModel, context: int) -> None:
        super().__init__(model, context)
        assert isinstance(model.features, MelFeatures)
        self._model, self._encoder, self._features = model, model.encoder, model.features
        self._frames_before = model.features.config.edge_samples // model.features.config.hop_samples + 1
        self._constants: dict[Hashable, Tensor] = {}

    def _ends(self, track: Track) -> tuple[int, int]:
        """Its feature frames, and those with its padding."""
        if not track.ended:
            return NOT_ENDED, NOT_ENDED
        config = self._features.config
        return config.lengths(track.samples), config.extents(track.samples)

    def _features_of(self, tracks: Sequence[Track], count: int) -> Tensor:
        """The offline extractor runs on a little more than a step's samples. Frames at the cuts are dropped."""
        config, clips, skips = self._features.config, [], []
        for track in tracks:
            first = track.taken * self._stride - self._lead
            known = min(first, self._ends(track)[0] - 1)
            origin = max(known - self._frames_before, 0)
            clips.append(
                track.between(origin * config.hop_samples, (first + count - 1) * config.hop_samples + self._after)
            )
            skips.append(first - origin)
        features, _ = self._features(*padded(clips, self._model.device))
        features = F.pad(
            features, (0, 0, self._lead, max(max(skips) + count - features.shape[1], 0)), value=config.pad_value
        )
        return torch.stack([own[self._lead + skip :][:count] for own, skip in zip(features, skips, strict=True)])

    def _compute(self, tracks: Sequence[Track], frames: int, caches: list[Tensor]) -> Stepped:
        places = [(track.taken, *self._ends(track)) for track in tracks]
        start, lengths, extents = torch.tensor(places, device=self._model.device).T
        features = self._features_of(tracks, frames * self._stride)
        constants = {} if self._timing.history is None else self._constants  # without a limit, no shape comes twice
        step = self._encoder.step(features, start, lengths, extents, self._context, caches, constants)
        return Stepped(self._model.classify(step.encoded).cpu().numpy(), step.caches, step.growing)


class ExportedEngine(CachedEngine):
    def __init__(self, model: ExportedCtc, context: int) -> None:
        super().__init__(model, context)
        self._model, self._session = model, model.steps[context]
        self._layout = framing.step_layout(model.config, context)
        self._states = {name: shape[1:] for name, shape in self._session.shapes.items() if name.startswith("state_")}
        self._growing = [isinstance(shape[0], str) for shape in self._states.values()]

    def _first_caches(self, streams: int) -> list[Tensor]:
        shapes = ([size if isinstance(size, int) else 0 for size in shape] for shape in self._states.values())
        return [torch.zeros(streams, *shape) for shape in shapes]

    def _compute(self, tracks: Sequence[Track], frames: int, caches: list[Tensor]) -> Stepped:
        layout = self._layout
        audio = np.zeros((len(tracks), frames * layout.frame_samples + layout.overlap_samples), np.float32)
        for row, track in zip(audio, tracks, strict=True):
            first = track.taken * layout.frame_samples - layout.before_samples
            samples = track.between(max(first, 0), max(first + len(row), 0))
            row[max(-first, 0) :][: len(samples)] = samples
        states = zip(self._states, caches or self._first_caches(len(tracks)), strict=True)
        log_probs, _, *kept = self._session(
            audio=audio,
            start=np.array([track.taken for track in tracks]),
            lengths=np.array([track.samples if track.ended else NOT_ENDED for track in tracks]),
            **{name: cache.numpy() for name, cache in states},
        )
        return Stepped(self._model.blank_last(log_probs), list(map(torch.from_numpy, kept)), self._growing)
