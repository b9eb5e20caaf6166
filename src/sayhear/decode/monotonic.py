"""Monotonic alignment search: the most likely way to share frames among tokens, in order and at least one each."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import numpy.typing as npt
import torch
from torch import Tensor


def gaussian_scores(x: Tensor, means: Tensor, precisions: Tensor, log_deviations: Tensor) -> Tensor:
    """(batch, frames, tokens) log-likelihoods of frames under each token's diagonal Gaussian, but for a constant."""
    own = -(0.5 * means.square() * precisions + log_deviations).sum(2)
    return x @ (means * precisions).mT - 0.5 * x.square() @ precisions.mT + own[:, None]


def align(scores: Tensor, tokens: Tensor, frames: Tensor) -> Tensor:
    """`best_path` for tensors on any device."""
    return torch.from_numpy(best_path(scores.cpu().numpy(), tokens.tolist(), frames.tolist())).to(scores.device)


def best_path(scores: npt.NDArray[np.float32], tokens: Sequence[int], frames: Sequence[int]) -> npt.NDArray[np.int64]:
    """The token of each frame, (batch, frames), for (batch, frames, tokens) log-likelihoods; 0 in the padding.

    No clip may have more tokens than frames. Of two equally good paths, the one that moves on sooner is taken.
    """
    batch, most_frames, most_tokens = scores.shape
    moved = np.empty((most_frames, batch, most_tokens), bool)
    totals = np.full((batch, most_tokens + 1), -np.inf)  # the first column is before the first token
    staying, moving, larger = totals[:, 1:], totals[:, :-1], np.empty((batch, most_tokens))
    staying[:, 0] = scores[:, 0, 0]
    for frame in range(1, most_frames):
        np.greater(moving, staying, out=moved[frame])
        np.maximum(moving, staying, out=larger)
        np.add(larger, scores[:, frame], out=staying)

    path, came_from_before = np.zeros((batch, most_frames), np.int64), moved.item
    for clip in range(batch):
        token, backwards = tokens[clip] - 1, []
        for frame in range(frames[clip] - 1, 0, -1):
            backwards.append(token)
            token -= token >= frame or came_from_before(frame, clip, token)
        path[clip, 1 : frames[clip]] = backwards[::-1]
    return path
