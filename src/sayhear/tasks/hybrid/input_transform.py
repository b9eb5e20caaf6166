"""The two fixed layers that are measured on the data before training: the input transform and the output's scale."""

from __future__ import annotations

import numpy as np
import numpy.typing as npt
import torch
from torch import Tensor

_WITHIN_CLASS_VARIANCE, _LARGEST_SINGULAR_VALUE, _COUNT_SMOOTHING = 1e-3, 5.0, 0.01


def presoftmax_scale(counts: npt.ArrayLike, power: float) -> npt.NDArray[np.float64]:
    """What each class's logit is multiplied by. With a negative power, frequent classes learn more slowly."""
    known = np.asarray(counts, np.float64)
    scale = (known + _COUNT_SMOOTHING * known.mean()) ** power
    return np.asarray(scale / scale.mean())


class TransformEstimate:
    """A kind of LDA that keeps all dimensions, and scales down those that tell the classes apart poorly."""

    def __init__(self, width: int, classes: int) -> None:
        self.counts = torch.zeros(classes, dtype=torch.float64)
        self._sums, self._products = self.counts.new_zeros(classes, width), self.counts.new_zeros(width, width)

    def add(self, frames: Tensor, classes: Tensor | None, weights: Tensor) -> None:
        """Accumulate (frames, width) inputs. Without `classes`, `weights` has a column for every class."""
        frames, weights = frames.cpu().double(), weights.cpu().double()
        self._products += frames.T @ (frames * weights.sum(1, keepdim=True))
        if classes is None:
            self.counts += weights.sum(0)
            self._sums += weights.T @ frames
            return
        for column, weight in zip(classes.cpu().T, weights.T, strict=True):
            self.counts.index_add_(0, column, weight)
            self._sums.index_add_(0, column, frames * weight[:, None])

    def matrix(self, outputs: int) -> Tensor:
        """The (outputs, width + 1) transform, whose last column removes the mean."""
        seen, count = self.counts > 0, self.counts.sum()
        mean, sums = self._sums.sum(0) / count, self._sums[seen]
        between = (sums.T / self.counts[seen]) @ sums / count - torch.outer(mean, mean)
        within = self._products / count - torch.outer(mean, mean) - between
        # Inputs that depend on one another, as an i-vector can in a small corpus, leave directions with no variance.
        variances, axes = torch.linalg.eigh(within)
        whitening = (axes / variances.clamp(min=1e-7 * float(variances.mean()) + 1e-20).sqrt()).T
        spreads, eigenvectors = torch.linalg.eigh(whitening @ between @ whitening.T)
        spreads = spreads.flip(0).clamp(min=0)[:outputs, None]
        rows = (eigenvectors.flip(1).T @ whitening)[:outputs] * (
            (_WITHIN_CLASS_VARIANCE + spreads) / (1 + spreads)
        ).sqrt()
        left, singular, right = torch.linalg.svd(rows, full_matrices=False)
        rows = left * singular.clamp(max=_LARGEST_SINGULAR_VALUE) @ right
        return torch.cat([rows, -(rows @ mean)[:, None]], 1).float()
