"""Streaming a Conformer through its caches, which gives the very frames that it gives a whole clip."""

from __future__ import annotations

import functools
from collections.abc import Hashable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from sayhear.inference.live.track import LogProbs, Track, padded
from sayhear.models.conformer import ConformerEncoder
from sayhear.models.ctc import CtcModel
from sayhear.nn.mel import MelFeatures
from sayhear.results import StreamInfo

_FRAMES_AT_ONCE = 128  # when a stream has more than a chunk waiting
_NOT_ENDED = 2**60


def why_not_exact(model: CtcModel, context: int) -> str | None:
    if not isinstance(model.encoder, ConformerEncoder) or not isinstance(model.features, MelFeatures):
        return "its encoder keeps no caches"
    reasons = {
        "it attends to the whole clip": model.encoder.config.context(context).right is None,
        "its features are normalised over the whole clip": model.features.config.normalize != "none",
    }
    return " and ".join(reason for reason, holds in reasons.items() if holds) or None


class CachedEngine:
    def __init__(self, model: CtcModel, context: int) -> None:
        assert isinstance(model.encoder, ConformerEncoder) and isinstance(model.features, MelFeatures)
        self._model, self._encoder, self._features = model, model.encoder, model.features
        config, mel = model.encoder.config, model.features.config
        self._context, self._lead = config.context(context), model.encoder.subsampling.lead
        self._delay = config.delay(self._context) or 0
        self._constants: dict[Hashable, Tensor] = {}
        # A frame is final once its window has come, whose last samples some settings erase at a clip's end.
        edge = model.features.edge_samples
        self._after = max(mel.fft_samples - edge + 1, mel.hop_samples) + (0 if mel.centered else edge + mel.hop_samples)
        self._frames_before = edge // mel.hop_samples + 1
        self._ends = functools.lru_cache(256)(self._ends_of)
        frame_ms = 1000 * model.frame_seconds
        self.info = StreamInfo(
            exact=True,
            reason=None,
            look_ahead_ms=round((config.look_ahead(self._context) or 0) * frame_ms, 3),
            chunk_ms=round(self._context.chunk * frame_ms, 3),
            latency_ms=round((self._context.chunk + self._delay) * frame_ms + 1000 * self._after / mel.sample_rate, 3),
            history_ms=None if self._context.left is None else round(self._context.left * frame_ms, 3),
            cache_aware=config.cache_aware(self._context),
        )

    def _ends_of(self, samples: int) -> tuple[int, int, int]:
        """A clip's feature frames, those with its padding, and its output frames."""
        count = torch.tensor(samples)
        return int(self._features.lengths(count)), int(self._features.extents(count)), int(self._model.lengths(count))

    def _waiting(self, track: Track) -> int:
        """The frames, in whole chunks, that the track can be moved on by."""
        chunk = self._context.chunk
        if track.ended:
            return (
                -((track.taken - self._ends(track.samples)[2] - self._delay) // chunk) * chunk if track.samples else 0
            )
        final = (track.samples - self._after) // self._features.config.hop_samples + 1
        return ((final + self._lead) // self._encoder.stride - track.taken) // chunk * chunk

    def ready(self, track: Track) -> bool:
        return self._waiting(track) > 0

    def _features_of(self, tracks: Sequence[Track], count: int) -> Tensor:
        """The offline extractor runs on a little more than a step's samples. Frames at the cuts are dropped."""
        config, clips, skips = self._features.config, [], []
        for track in tracks:
            first = track.taken * self._encoder.stride - self._lead
            known = min(first, self._ends(track.samples)[0] - 1) if track.ended else first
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

    @staticmethod
    def _caches_of(tracks: Sequence[Track]) -> list[Tensor]:
        """A younger stream gets zeros before its own, which are masked as lying before its start."""
        if len(tracks) == 1:
            return tracks[0].caches
        caches = []
        for index, like in enumerate(max(tracks, key=lambda track: track.taken).caches):
            caches.append(together := like.new_zeros(len(tracks), *like.shape[1:]))
            for row, track in enumerate(tracks):
                if track.caches:
                    own = track.caches[index][0]
                    together[row, like.shape[1] - len(own) :] = own
        return caches

    @torch.inference_mode()
    def step(self, tracks: Sequence[Track]) -> list[LogProbs]:
        chunk, device = self._context.chunk, self._model.device
        # Few sizes of step keep the shapes that kernels and constants are made for few.
        chunks = min(*map(self._waiting, tracks), max(_FRAMES_AT_ONCE, chunk)) // chunk
        frames = chunk << (chunks.bit_length() - 1)
        ends = [self._ends(track.samples) if track.ended else (_NOT_ENDED,) * 3 for track in tracks]
        start, lengths, extents = torch.tensor(
            [(own.taken, *end[:2]) for own, end in zip(tracks, ends, strict=True)], device=device
        ).T
        features, caches = self._features_of(tracks, frames * self._encoder.stride), self._caches_of(tracks)
        constants = {} if self._context.left is None else self._constants  # without a limit, no shape comes twice
        encoded, step = self._encoder.step(features, start, lengths, extents, self._context, caches, constants)
        log_probs, results, oldest = self._model.classify(encoded).cpu().numpy(), [], max(own.taken for own in tracks)
        for row, (track, end) in enumerate(zip(tracks, ends, strict=True)):
            first = track.taken - self._delay
            results.append(log_probs[row, max(-first, 0) : max(end[2] - first, 0)].copy())
            filled = ((oldest - track.taken) * grows for grows in step.growing)
            own = (cache[row : row + 1, skip:] for cache, skip in zip(step.kept, filled, strict=True))
            track.caches = step.kept if len(tracks) == 1 else [cache.clone() for cache in own]
            track.taken += frames
        return results
