"""The components with weights that are trained."""

from __future__ import annotations

import torch
from torch import Tensor

from sayhear.models.nnet3 import components
from sayhear.models.nnet3.learning.base import Updatable
from sayhear.models.nnet3.learning.natural import Preconditioner, Settings
from sayhear.nn.conv import pointwise

_STEPS_BETWEEN_CONSTRAINTS = 4


def towards_semi_orthogonal(matrix: Tensor, scale: float) -> None:
    """One step that evens out the singular values: to `scale`, or with a negative one, to their own size."""
    wide = matrix if len(matrix) <= matrix.shape[1] else matrix.T
    gram, speed, square = wide @ wide.T, 0.5, scale**2
    if scale < 0:
        if not (trace := float(gram.trace())):
            return
        square = float(gram.square().sum()) / trace
        spread = square * len(gram) / trace  # 1 once they are even; far from that, a full step overshoots
        speed /= 2 ** ((spread > 1.02) + (spread > 1.1))
    gram.diagonal().sub_(square)
    wide.sub_(gram @ wide, alpha=speed / square)


class Affine(Updatable, components.Affine):
    weight_tags = ("LinearParams", "Params", "BiasParams")

    def _pair(self, both: str, *each: str, default: float) -> list[float]:
        """A setting for the input's side and the output's, which the kinds store in different ways."""
        if isinstance(values := self.config.fields.get(both), tuple):
            return list(values)
        return [self.number(tag, default) for tag in each]

    def begin_job(self) -> None:
        ranks = self._pair("RankInOut", "RankIn", "RankOut", default=0)
        smoothings = self._pair("AlphaInOut", "Alpha", "Alpha", default=4.0)
        period, history = int(self.number("UpdatePeriod", 4)), self.number("NumSamplesHistory", 2000)
        self._sides = [
            Preconditioner(Settings(int(rank), period, history, smoothing), ones)
            for rank, smoothing, ones in zip(ranks, smoothings, (self._biased, False), strict=True)
            if rank and self.natural and self.number("UseNaturalGradient", True)
        ]

    def forward(self, x: Tensor) -> Tensor:
        matrix, *bias = (weight.detach() for weight in self.parameters())
        x = x.contiguous()
        return self.watch(x, pointwise(x, matrix, *bias))

    def gradients(self, derivatives: list[Tensor | None]) -> list[Tensor]:
        x, dy = self.take_rows(derivatives)
        if len(self._sides) < 2:
            return [dy.T @ x, *([dy.sum(0)] if self._biased else [])]
        # The inputs are damped in the product, which is smaller than they are, and never on their own.
        along, removed, factor = self._sides[0].parts(x)
        dy = self._sides[1](dy, factor).T
        weighed = dy @ along
        matrix = (dy @ x).addmm_(weighed, removed[:, : x.shape[1]], alpha=-1)
        return [matrix, dy.sum(1) - weighed @ removed[:, -1]] if self._biased else [matrix]

    @torch.no_grad()
    def end_step(self, step: int) -> None:
        if (scale := self.number("OrthonormalConstraint", 0)) and step % _STEPS_BETWEEN_CONSTRAINTS == 0:
            towards_semi_orthogonal(self.array(self._matrix), scale)


class PerElementScale(Updatable, components.PerElement):
    weight_tags = ("Params",)

    def begin_job(self) -> None:
        period, history = int(self.number("UpdatePeriod", 10)), self.number("NumSamplesHistory", 2000)
        settings = Settings(int(self.number("Rank", 0)), period, history, self.number("Alpha", 4))
        self._preconditioner = Preconditioner(settings) if settings.rank and self.natural else None

    def forward(self, x: Tensor) -> Tensor:
        return self.watch(x, x * self.array("Params").detach())

    def gradients(self, derivatives: list[Tensor | None]) -> list[Tensor]:
        rows = torch.mul(*self.take_rows(derivatives))
        return [(self._preconditioner(rows) if self._preconditioner else rows).sum(0)]
