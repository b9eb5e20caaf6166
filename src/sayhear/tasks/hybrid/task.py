"""Training an nnet3 network to give each frame's target, such as an HMM state: the task, its updates and batches."""

from __future__ import annotations

import bisect
import itertools
import math
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import numpy.typing as npt
import torch
from torch import Tensor

from sayhear.models.hybrid import HybridConfig, HybridModel
from sayhear.models.nnet3 import Network, NodeConfig
from sayhear.models.nnet3.learner import Learner, Part
from sayhear.models.nnet3.network import OUTPUT
from sayhear.models.nnet3.trainable import BatchNorm, Learning, Updatable
from sayhear.nn.device import to_device
from sayhear.nn.layers import Scheduled
from sayhear.runtime.folder import write_network
from sayhear.tasks.hybrid.chunks import Chunks, ChunkSource
from sayhear.tasks.hybrid.network import TransformEstimate
from sayhear.tasks.hybrid.recipe import LearningConfig
from sayhear.training.averaging import JobData, Visits
from sayhear.training.optim.update_rules import LimitedRule, Update
from sayhear.training.setup import TrainSetup
from sayhear.training.task import Counts, Loss, Position, Task

_SHRINK_OF_A_RECURRENCE = 0.99
_SCORED_LABELS_AT_ONCE = 1024


class HybridTask(Task[Chunks]):
    model: Learner
    monitor = "loss"

    def __init__(self, model: Learner, around: HybridConfig, transform: Tensor, config: LearningConfig) -> None:
        """`around` and `transform` are all that the finished model has besides its network."""
        self.model = model
        self.config = config
        self.around = around
        self.growth_rounds: tuple[int, ...] = ()  # the rounds at which the network gains layers
        self.scale: npt.NDArray[np.float64] | None = None  # the presoftmax scale, whether or not a layer applies it
        self.l2_factor = 0.0  # for the batch of the latest loss
        self._transform = transform

    def parameters(self) -> int:
        return sum(weight.numel() for weight in self.model.networks[-1].parameters())

    def dropouts(self) -> dict[str, Scheduled]:
        return {layer.config.name: layer for layer in self.model.built.values() if isinstance(layer, Scheduled)}

    def stage_of(self, round_index: int) -> int:
        return bisect.bisect_right(self.growth_rounds, round_index)

    def _run(self, batch: Chunks, network: Network | None = None) -> Tensor:
        device = self.model.device
        margin = self.config.gradient_margin
        before, after = self.model.network.context
        inputs = to_device(batch.inputs, device)
        ivectors = None if batch.ivectors is None else to_device(batch.ivectors, device)
        learned = range(batch.labelled.start - before - margin, batch.labelled[-1] + after + margin + 1)
        return (network or self.model.network).forward(inputs, ivectors, batch.labelled, learned)

    def _targets(self, batch: Chunks) -> tuple[Tensor | None, Tensor, Tensor]:
        """The classes, their values, and 1 for each label that is real."""
        device = self.model.device
        classes = None if batch.classes is None else to_device(batch.classes, device)
        return classes, to_device(batch.values, device), to_device(batch.real, device).float()

    def _measure(self, batch: Chunks, with_accuracy: bool) -> Loss:
        outputs = self._run(batch)
        classes, values, real = self._targets(batch)
        if self.model.objective == "quadratic":
            wanted = values if classes is None else torch.zeros_like(outputs).scatter_add_(2, classes, values)
            return Loss(((outputs - wanted).square().sum(2) * real).sum() / 2, int(batch.real.sum()), {})
        weights = values * real[:, :, None]
        total = -((outputs if classes is None else outputs.gather(2, classes)) * weights).sum()
        count = float(batch.values[batch.real].sum())
        counts = {}
        if with_accuracy:
            likeliest = values.argmax(2, keepdim=True)
            right = outputs.max(2, keepdim=True).indices == (
                likeliest if classes is None else classes.gather(2, likeliest)
            )
            counts = {"right": float((right * weights).sum()), "labels": count}
        return Loss(total, count, counts)

    def loss(self, batch: Chunks, position: Position) -> Loss:
        # Kaldi's L2 term grows with the sequences in a batch, and without a recurrence each label is one.
        self.l2_factor = (len(batch) if self.model.network.recurrent else int(batch.real.sum())) / position.jobs
        return self._measure(batch, position.logged)

    def evaluate(self, batch: Chunks) -> Counts:
        loss = self._measure(batch, with_accuracy=True)
        return {"loss": loss.total.item(), "count": loss.count, **loss.counts}

    def metrics(self, counts: Counts) -> dict[str, float]:
        pairs = {"loss": ("loss", "count"), "accuracy": ("right", "labels")}
        return {name: counts[part] / counts[whole] for name, (part, whole) in pairs.items() if counts.get(whole)}

    @torch.no_grad()
    def estimate_transform(self, part: Part, batches: Iterable[Chunks], seed: int) -> Tensor:
        """Measure a fixed affine layer on what it reads. Returns its matrix, with the offset as the last column."""
        model = self.model.eval()
        stage = next(stage for stage in self.model.stages if part in stage.parts)
        reads = next(node.input for node in stage.nodes if node.component == part.config.name)
        nodes = tuple(node for node in stage.nodes if node.name != OUTPUT)
        network = model.build_network((*nodes, NodeConfig(kind="output", name=OUTPUT, input=reads)), stage.parts)
        estimate = TransformEstimate(network.outputs, model.networks[-1].outputs)
        thinned = TransformEstimate(network.outputs, len(estimate.counts))
        rng = torch.Generator().manual_seed(seed)
        for batch in batches:
            classes, values, real = self._targets(batch)
            frames = self._run(batch, network)
            kept = real.bool()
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
    def _spread(batches: Sequence[Chunks], frames: int) -> list[Chunks]:
        """Evenly spaced batches that together hold about `frames` labels."""
        share = frames / sum(int(batch.real.sum()) for batch in batches)
        marks = itertools.pairwise(int((index - 1) * share // 1) for index in range(len(batches) + 1))
        return [batch for batch, (before, now) in zip(batches, marks, strict=True) if now > before]

    @torch.no_grad()
    def recalibrate(self, batches: Iterable[Chunks]) -> None:
        """Measure batch norm's statistics anew, and then the priors, as the mean of the model's posteriors."""
        model = self.model.eval()
        sample = list(batches)
        if norms := model.in_use(BatchNorm):
            for norm in norms:
                norm.train().forget()
            for batch in self._spread(sample, self.config.batch_norm_frames):
                self._run(batch)
            model.eval()
        if model.objective == "linear":
            chosen = self._spread(sample, self.config.prior_frames)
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


class Nnet3Rule(LimitedRule):
    """Updates as in Kaldi. The components make their own gradients, limit their own change, and shrink in each job."""

    task: HybridTask

    def layers(self) -> list[tuple[list[Tensor], float]]:
        components = self.task.model.in_use(Updatable)
        return [(list(layer.parameters()), layer.number("MaxChange", 0) or math.inf) for layer in components]

    @torch.no_grad()
    def begin_job(self, round_index: int, lr: float) -> dict[str, float]:
        model, config = self.task.model, self.task.config
        saturation = model.saturation()
        shrink = 1 - config.proportional_shrink * lr
        model.stage = self.task.stage_of(round_index)
        if saturation > config.shrink_above_saturation:
            shrink = min(shrink, config.shrink or (_SHRINK_OF_A_RECURRENCE if model.network.recurrent else 1.0))
        for layer in model.in_use(Updatable):
            layer.numbers["LearningRate"] = lr * layer.number("LearningRateFactor", 1)
            torch._foreach_mul_(list(layer.parameters()), shrink)
        model.begin_job(config.natural_gradient)
        return {"saturation": saturation, "shrink": shrink} if saturation or shrink < 1 else {}

    def backward(self, loss: Tensor) -> None:
        self.task.model.backward(loss, self.task.l2_factor)

    def discard(self) -> None:
        super().discard()
        for layer in self.task.model.in_use(Learning):
            layer.drop_batch()

    def apply(self, compute_gradient: Callable[[], Update], position: Position) -> Update:
        result = super().apply(compute_gradient, position)
        if result.applied:
            for layer in self.task.model.in_use(Learning):
                layer.end_step(position.step // position.jobs)
        return result


def in_batches(chunks: Chunks, context: tuple[int, int]) -> Iterator[Chunks]:
    """All chunks, shuffled, in batches of a size that is quick to score."""
    order = np.random.default_rng(0).permutation(len(chunks))
    order = order[np.lexsort(chunks.extra[order].T)]
    for rows in np.array_split(order, min(math.ceil(chunks.real.size / _SCORED_LABELS_AT_ONCE), len(order))):
        yield from chunks.batches(rows, context)


class ChunkLoader:
    """The chunks that each job trains on. A visit is one part of one archive."""

    def __init__(
        self, source: ChunkSource, visits_per_archive: int, steps_per_visit: int, sample_frames: int, seed: int
    ) -> None:
        self.source = source
        self._parts = visits_per_archive
        self._steps = steps_per_visit
        self._sample_frames = sample_frames
        self._seed = seed
        self._visits_per_epoch = source.archives * visits_per_archive
        self.steps_per_epoch = self._visits_per_epoch * steps_per_visit

    def preload(self) -> None:
        """Every utterance was read when it was checked."""

    def visits(self, steps: int | None) -> Visits:
        """New layers get batches of half the size."""
        return Visits(self._steps, 2 * self._steps, self._visits_per_epoch)

    def chunks_of(self, visit: int) -> Chunks:
        lap, archive = divmod(visit, self.source.archives)
        return self.source.part(archive, lap % self._parts, self._parts, (self._seed, lap // self._parts))

    def first_chunks(self, archives: int) -> Iterator[Chunks]:
        """All chunks of the first so many archives."""
        for archive in range(min(archives, self.source.archives)):
            for part in range(self._parts):
                yield from in_batches(self.chunks_of(part * self.source.archives + archive), self.source.shape.context)

    def visit(self, data: JobData) -> Generator[list[Chunks]]:
        """The visit is divided evenly, so no last batch is left over."""
        chunks = self.chunks_of(data.visit)
        rng = np.random.default_rng([self._seed, data.visit, 1])
        steps = 2 * self._steps if data.new_layers else self._steps
        order = np.resize(rng.permutation(len(chunks)), max(len(chunks), steps))
        batches = np.array_split(order[np.lexsort(chunks.extra[order].T)], steps)
        for index in rng.permutation(steps)[: data.steps]:
            yield list(chunks.batches(batches[index], self.source.shape.context))

    def calibration(self) -> Iterator[Chunks]:
        return in_batches(self.source.sample(self._sample_frames), self.source.shape.context)


class EvalChunks:
    sources = 1

    def __init__(self, chunks: Chunks, context: tuple[int, int]) -> None:
        self._batches = list(in_batches(chunks, context))
        self.clips = len(chunks.names)
        self.seconds = chunks.seconds

    def batches(self, rank: int = 0, size: int = 1) -> Iterator[tuple[int, Chunks]]:
        return ((0, batch) for batch in self._batches[rank::size])


HybridSetup = TrainSetup[ChunkLoader, EvalChunks]
