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
from sayhear.models.hybrid import HybridConfig, HybridModel
from sayhear.models.nnet3.learner import Learner
from sayhear.nn.device import choose_device
from sayhear.runtime.folder import building
from sayhear.tasks.hybrid.chunks import ChunkShape, ChunkSource, Floats, UtteranceChunks
from sayhear.tasks.hybrid.data import HybridData, split_utterances
from sayhear.tasks.hybrid.fingerprints import Fingerprints
from sayhear.tasks.hybrid.kaldi.targets import Alignments, Egs, EgsInfo
from sayhear.tasks.hybrid.network import initial_network, presoftmax_scale, require_fit, source_of
from sayhear.tasks.hybrid.recipe import ChunksConfig, HybridRecipe, LearningConfig, batch_size
from sayhear.tasks.hybrid.run import HybridRun
from sayhear.tasks.hybrid.task import ChunkLoader, EvalChunks, HybridSetup, HybridTask, Nnet3Rule
from sayhear.tasks.prepare import Prepared, Report
from sayhear.tasks.recipe import LoadedRecipe
from sayhear.training.setup import TrainSetup

_STRIDES = (3, 2, 1)
_ROUNDS_BETWEEN_LAYERS = 2
_ROUNDS_AFTER_GROWING = 2
_MAX_SHRINK = 0.5
_SCORED_FRAMES = 10_000
_MIN_SCORED_FRAMES = 2000


def _chunk_shape(config: ChunksConfig, learner: Learner, egs: EgsInfo | None, warnings: list[str]) -> ChunkShape:
    network = learner.networks[-1]
    context = learner.context
    labels = config.labels or (20 if network.recurrent else 8)
    warm_up = 40 if network.recurrent else 0
    extra = (warm_up if config.left_context is None else config.left_context, config.right_context)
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

    # Labels that lie as far apart as the network's offsets share most of their hidden frames.
    stride = config.stride or (1 if network.recurrent or labels == 1 else min(_STRIDES, key=cost))
    left, right = (usual if at_end is None else at_end for at_end, usual in zip(ends, extra, strict=True))
    return ChunkShape(labels, stride, context, extra, (left, right))


def _loader(recipe: HybridRecipe, source: ChunkSource, recurrent: bool) -> ChunkLoader:
    """As in Kaldi, a job trains on a whole archive for a recurrent network, and otherwise on a share of one."""
    config, shape = recipe.chunks, source.shape
    visits = 1 if recurrent else max(min(shape.labels, int(source.chunks_per_archive)), 1)
    if config.batch_chunks or (recurrent and not config.batch_labels):
        batches = source.chunks_per_archive / batch_size(config.batch_chunks or 100, len(shape.window_offsets))
    else:
        batches = source.frames_per_archive / batch_size(config.batch_labels or 512, sum(shape.context) + 1)
    frames = max(recipe.learning.prior_frames, recipe.learning.batch_norm_frames)
    return ChunkLoader(source, visits, max(round(batches / visits), 1), frames, recipe.seed)


def _count_archives(recipe: HybridRecipe, frames: int, shape: ChunkShape, recurrent: bool) -> int:
    """As many archives as Kaldi makes, or more if the last rounds' jobs would otherwise share data."""
    assert recipe.trainer.averaging
    usual = frames // (shape.labels * (recipe.chunks.per_archive or (20_000 if recurrent else 400_000))) + 1
    return max(usual, math.ceil(recipe.trainer.averaging.jobs_final / (1 if recurrent else shape.labels)))


def _growth_rounds(recipe: HybridRecipe, setup: HybridSetup, layers: int, warnings: list[str]) -> tuple[int, ...]:
    """The rounds at which the layers after the first are added."""
    if layers == 1:
        return ()
    rounds = setup.plan.rounds if setup.plan else None
    if not rounds:
        raise SayhearError(
            f"{source_of(recipe)}: grows by layers, which needs a known number of rounds; give trainer.epochs"
        )
    asked = recipe.network.add_layers_every or _ROUNDS_BETWEEN_LAYERS
    period = min(asked, max(rounds - _ROUNDS_AFTER_GROWING - 1, 0) // layers)
    if period < asked:
        how = f"a layer is added every {period}" if period else "all start at once"
        few = "1 iteration is" if rounds == 1 else f"{rounds} iterations are"
        warnings.append(f"{few} too few to add {layers} layers, one every {asked}, so {how}; raise trainer.epochs")
    return tuple(period * layer for layer in range(1, layers))


def _set_scale_and_priors(task: HybridTask, counts: Floats) -> None:
    """Until the final model's priors are estimated, the priors are the targets' relative frequencies."""
    if task.model.objective != "linear":
        return
    task.scale = presoftmax_scale(counts, task.config.presoftmax_power)
    task.model.priors.copy_(torch.from_numpy((counts + 0.5) / (counts + 0.5).sum()))
    for part, component in task.model.built.items():
        if part.estimate == "scale" and component.outputs == len(counts):
            component.array("Scales").copy_(torch.from_numpy(task.scale))


def _was_set(config: LearningConfig, name: str) -> bool:
    """Whether the user set a key. A resolved recipe lists every key, so there only a changed value counts."""
    fields, given = LearningConfig.model_fields, config.model_fields_set
    return name in given and (len(given) < len(fields) or getattr(config, name) != fields[name].default)


def _check_rates(setup: HybridSetup, task: HybridTask, warnings: list[str]) -> None:
    config, learner = task.config, task.model
    shrink = config.proportional_shrink
    if shrink and shrink * setup.peak_rate(setup.step_limit() or 1000) >= _MAX_SHRINK:
        raise SayhearError("learning.proportional_shrink: would halve the weights in one iteration; lower it")
    if (config.shrink or 1) < 1 and not learner.saturates:
        warnings.append("learning.shrink: has no effect, as the network has no sigmoid or tanh to saturate")
    recurrent = learner.networks[-1].recurrent
    shrinks = recurrent if config.shrink is None else config.shrink < 1
    if _was_set(config, "shrink_above_saturation") and not (learner.saturates and shrinks):
        why = "learning.shrink is 1" if learner.saturates else "the network has no sigmoid or tanh to saturate"
        warnings.append(f"learning.shrink_above_saturation: has no effect, as {why}")
    if _was_set(config, "gradient_margin") and not recurrent:
        warnings.append("learning.gradient_margin: has no effect, as the network has no recurrence")
    usual = LearningConfig.model_fields["presoftmax_power"].default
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


def _task(recipe: HybridRecipe, data: HybridData, warnings: list[str]) -> HybridTask:
    learner, initial = initial_network(recipe, data, warnings)
    settings, matrix = data.preparation(learner.networks[-1].inputs, warnings)
    if initial:
        settings = initial.complete(settings, warnings)
    require_fit(recipe, learner, data, len(matrix) or data.width, warnings)
    transitions = None
    if isinstance(data.targets, Alignments) and not recipe.network.raw:
        transitions = data.targets.transitions()
    config = HybridConfig(
        network=learner.network.config,
        transitions=transitions,
        priors=transitions is not None,
        features=data.feature_config,
        **settings,
    )
    return HybridTask(learner, config, matrix, recipe.learning)


@dataclasses.dataclass(frozen=True)
class _TrainingData:
    source: ChunkSource
    target_counts: Floats
    frame_seconds: float
    utterances: int
    held_out: int = 0
    fingerprints: Fingerprints | None = None  # egs have none
    split_digest: str | None = None


def _from_egs(recipe: HybridRecipe, data: HybridData, learner: Learner, warnings: list[str]) -> _TrainingData:
    info = EgsInfo(Path(recipe.data.egs or ""))
    shape = _chunk_shape(recipe.chunks, learner, info, warnings)
    frame_seconds = read_number(data.folder / "frame_shift", 0.01)
    source = Egs(info, shape, learner.networks[-1].outputs, frame_seconds)
    counts = data.targets.pdf_counts() if isinstance(data.targets, Alignments) else np.ones(len(learner.priors))
    data.digest.update(source.sample(1000).inputs.tobytes() + repr((info.archives, source.chunks_per_archive)).encode())
    for key, value in (
        ("chunks.per_archive", recipe.chunks.per_archive),
        ("hold_out.utterances", recipe.hold_out.utterances),
        ("data.transforms", recipe.data.transforms),
    ):
        if value is not None:
            warnings.append(f"{key}: has no effect, as the egs are already made")
    return _TrainingData(source, counts.astype(np.float32), frame_seconds, len(data.features.table.entries))


def _from_utterances(
    recipe: HybridRecipe, data: HybridData, learner: Learner, model: HybridModel, warnings: list[str]
) -> _TrainingData:
    shape = _chunk_shape(recipe.chunks, learner, None, warnings)
    utterances, counts = data.utterances(model)
    fingerprints, digest = split_utterances(recipe, data, list(utterances.keys), warnings)
    held_out = np.flatnonzero(fingerprints.held_out)
    archives = _count_archives(recipe, int(utterances.lengths.sum()), shape, learner.networks[-1].recurrent)
    source = UtteranceChunks(utterances, held_out, shape, archives, recipe.seed)
    return _TrainingData(
        source, counts, utterances.frame_seconds, len(utterances.keys), len(held_out), fingerprints, digest
    )


def _setup(recipe: HybridRecipe, task: HybridTask, source: ChunkSource, warnings: list[str]) -> HybridSetup:
    learner = task.model
    recurrent = learner.networks[-1].recurrent
    loader = _loader(recipe, source, recurrent)

    # If rounds are short, fewer frames are scored after each, so that scoring does not cost as much as training.
    final_frames = recipe.hold_out.frames or _SCORED_FRAMES
    job_frames = source.frames_per_archive * source.archives / loader.visits(None).per_epoch
    round_frames = recipe.hold_out.frames or min(final_frames, max(round(job_frames / 5), _MIN_SCORED_FRAMES))
    samples = source.held_out(round_frames), source.held_out(final_frames), source.sample(round_frames)
    valid, all_valid, seen = (EvalChunks(chunks, source.shape.context) if chunks else None for chunks in samples)
    if valid is None and recipe.hold_out.utterances != 0:
        warnings.append("nothing is held out, so the run is scored only on what it trains on")

    momentum = recipe.optimizer.momentum
    if momentum is None:
        momentum = 0.5 if recurrent else 0.0
    setup = TrainSetup(
        task,
        loader,
        valid,
        recipe.trainer,
        recipe.optimizer.model_copy(update={"momentum": momentum}),
        recipe.schedule,
        recipe.seed,
        seen=seen,
        all_valid=all_valid,
        update_rule=Nnet3Rule,
    )
    task.growth_rounds = _growth_rounds(recipe, setup, len(learner.stages), warnings)
    learner.stage = task.stage_of(0)
    return dataclasses.replace(setup, growth_rounds=task.growth_rounds)


def prepare_hybrid(loaded: LoadedRecipe[HybridRecipe]) -> tuple[Prepared, HybridData]:
    recipe = loaded.recipe
    warnings = list(loaded.warnings)
    device = choose_device(recipe.trainer.device)
    data = HybridData(recipe.data, warnings)
    task = _task(recipe, data, warnings)
    learner = task.model
    with building(source_of(recipe)):
        model = task.frozen()

    if recipe.data.egs:
        training = _from_egs(recipe, data, learner, warnings)
    else:
        training = _from_utterances(recipe, data, learner, model, warnings)
    _set_scale_and_priors(task, training.target_counts)
    source = training.source
    setup = _setup(recipe, task, source, warnings)
    _check_rates(setup, task, warnings)
    hashes = data.digest.hexdigest(), training.split_digest, _start_hash(learner, recipe.init is not None)
    learner.to(device)

    prepared = Prepared(
        setup=setup,
        test=None,
        utterances=training.utterances,
        train_utterances=training.utterances - training.held_out,
        seconds=source.frames_per_archive * source.archives * training.frame_seconds,
        padding=1 - source.frames_per_archive / (source.chunks_per_archive * source.shape.labels),
        symbols=len(learner.priors),
        about_symbols=f"{len(learner.priors)} outputs",
        hashes=hashes,
        problems=data.problems,
        warnings=list(dict.fromkeys(warnings)),
        callbacks=HybridRun(recipe, setup, training.fingerprints),
    )
    return prepared, data


@dataclasses.dataclass(frozen=True)
class HybridPreparation:
    loaded: LoadedRecipe[HybridRecipe]

    def prepare(self, report: Report) -> Prepared:
        return prepare_hybrid(self.loaded)[0]

    def check(self) -> CheckReport:
        prepared, data = prepare_hybrid(self.loaded)
        return report_on(data.corpus(), (), [note for note in prepared.warnings if ": left out " not in note])
