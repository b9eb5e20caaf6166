"""Preparing a hybrid's run: its network and data, the shape of its chunks, its archives, and its rounds."""

from __future__ import annotations

import dataclasses
import hashlib
import math
from pathlib import Path

import numpy as np
import torch

from sayhear.base.errors import SayhearError
from sayhear.data.checks import CheckReport, report_on
from sayhear.formats.kaldi.options import read_number
from sayhear.models.hybrid import HybridConfig
from sayhear.models.nnet3.learner import Learner
from sayhear.nn.device import choose_device
from sayhear.runtime.folder import building
from sayhear.tasks.hybrid.chunks import ChunkShape, ChunkSource, Floats, UtteranceChunks
from sayhear.tasks.hybrid.data import HybridData, split_utterances
from sayhear.tasks.hybrid.input_transform import presoftmax_scale
from sayhear.tasks.hybrid.kaldi.targets import Alignments, Egs, EgsInfo
from sayhear.tasks.hybrid.network import initial_network, require_fit, source_of
from sayhear.tasks.hybrid.recipe import ChunksConfig, HybridRecipe, batch_size
from sayhear.tasks.hybrid.run import HybridRun
from sayhear.tasks.hybrid.task import ChunkLoader, EvalChunks, HybridSetup, HybridTask, LearningConfig, Nnet3Rule
from sayhear.tasks.prepare import Prepared, Report
from sayhear.tasks.recipe import LoadedRecipe
from sayhear.training.setup import TrainSetup

_STRIDES, _ROUNDS_BETWEEN_LAYERS, _ROUNDS_AFTER_GROWING = (3, 2, 1), 2, 2
_LEAST_SHRINK, _SCORED_FRAMES, _FEWEST_SCORED_FRAMES = 0.5, 10_000, 2000


def _shape(config: ChunksConfig, learner: Learner, egs: EgsInfo | None, warnings: list[str]) -> ChunkShape:
    network, context = learner.networks[-1], learner.context
    labels = config.labels or (20 if network.recurrent else 8)
    extra = (40 * network.recurrent if config.left_context is None else config.left_context, config.right_context)
    ends = (config.left_context_initial, config.right_context_final)
    if not network.recurrent and any((*extra, *ends)):
        warnings.append("chunks.left_context and the like have no effect, as the network has no recurrence to warm up")
        extra, ends = (0, 0), (None, None)
    if egs:
        if config.labels not in (None, egs.labels) or config.stride not in (None, 1):
            warnings.append(f"chunks.labels: the egs have {egs.labels} frames in a row, and are used as they are")
        if config.left_context is None:
            extra = min(extra[0], max(egs.context[0] - context[0], 0)), extra[1]
        egs.require(network.inputs, network.ivector_width, np.add(context, extra).tolist())
        return ChunkShape(egs.labels, 1, context, extra)

    def cost(stride: int) -> int:
        last = context[0] + (labels - 1) * stride
        return network.cost(last + context[1] + 1, range(context[0], last + 1, stride))

    # Labels that lie as far apart as the network's own offsets share most of their hidden frames.
    stride = config.stride or (1 if network.recurrent or labels == 1 else min(_STRIDES, key=cost))
    left, right = (usual if own is None else own for own, usual in zip(ends, extra, strict=True))
    return ChunkShape(labels, stride, context, extra, (left, right))


def _feed(recipe: HybridRecipe, source: ChunkSource, recurrent: bool) -> ChunkLoader:
    """As in Kaldi, a job goes through a whole archive only for a recurrent network, and else through a share of one."""
    config, shape = recipe.chunks, source.shape
    visits = 1 if recurrent else max(min(shape.labels, int(source.chunks_per_archive)), 1)
    if config.batch_chunks or (recurrent and not config.batch_labels):
        batches = source.chunks_per_archive / batch_size(config.batch_chunks or 100, len(shape.window_offsets))
    else:
        batches = source.frames_per_archive / batch_size(config.batch_labels or 512, sum(shape.context) + 1)
    frames = max(recipe.learning.prior_frames, recipe.learning.batch_norm_frames)
    return ChunkLoader(source, visits, max(round(batches / visits), 1), frames, recipe.seed)


def _archives(recipe: HybridRecipe, frames: int, shape: ChunkShape, recurrent: bool) -> int:
    """Kaldi's number, or more where the last rounds' jobs would otherwise not each have data of their own."""
    assert recipe.trainer.averaging
    usual = frames // (shape.labels * (recipe.chunks.per_archive or (20_000 if recurrent else 400_000))) + 1
    return max(usual, math.ceil(recipe.trainer.averaging.jobs_final / (1 if recurrent else shape.labels)))


def _growth(recipe: HybridRecipe, setup: HybridSetup, layers: int, warnings: list[str]) -> tuple[int, ...]:
    """The rounds at which the layers after the first are added."""
    if layers == 1:
        return ()
    if not (setup.plan and (rounds := setup.plan.rounds)):
        raise SayhearError(
            f"{source_of(recipe)}: grows by layers, which needs a known number of rounds; give trainer.epochs"
        )
    asked = recipe.network.add_layers_every or _ROUNDS_BETWEEN_LAYERS
    if (period := min(asked, max(rounds - _ROUNDS_AFTER_GROWING - 1, 0) // layers)) < asked:
        how = f"a layer is added every {period}" if period else "all start at once"
        few = "1 iteration is" if rounds == 1 else f"{rounds} iterations are"
        warnings.append(f"{few} too few to add {layers} layers, one every {asked}, so {how}; raise trainer.epochs")
    return tuple(period * layer for layer in range(1, layers))


def _scale_and_priors(task: HybridTask, counts: Floats) -> None:
    """Until the final model has its own priors, they are the targets' shares."""
    if task.model.objective != "linear":
        return
    task.scale = presoftmax_scale(counts, task.config.presoftmax_power)
    task.model.priors.copy_(torch.from_numpy((counts + 0.5) / (counts + 0.5).sum()))
    for part, component in task.model.built.items():
        if part.estimate == "scale" and component.outputs == len(counts):
            component.array("Scales").copy_(torch.from_numpy(task.scale))


def _chosen(config: LearningConfig, name: str) -> bool:
    """A resolved recipe spells out every key, so there only a value other than the default was chosen."""
    fields, given = LearningConfig.model_fields, config.model_fields_set
    return name in given and (len(given) < len(fields) or getattr(config, name) != fields[name].default)


def _check_rates(setup: HybridSetup, task: HybridTask, warnings: list[str]) -> None:
    config, learner = task.config, task.model
    if (
        config.proportional_shrink
        and config.proportional_shrink * setup.peak_rate(setup.step_limit() or 1000) >= _LEAST_SHRINK
    ):
        raise SayhearError("learning.proportional_shrink: would halve the weights in one iteration; lower it")
    if (config.shrink or 1) < 1 and not learner.saturates:
        warnings.append("learning.shrink: has no effect, as the network has no sigmoid or tanh to saturate")
    recurrent = learner.networks[-1].recurrent
    shrinks = recurrent if config.shrink is None else config.shrink < 1
    if _chosen(config, "shrink_above_saturation") and not (learner.saturates and shrinks):
        why = "learning.shrink is 1" if learner.saturates else "the network has no sigmoid or tanh to saturate"
        warnings.append(f"learning.shrink_above_saturation: has no effect, as {why}")
    if _chosen(config, "gradient_margin") and not recurrent:
        warnings.append("learning.gradient_margin: has no effect, as the network has no recurrence")
    usual = type(config).model_fields["presoftmax_power"].default
    if config.presoftmax_power != usual and not any(part.estimate == "scale" for part in learner.built):
        warnings.append(
            "learning.presoftmax_power: only changes the file of scales, as no layer has a presoftmax-scale-file"
        )


def _start_hash(learner: Learner, fine_tuned: bool) -> str:
    digest = hashlib.sha256()
    for network in learner.networks:
        digest.update(network.config.model_dump_json().encode())
    for weight in learner.parameters() if fine_tuned else ():
        digest.update(weight.detach().cpu().numpy().tobytes())
    return digest.hexdigest()


def prepare_hybrid(loaded: LoadedRecipe[HybridRecipe]) -> tuple[Prepared, HybridData]:
    recipe, warnings = loaded.recipe, list(loaded.warnings)
    device, data = choose_device(recipe.trainer.device), HybridData(recipe.data, warnings)
    learner, initial = initial_network(recipe, data, warnings)
    recurrent = learner.networks[-1].recurrent
    settings, matrix = data.preparation(learner.networks[-1].inputs, warnings)
    settings = initial.under(settings, warnings) if initial else settings
    require_fit(recipe, learner, data, len(matrix) or data.width, warnings)
    aligned = data.targets if isinstance(data.targets, Alignments) else None
    transitions = aligned.transitions() if aligned and not recipe.network.raw else None
    around = HybridConfig(
        network=learner.network.config,
        transitions=transitions,
        priors=transitions is not None,
        features=data.feature_config,
        **settings,
    )
    task = HybridTask(learner, around, matrix, recipe.learning)
    with building(source_of(recipe)):
        model = task.frozen()

    info = EgsInfo(Path(recipe.data.egs)) if recipe.data.egs else None
    shape = _shape(recipe.chunks, learner, info, warnings)
    source: ChunkSource
    fingerprints, split_digest = None, None
    if info:
        frame_seconds = read_number(data.folder / "frame_shift", 0.01)
        source = Egs(info, shape, learner.networks[-1].outputs, frame_seconds)
        counts = aligned.pdf_counts().astype(np.float32) if aligned else np.ones(len(learner.priors), np.float32)
        utterances = trained_on = len(data.features.table.entries)
        data.digest.update(
            source.sample(1000).inputs.tobytes() + repr((info.archives, source.chunks_per_archive)).encode()
        )
        idle: dict[str, object] = {"chunks.per_archive": recipe.chunks.per_archive}
        idle |= {"hold_out.utterances": recipe.hold_out.utterances, "data.transforms": recipe.data.transforms}
        warnings += [
            f"{key}: has no effect, as the egs are already made" for key, value in idle.items() if value is not None
        ]
    else:
        found, counts = data.utterances(model)
        fingerprints, split_digest = split_utterances(recipe, data, list(found.keys), warnings)
        held_out, frame_seconds = np.flatnonzero(fingerprints.held_out), found.frame_seconds
        archives = _archives(recipe, int(found.lengths.sum()), shape, recurrent)
        source = UtteranceChunks(found, held_out, shape, archives, recipe.seed)
        utterances, trained_on = len(found.keys), len(found.keys) - len(held_out)
    _scale_and_priors(task, counts)

    # Where rounds are short, scoring after each must not cost as much as they do.
    feed, most = _feed(recipe, source, recurrent), recipe.hold_out.frames or _SCORED_FRAMES
    visit = source.frames_per_archive * source.archives / feed.visits(None).per_epoch
    some = recipe.hold_out.frames or min(most, max(round(visit / 5), _FEWEST_SCORED_FRAMES))
    chunks = source.held_out(some), source.held_out(most), source.sample(some)
    valid, all_valid, seen = (EvalChunks(own, shape.context) if own else None for own in chunks)
    if valid is None and recipe.hold_out.utterances != 0:
        warnings.append("nothing is held out, so the run is scored only on what it trains on")
    momentum = 0.5 * recurrent if recipe.optimizer.momentum is None else recipe.optimizer.momentum
    setup = TrainSetup(
        task,
        feed,
        valid,
        recipe.trainer,
        recipe.optimizer.model_copy(update={"momentum": momentum}),
        recipe.schedule,
        recipe.seed,
        seen=seen,
        all_valid=all_valid,
        update_rule=Nnet3Rule,
    )
    task.growth_rounds = _growth(recipe, setup, len(learner.stages), warnings)
    setup = dataclasses.replace(setup, growth_rounds=task.growth_rounds)
    learner.stage = task.stage_of(0)
    _check_rates(setup, task, warnings)
    hashes = data.digest.hexdigest(), split_digest, _start_hash(learner, recipe.init is not None)
    learner.to(device)
    frames, outputs = source.frames_per_archive * source.archives, len(learner.priors)
    padding = 1 - source.frames_per_archive / (source.chunks_per_archive * shape.labels)
    prepared = Prepared(
        setup, None, utterances, trained_on, frames * frame_seconds, padding, outputs, f"{outputs} outputs", hashes,
        data.problems, list(dict.fromkeys(warnings)), callbacks=HybridRun(recipe, setup, fingerprints),
    )  # fmt: skip
    return prepared, data


@dataclasses.dataclass(frozen=True)
class HybridPreparation:
    loaded: LoadedRecipe[HybridRecipe]

    def prepare(self, report: Report) -> Prepared:
        return prepare_hybrid(self.loaded)[0]

    def check(self) -> CheckReport:
        prepared, data = prepare_hybrid(self.loaded)
        return report_on(data.corpus(), (), [note for note in prepared.warnings if ": left out " not in note])
