"""The online natural gradient of Povey, Zhang and Khudanpur (2015, arXiv:1410.7455).

A layer's gradient is the product of its inputs and its output's derivatives. Each of the two is first multiplied by
the inverse of its own covariance, estimated as it goes by a few strong directions and a constant for all others.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

_FLOOR, _RELATIVE_FLOOR = 1e-10, 5e-4  # for the variances
_MAX_NEW_SHARE = 0.9  # of one batch in the estimate
_MIN_ENERGY_LEFT = 1e-6
_MAX_CONDITION = 1e10
_FIRST_REFRESHES, _ALWAYS_REFRESHED_BATCHES = 3, 10


@dataclass(frozen=True)
class Settings:
    rank: int
    period: int = 4  # batches between refreshes
    history: float = 2000.0  # rows that the estimate remembers
    smoothing: float = 4.0  # times the mean variance, which is added to every direction


class Preconditioner:
    """The covariance is `directions.T @ diag(excess) @ directions + rest * I`.

    With `with_bias`, each row counts as having a 1 at its end, which is the input of a bias.
    """

    def __init__(self, settings: Settings, with_bias: bool = False) -> None:
        self._settings, self._with_bias = settings, with_bias
        self._batches = 0

    def _project(self, rows: Tensor) -> Tensor:
        return F.linear(rows, self.directions[:, : rows.shape[1]], self.directions[:, -1] if self._with_bias else None)

    def _start(self, rows: Tensor, energy: float) -> None:
        width = rows.shape[1] + self._with_bias
        rank = min(self._settings.rank, width - 1)
        # Interleaved columns are orthogonal, and a stronger first one keeps them apart from any constant input.
        pattern = (torch.arange(width) % rank == torch.arange(rank)[:, None]) + 0.1 * torch.eye(rank, width)
        self.directions = (pattern / pattern.norm(dim=1, keepdim=True)).to(rows)
        self.excess, self.rest = rows.new_full((rank,), _FLOOR, dtype=torch.float64), _FLOOR
        for _ in range(_FIRST_REFRESHES if len(rows) > rank else 1):
            self._refresh(rows, self._project(rows), energy)

    def _refresh(self, rows: Tensor, coefficients: Tensor, energy: float) -> None:
        """One round of subspace iteration on a blend of the old estimate and these rows' covariance."""
        count = len(rows)
        rank, width = self.directions.shape
        new_share = min(_MAX_NEW_SHARE, -math.expm1(-count / self._settings.history))
        kept = (1 - new_share) * (self.excess + self.rest)
        images = (
            torch.cat([coefficients.T @ rows, coefficients.sum(0)[:, None]], 1)
            if self._with_bias
            else coefficients.T @ rows
        )
        images = images.double().mul_(new_share / count).addcmul_(self.directions, kept[:, None])
        eigenvalues, eigenvectors = torch.linalg.eigh(images @ images.T)
        least = (self.rest * (1 - new_share)) ** 2
        lowest, highest = float(eigenvalues[0]), float(eigenvalues[-1])
        variances = eigenvalues.clamp(min=least).sqrt()
        directions = (eigenvectors / variances).T @ images
        if lowest < least or highest > _MAX_CONDITION * lowest:
            directions = torch.linalg.qr(directions.flip(0).T).Q.T.flip(0)
        trace = new_share * energy / count + (1 - new_share) * (width * self.rest + float(self.excess.sum()))
        rest = (trace - float(variances.sum())) / (width - rank)
        floor = max(_FLOOR, _RELATIVE_FLOOR * float(variances[-1]))
        self.directions = directions.float()
        self.excess = (variances - rest).clamp(min=floor)
        self.rest = max(rest, floor)
        mean = self.rest + self.excess.sum() / width
        damping = self.excess / (self.excess + self.rest + self._settings.smoothing * mean)
        self._damped = self.directions * damping[:, None].float()
        self._energy_removed = (damping * (2 - damping)).float()

    def parts(self, rows: Tensor) -> tuple[Tensor, Tensor, float]:
        """Two matrices whose product is subtracted from the rows, and the factor that then restores their norm."""
        width = rows.shape[1] + self._with_bias
        flat = rows.reshape(-1)
        energy = float(flat @ flat) + (len(rows) if self._with_bias else 0)
        if width < 2 or not math.isfinite(energy):
            return rows[:, :0], rows.new_zeros(0, width), 1.0
        if not self._batches:
            self._start(rows, energy)
        coefficients, damped = self._project(rows), self._damped
        left = energy - float(coefficients.square().sum(0) @ self._energy_removed)
        late = self._batches - _ALWAYS_REFRESHED_BATCHES
        if late <= 0 or late % self._settings.period == 0:
            self._refresh(rows, coefficients, energy)
        self._batches += 1
        return coefficients, damped, math.sqrt(energy / max(left, _MIN_ENERGY_LEFT * energy)) if energy else 1.0

    def __call__(self, rows: Tensor, scale: float = 1.0) -> Tensor:
        """(count, width) rows with their strong directions damped, at `scale` times their norm."""
        coefficients, damped, factor = self.parts(rows)
        return torch.addmm(rows, coefficients, damped, beta=factor * scale, alpha=-factor * scale)
