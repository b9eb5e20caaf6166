"""The network that a hybrid's run starts with, checked against its data.

Two of its fixed layers are estimated from the data before training: the input transform and the presoftmax scale.
"""

from __future__ import annotations

from pathlib import Path

import numpy as np
import numpy.typing as npt
import torch
from torch import Tensor

from sayhear.base.errors import SayhearError
from sayhear.formats.kaldi.model import NO_CMVN_OPTS, NO_CMVN_OPTS_WITH_IVECTORS
from sayhear.models.hybrid import HybridModel
from sayhear.models.nnet3.descriptors import parse
from sayhear.models.nnet3.learner import Learner, Stage
from sayhear.models.nnet3.network import INPUT, IVECTOR, OUTPUT
from sayhear.runtime.folder import building
from sayhear.tasks.hybrid.data import HybridData, InitialNormalisation
from sayhear.tasks.hybrid.recipe import HybridRecipe
from sayhear.tasks.hybrid.xconfig.layers import expand, read_configs, read_vars
from sayhear.tasks.hybrid.xconfig.stages import build_stages
from sayhear.tasks.loading import open_with_warnings, wrong_kind


def source_of(recipe: HybridRecipe) -> str:
    """The file or folder that an error about the network should name."""
    folder = Path(recipe.network.configs or "")
    xconfig = folder / "network.xconfig"
    named = str(xconfig if xconfig.is_file() and not (folder / "layer2.config").is_file() else folder)
    return recipe.init or (named if recipe.network.configs else "network.xconfig")


def _trained_stages(source: str, warnings: list[str]) -> tuple[list[Stage], InitialNormalisation]:
    model, notes = open_with_warnings(source)
    if not isinstance(model, HybridModel):
        raise wrong_kind(source, model, "a Kaldi model")
    guesses = {NO_CMVN_OPTS, NO_CMVN_OPTS_WITH_IVECTORS}.intersection(notes)
    warnings += [f"{source}: {note}" for note in notes if note not in guesses]
    settings = {"norm_means": model.config.norm_means, "norm_vars": model.config.norm_vars}
    return [Stage.of(model.network)], InitialNormalisation(source, {} if guesses else settings)


def _new_stages(recipe: HybridRecipe, widths: dict[str, int], warnings: list[str]) -> list[Stage]:
    network = recipe.network
    grow = recipe.network.add_layers_every is not None
    if network.configs:
        path = Path(network.configs)
        folder = path if path.is_dir() else path.parent
        return build_stages(read_configs(path, widths, grow, warnings), folder, warnings)
    return build_stages(expand(network.xconfig or "", source_of(recipe), widths, grow, warnings), Path(), warnings)


def initial_network(
    recipe: HybridRecipe, data: HybridData, warnings: list[str]
) -> tuple[Learner, InitialNormalisation | None]:
    _, matrix = data.preparation(None, [])
    widths = {INPUT: len(matrix) or data.width, IVECTOR: data.ivector_width, OUTPUT: data.targets.width}
    with building(source_of(recipe), recipe.seed):
        stages, initial = (
            _trained_stages(recipe.init, warnings) if recipe.init else (_new_stages(recipe, widths, warnings), None)
        )
        learner = Learner(stages)
    if recipe.network.add_layers_every and len(learner.stages) == 1:
        warnings.append("network.add_layers_every: has no effect, as there is no layer to add")
    return learner, initial


def _ends_in_log_softmax(stage: Stage) -> bool:
    nodes = {node.name: node for node in stage.nodes}
    kinds = {part.config.name: part.config.kind for part in stage.parts}
    return all(kinds.get(nodes[block[0].node].component) == "LogSoftmax" for block in parse(nodes[OUTPUT].input))


def require_fit(recipe: HybridRecipe, learner: Learner, data: HybridData, width: int, warnings: list[str]) -> None:
    """Refuse a network that does not fit the data. `width` is that of the prepared features."""
    source = source_of(recipe)
    config = recipe.data
    for network, stage in zip(learner.networks, learner.stages, strict=True):
        if network.inputs != width:
            key = next(iter(data.features.table.entries))
            found = f"{key} in {data.features.table.name} has {width}"
            raise SayhearError(f"{source}: its input has dim={network.inputs}, but {found}; correct the dim")
        if network.ivector_width != data.ivector_width and not (config.egs and not config.ivectors):
            given = f"those in {config.ivectors} have {data.ivector_width}" if config.ivectors else "none are given"
            fix = "correct its ivector input, or data.ivectors"
            raise SayhearError(f"{source}: takes i-vectors of {network.ivector_width} values, but {given}; {fix}")
        needed = data.targets.width or learner.networks[-1].outputs
        if network.outputs != needed:
            if config.alignments:
                found = f"{Path(config.alignments, 'final.mdl')} has {needed} pdfs"
            else:
                found = f"{config.targets} has {needed} values in a frame"
            raise SayhearError(f"{source}: its output has dim={network.outputs}, but {found}; correct the dim")
        if learner.objective == "linear" and not _ends_in_log_softmax(stage):
            raise SayhearError(
                f"{source}: its output is no log-softmax, as in a chain model, which is not trained here; "
                "remove include-log-softmax=false, or for a regression add objective-type=quadratic"
            )
    if not list(learner.parameters()):
        raise SayhearError(f"{source}: has no weights to train; add a layer")
    if recipe.network.configs and not recipe.init:
        _check_vars(Path(recipe.network.configs, "vars"), learner, warnings)


def _check_vars(path: Path, learner: Learner, warnings: list[str]) -> None:
    declared = read_vars(path)
    network = learner.networks[-1]
    if declared.get("targets", network.outputs) != network.outputs:
        raise SayhearError(
            f"{path}: num_targets is {declared['targets']}, but the output has {network.outputs}; correct it"
        )
    for side, frames in zip(("left", "right"), learner.context, strict=True):
        if declared.get(side, frames) != frames:
            warnings.append(f"{path}: model_{side}_context is {declared[side]}, but the network's, {frames}, is used")


_WITHIN_CLASS_VARIANCE = 1e-3
_LARGEST_SINGULAR_VALUE = 5.0
_COUNT_SMOOTHING = 0.01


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
        scales = ((_WITHIN_CLASS_VARIANCE + spreads) / (1 + spreads)).sqrt()
        rows = (eigenvectors.flip(1).T @ whitening)[:outputs] * scales
        left, singular, right = torch.linalg.svd(rows, full_matrices=False)
        rows = left * singular.clamp(max=_LARGEST_SINGULAR_VALUE) @ right
        return torch.cat([rows, -(rows @ mean)[:, None]], 1).float()
