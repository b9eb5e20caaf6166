"""Monotonic alignment search: the most likely way to share frames among tokens, in order and at least one each."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import numpy.typing as npt
import torch
from torch import Tensor


def gaussian_scores(x: Tensor, means: Tensor, precisions: Tensor, log_deviations: Tensor) -> Tensor:
    """(batch, frames, tokens) log-likelihoods of frames under each token's diagonal Gaussian, up to a constant."""
    token_terms = -(0.5 * means.square() * precisions + log_deviations).sum(2)
    return x @ (means * precisions).mT - 0.5 * x.square() @ precisions.mT + token_terms[:, None]


def align(scores: Tensor, tokens: Tensor, frames: Tensor) -> Tensor:
    """`best_path` for tensors on any device."""
    return torch.from_numpy(best_path(scores.cpu().numpy(), tokens.tolist(), frames.tolist())).to(scores.device)


def best_path(scores: npt.NDArray[np.float32], tokens: Sequence[int], frames: Sequence[int]) -> npt.NDArray[np.int64]:
    """The token of each frame, (batch, frames), for (batch, frames, tokens) log-likelihoods; 0 in the padding.

    No clip may have more tokens than frames. Of two equally good paths, the one that moves on sooner is taken.
    """
    batch, max_frames, max_tokens = scores.shape
    moved = np.empty((max_frames, batch, max_tokens), bool)
    totals = np.full((batch, max_tokens + 1), -np.inf)  # the first column is before the first token
    staying, moving = totals[:, 1:], totals[:, :-1]
    larger = np.empty((batch, max_tokens))
    staying[:, 0] = scores[:, 0, 0]
    for frame in range(1, max_frames):
        np.greater(moving, staying, out=moved[frame])
        np.maximum(moving, staying, out=larger)
        np.add(larger, scores[:, frame], out=staying)

    path = np.zeros((batch, max_frames), np.int64)
    came_from_before = moved.item
    for clip in range(batch):
        token = tokens[clip] - 1
        backwards = []
        for frame in range(frames[clip] - 1, 0, -1):
            backwards.append(token)
            if token >= frame or came_from_before(frame, clip, token):
                token -= 1
        path[clip, 1 : frames[clip]] = backwards[::-1]
    return path
