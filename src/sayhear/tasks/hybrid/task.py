"""Training an nnet3 network to give each frame's target: the state of a hidden Markov model, or any other."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import numpy.typing as npt
import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt
from torch import Tensor

from sayhear.base.schema import Config
from sayhear.models.hybrid import HybridConfig, HybridModel
from sayhear.models.nnet3 import Network, NodeConfig
from sayhear.models.nnet3.learner import Learner, Part
from sayhear.models.nnet3.network import OUTPUT
from sayhear.models.nnet3.trainable import BatchNorm, Learning, Updatable
from sayhear.nn.device import sent
from sayhear.nn.layers import Scheduled
from sayhear.runtime.folder import write_network
from sayhear.tasks.hybrid.chunks import Chunks
from sayhear.tasks.hybrid.input_transform import TransformEstimate
from sayhear.training.task import Counts, Loss, Position, Task

_SHRINK_OF_A_RECURRENCE = 0.99


class LearningConfig(Config):
    natural_gradient: bool = True
    gradient_margin: NonNegativeInt = 8  # frames beyond the network's context to which a recurrence passes gradients
    shrink: float | None = Field(None, gt=0.5, le=1)  # None: 0.99 for a recurrent network, and else 1
    shrink_above_saturation: float = Field(0.4, ge=0, le=1)
    proportional_shrink: NonNegativeFloat = (
        0.0  # weights are multiplied by 1 - this * the rate, whatever the saturation
    )
    presoftmax_power: float = Field(-0.25, ge=-10, le=10)
    transform_archives: PositiveInt = 10  # the input transform is measured on at most so many,
    transform_thinning: NonNegativeFloat = 4.0  # and on one in so many of their frames
    batch_norm_frames: PositiveInt = 60_000  # for the final model's statistics,
    prior_frames: PositiveInt = 200_000  # and for its priors


class HybridTask(Task[Chunks]):
    model: Learner
    monitor = "loss"

    def __init__(self, model: Learner, around: HybridConfig, transform: Tensor, config: LearningConfig) -> None:
        """`around` and `transform` are all that the finished model has besides its network."""
        self.model, self.config, self.around = model, config, around
        self.scale: npt.NDArray[np.float64] | None = None  # the presoftmax scale, whether or not a layer applies it
        self._transform, self._decay = transform, 0.0

    def parameters(self) -> int:
        return sum(weight.numel() for weight in self.model.networks[-1].parameters())

    def dropouts(self) -> dict[str, Scheduled]:
        return {own.config.name: own for own in self.model.built.values() if isinstance(own, Scheduled)}

    def layers(self) -> list[tuple[list[Tensor], float | None]]:
        return [(list(own.parameters()), own.number("MaxChange", 0) or None) for own in self.model.in_use(Updatable)]

    def stage_of(self, round_index: int) -> int:
        return bisect.bisect_right(self.growth_rounds, round_index)

    @torch.no_grad()
    def begin_job(self, round_index: int, lr: float) -> dict[str, float]:
        model, config = self.model, self.config
        saturation, shrink = model.saturation(), 1 - config.proportional_shrink * lr
        model.stage = self.stage_of(round_index)
        if saturation > config.shrink_above_saturation:
            shrink = min(shrink, config.shrink or (_SHRINK_OF_A_RECURRENCE if model.network.recurrent else 1.0))
        for own in model.in_use(Updatable):
            own.numbers["LearningRate"] = lr * own.number("LearningRateFactor", 1)
            torch._foreach_mul_(list(own.parameters()), shrink)
        model.begin_job(config.natural_gradient)
        return {"saturation": saturation, "shrink": shrink} if saturation or shrink < 1 else {}

    def _run(self, batch: Chunks, network: Network | None = None) -> Tensor:
        device, own, margin = self.model.device, batch.labelled, self.config.gradient_margin
        before, after = self.model.network.context
        inputs = sent(batch.inputs, device)
        ivectors = None if batch.ivectors is None else sent(batch.ivectors, device)
        learned = range(own.start - before - margin, own[-1] + after + margin + 1)
        return (network or self.model.network).forward(inputs, ivectors, own, learned)

    def _targets(self, batch: Chunks) -> tuple[Tensor | None, Tensor, Tensor]:
        """The classes, their values, and 1 for each label that is real."""
        device = self.model.device
        classes = None if batch.classes is None else sent(batch.classes, device)
        return classes, sent(batch.values, device), sent(batch.real, device).float()

    def _measure(self, batch: Chunks, tally: bool) -> Loss:
        outputs, (classes, values, real) = self._run(batch), self._targets(batch)
        if self.model.objective == "quadratic":
            wanted = values if classes is None else torch.zeros_like(outputs).scatter_add_(2, classes, values)
            return Loss(((outputs - wanted).square().sum(2) * real).sum() / 2, int(batch.real.sum()), {})
        weights = values * real[:, :, None]
        total = -((outputs if classes is None else outputs.gather(2, classes)) * weights).sum()
        count, tallies = float(batch.values[batch.real].sum()), {}
        if tally:
            likeliest = values.argmax(2, keepdim=True)
            right = outputs.max(2, keepdim=True).indices == (
                likeliest if classes is None else classes.gather(2, likeliest)
            )
            tallies = {"right": float((right * weights).sum()), "labels": count}
        return Loss(total, count, tallies)

    def loss(self, batch: Chunks, position: Position) -> Loss:
        # Kaldi's L2 term grows with the sequences in a batch, and without a recurrence each label is one.
        self._decay = (len(batch) if self.model.network.recurrent else int(batch.real.sum())) / position.jobs
        return self._measure(batch, position.logged)

    def backward(self, loss: Tensor) -> None:
        self.model.backward(loss, self._decay)

    def forget(self) -> None:
        super().forget()
        for own in self.model.in_use(Learning):
            own.drop_batch()

    def end_step(self, position: Position) -> None:
        for own in self.model.in_use(Learning):
            own.end_step(position.step // position.jobs)

    def evaluate(self, batch: Chunks) -> Counts:
        loss = self._measure(batch, tally=True)
        return {"loss": loss.total.item(), "count": loss.count, **loss.tallies}

    def figures(self, tallies: Counts) -> dict[str, float]:
        pairs = {"loss": ("loss", "count"), "accuracy": ("right", "labels")}
        return {name: tallies[part] / tallies[whole] for name, (part, whole) in pairs.items() if tallies.get(whole)}

    @torch.no_grad()
    def estimate_transform(self, part: Part, batches: Iterable[Chunks], seed: int) -> Tensor:
        """Measure a fixed affine layer on what it reads. Returns its matrix, with the offset as the last column."""
        model, stage = self.model.eval(), next(stage for stage in self.model.stages if part in stage.parts)
        reads = next(node.input for node in stage.nodes if node.component == part.config.name)
        nodes = tuple(node for node in stage.nodes if node.name != OUTPUT)
        network = model.wired((*nodes, NodeConfig(kind="output", name=OUTPUT, input=reads)), stage.parts)
        estimate = TransformEstimate(network.outputs, model.networks[-1].outputs)
        thinned, rng = TransformEstimate(network.outputs, len(estimate.counts)), torch.Generator().manual_seed(seed)
        for batch in batches:
            classes, values, real = self._targets(batch)
            frames, kept = self._run(batch, network), real.bool()
            if thinned.counts.sum() < 100 * network.outputs:  # too few to go by, so far
                estimate.add(frames[kept], None if classes is None else classes[kept], values[kept])
            kept &= (torch.rand(real.shape, generator=rng) * self.config.transform_thinning < 1).to(model.device)
            thinned.add(frames[kept], None if classes is None else classes[kept], values[kept])
        matrix = (estimate if thinned.counts.sum() < 100 * network.outputs else thinned).matrix(
            model.built[part].outputs
        )
        model.built[part].array("LinearParams").copy_(matrix[:, :-1])
        model.built[part].array("BiasParams").copy_(matrix[:, -1])
        return matrix

    @staticmethod
    def _first(batches: Sequence[Chunks], frames: int) -> list[Chunks]:
        """An even choice of them that holds about so many labels."""
        share = frames / sum(int(batch.real.sum()) for batch in batches)
        marks = itertools.pairwise(int((index - 1) * share // 1) for index in range(len(batches) + 1))
        return [batch for batch, (before, now) in zip(batches, marks, strict=True) if now > before]

    @torch.no_grad()
    def recalibrate(self, batches: Iterable[Chunks]) -> None:
        """Batch norm's statistics, and then the priors, as the mean of what the model itself believes."""
        model, sample = self.model.eval(), list(batches)
        if norms := model.in_use(BatchNorm):
            for norm in norms:
                norm.train().forget()
            for batch in self._first(sample, self.config.batch_norm_frames):
                self._run(batch)
            model.eval()
        if model.objective == "linear":
            chosen = self._first(sample, self.config.prior_frames)
            sums = [self._targets(batch)[2].flatten() @ self._run(batch).exp().flatten(0, 1) for batch in chosen]
            total = torch.stack(sums).double().sum(0)
            model.priors.copy_(total / total.sum())

    def frozen(self) -> HybridModel:
        network, tensors = self.model.frozen()
        model = HybridModel(self.around.model_copy(update={"network": network}))
        priors = self.model.priors.cpu()[: len(model.priors)]
        named = {f"network.{name}": tensor for name, tensor in tensors.items()}
        model.load_state_dict(named | {"priors": priors, "transform": self._transform})
        return model.eval()

    def save(self, folder: Path) -> None:
        write_network(folder, self.frozen())
