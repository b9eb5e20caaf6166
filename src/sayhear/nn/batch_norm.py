"""Batch norm over the last dimension, whose statistics several processes may share."""

from __future__ import annotations

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class BatchNorm(nn.BatchNorm1d):
    add_up: Callable[[Tensor], Tensor] | None = None  # over the processes, and so that gradients pass

    def forward(self, input: Tensor) -> Tensor:
        rows = input.flatten(0, -2)
        if self.training and self.add_up:
            return self._shared(rows.float(), self.add_up).to(input.dtype).view(input.shape)
        if len(rows) > 1:
            return super().forward(rows).view(input.shape)
        # One frame has no variance to learn from.
        rows = F.batch_norm(rows, self.running_mean, self.running_var, self.weight, self.bias, eps=self.eps)
        return rows.view(input.shape)

    def _shared(self, rows: Tensor, add_up: Callable[[Tensor], Tensor]) -> Tensor:
        assert self.running_mean is not None and self.running_var is not None and self.num_batches_tracked is not None
        variance, mean = (own.double() for own in torch.var_mean(rows, 0, correction=0))
        count, sums, squares = add_up(len(rows) * torch.stack([torch.ones_like(mean), mean, variance + mean.square()]))
        mean = sums / (count := count.detach().clamp(min=1))
        variance = (squares / count - mean.square()).clamp(min=0)
        with torch.no_grad():
            self.running_mean.lerp_(mean.float(), self.momentum or 0)
            self.running_var.lerp_((variance * count / (count - 1).clamp(min=1)).float(), self.momentum or 0)
            self.num_batches_tracked += 1
        rows = (rows - mean.float()) * (variance + self.eps).rsqrt().float()
        return torch.addcmul(self.bias, rows, self.weight) if self.affine else rows
