"""The network that a hybrid's run starts with, checked against its data."""

from __future__ import annotations

from pathlib import Path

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
