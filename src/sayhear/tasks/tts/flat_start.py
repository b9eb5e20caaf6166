"""A first alignment for a voice that knows nothing yet: one Gaussian for each symbol, whatever its neighbours.

Left to itself on a small corpus, Glow-TTS often settles on a wrong alignment, as its encoder can explain any stretch
of sound by the symbols nearby. This model cannot, and is fitted in seconds, as a hybrid recogniser's first stage is.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from sayhear.decode.monotonic import align, gaussian_scores
from sayhear.nn.layers import frame_mask

_CEPSTRA, _DELTA_FRAMES, _ROUNDS = 13, 2, 16
_SMOOTHING_FRAMES = 10.0  # a rare symbol stays close to the average of all


@dataclass(frozen=True)
class Utterances:
    ids: Tensor
    tokens: Tensor
    mel: Tensor
    frames: Tensor


def _features(batch: Utterances) -> Tensor:
    """Cepstra, whose values are nearly independent as a diagonal Gaussian assumes, and their slopes."""
    mel, device = batch.mel, batch.mel.device
    bands = (torch.arange(mel.shape[2], device=device) + 0.5) * torch.pi / mel.shape[2]
    cepstra = mel @ (bands[:, None] * torch.arange(min(_CEPSTRA, len(bands)), device=device)).cos()
    now = torch.arange(mel.shape[1], device=device).expand(len(mel), -1)
    before, after = (now - _DELTA_FRAMES).clamp(min=0), (now + _DELTA_FRAMES).minimum(batch.frames[:, None] - 1)
    clips = torch.arange(len(mel), device=device)[:, None]
    return torch.cat([cepstra, cepstra[clips, after] - cepstra[clips, before]], 2)


class FlatStart:
    def __init__(self, batches: Sequence[Utterances], symbols: int) -> None:
        """Share each clip's frames evenly among its tokens; then fit the Gaussians and align again, in turns."""
        features = [_features(batch) for batch in batches]
        inside = [frame_mask(batch.frames, batch.mel.shape[1])[:, :, 0] > 0 for batch in batches]
        frames = torch.cat([own[mask] for own, mask in zip(features, inside, strict=True)])
        self._centre, self._spread = frames.mean(0), frames.std(0, correction=0).clamp(min=1e-3)
        frames = (frames - self._centre) / self._spread
        for number in range(_ROUNDS):
            owners = []
            for batch, own, mask in zip(batches, features, inside, strict=True):
                path = align(self._scores(batch.ids, own), batch.tokens, batch.frames) if number else _even(batch)
                owners.append(batch.ids.gather(1, path)[mask])
            self._fit(frames, torch.cat(owners), symbols)

    def _fit(self, frames: Tensor, owners: Tensor, symbols: int) -> None:
        counts = owners.bincount(minlength=symbols)[:, None] + _SMOOTHING_FRAMES
        zeros = frames.new_zeros(symbols, frames.shape[1])
        self._means = zeros.index_add(0, owners, frames) / counts
        squares = (zeros.index_add(0, owners, frames.square()) + _SMOOTHING_FRAMES) / counts
        self._precisions = 1 / (squares - self._means.square()).clamp(min=0.05)

    def _scores(self, ids: Tensor, features: Tensor) -> Tensor:
        x, means, precisions = (features - self._centre) / self._spread, self._means[ids], self._precisions[ids]
        return gaussian_scores(x, means, precisions, -0.5 * precisions.log())

    def scores(self, batch: Utterances) -> Tensor:
        """(batch, frames, tokens) log-likelihoods."""
        return self._scores(batch.ids, _features(batch))


def _even(batch: Utterances) -> Tensor:
    frames = torch.arange(batch.mel.shape[1], device=batch.mel.device)
    return (frames * batch.tokens[:, None] // batch.frames[:, None]).minimum(batch.tokens[:, None] - 1)
