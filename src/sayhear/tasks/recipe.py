"""The recipe: every setting of a training run, strict and frozen."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any, Literal, Self

from pydantic import Field, PositiveFloat, PositiveInt, StrictBool, field_validator, model_validator

from sayhear.base.schema import Config
from sayhear.data.config import DataConfig
from sayhear.models.ctc import CtcConfig
from sayhear.models.glow_tts import GlowConfig
from sayhear.nn.masking import MaskingConfig, SpecAugmentConfig
from sayhear.tasks.ctc.task import HeadOnlyConfig, LossConfig
from sayhear.tasks.hybrid.recipe import ChunksConfig, CleanupConfig, FeaturesConfig, HybridHoldOutConfig, NetworkSource
from sayhear.tasks.hybrid.task import LearningConfig
from sayhear.tasks.pretrain.task import ContrastiveConfig
from sayhear.tasks.tts.samples import SamplesConfig
from sayhear.tasks.tts.task import FlowTrainingConfig
from sayhear.text.english import Cleaner
from sayhear.text.frontend import Mode, Symbol, Units
from sayhear.text.normalize import TextConfig
from sayhear.text.tokenizers import TokenizerConfig
from sayhear.training.config import TrainerConfig
from sayhear.training.optim.optimizers import OptimizerConfig
from sayhear.training.optim.schedules import ScheduleConfig

# The sections that one task alone reads.
_TASK_SECTIONS = {"ctc": ("tokenizer", "text", "spec_augment", "loss", "head_only"), "contrastive": ("contrastive",)}

# "stable" does not change its mind about a clip as the corpus grows. "shuffled" takes the head of a shuffled listing.
HoldOutRule = Literal["stable", "shuffled"]


class HoldOutConfig(Config):
    """How much of the training data validates the run when `valid` has no sources."""

    share: float = Field(0.04, ge=0, lt=1)
    max_seconds: PositiveFloat = 1800.0
    rule: HoldOutRule = "stable"


class BaseRecipe(Config):
    """The settings that every task has."""

    format_version: Literal[1] = 1
    task: str
    name: str = "run"
    out: str | None = None
    seed: int = Field(0, ge=0, lt=2**63)
    init: str | None = None

    optimizer: OptimizerConfig = OptimizerConfig()
    schedule: ScheduleConfig = ScheduleConfig()
    trainer: TrainerConfig


class ClipRecipe(BaseRecipe):
    """For the tasks that read audio."""

    model_changes: dict[str, Any] = Field(default_factory=dict)  # to the model of `init`
    data: DataConfig = DataConfig()
    valid: DataConfig = DataConfig()
    test: DataConfig = DataConfig()

    @property
    def needs_text(self) -> bool:
        return self.task != "contrastive"

    @model_validator(mode="after")
    def _one_model(self) -> Self:
        if getattr(self, "model", None) and self.model_changes:
            raise ValueError("model_changes apply to the model of --init, but model is given whole; remove one")
        return self


class Recipe(ClipRecipe):
    """For a recogniser, or for pre-training one."""

    task: Literal["ctc", "contrastive"] = "ctc"
    model: CtcConfig | None = None  # None: that of `init`
    tokenizer: TokenizerConfig = TokenizerConfig()
    text: TextConfig = TextConfig()
    spec_augment: SpecAugmentConfig = SpecAugmentConfig()
    masking: MaskingConfig = MaskingConfig()
    loss: LossConfig = LossConfig()
    head_only: HeadOnlyConfig = HeadOnlyConfig()
    contrastive: ContrastiveConfig = ContrastiveConfig()
    hold_out: HoldOutConfig = HoldOutConfig()
    fit_speaking_rate: bool = False  # raise the frame rate of a new model if the corpus is spoken too fast for it

    @model_validator(mode="after")
    def _all_apply(self) -> Self:
        foreign = [name for task, names in _TASK_SECTIONS.items() if task != self.task for name in names]
        if given := [name for name in foreign if getattr(self, name) != Recipe.model_fields[name].default]:
            raise ValueError(f"the task '{self.task}' takes no {' or '.join(given)}; remove it")
        if self.model and not self.init and self.tokenizer.reuse != "auto":
            raise ValueError("tokenizer.reuse is about a trained model's vocabulary; add --init MODEL")
        if self.task == "contrastive" and not self.masking.time_prob:
            raise ValueError("pre-training learns from masked frames; set masking.time_prob, such as 0.65")
        if self.task == "contrastive" and self.trainer.monitor in ("wer", "cer"):
            raise ValueError(f"pre-training has no {self.trainer.monitor} to monitor; set trainer.monitor to loss")
        if str(self.trainer.monitor).endswith("_loss"):
            raise ValueError(f"only a voice has a {self.trainer.monitor} to monitor; set trainer.monitor to loss")
        return self


class VoiceTextConfig(Config):
    """How a voice reads. What is None follows the voice of `init`, or else suits a new voice and its corpus."""

    language: str | None = None
    units: Units | None = None
    mode: Mode | None = None
    cleaner: Cleaner | None = None
    lexicon: str | None = None  # a file
    symbols: tuple[Symbol, ...] | None = None
    unknown: Literal["add", "delete", "skip"] | None = None  # None: add; with `symbols`, delete marks only
    # True is a symbol of its own with a standard name.
    blank: StrictBool | Symbol | None = None
    start: StrictBool | Symbol | None = None
    end: StrictBool | Symbol | None = None


class SpeakersConfig(Config):
    learn: bool | None = None  # a vector for each speaker; None: as `init` does, or else if the corpus has several
    vectors: tuple[str, ...] = ()  # files that give each clip's d-vector

    @field_validator("vectors", mode="before")
    @classmethod
    def _from_one_file(cls, value: Any) -> Any:
        return [value] if isinstance(value, str) else value or ()

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if self.learn and self.vectors:
            raise ValueError("speakers' vectors are either learned or given; remove one of the two keys")
        return self


class VoiceHoldOutConfig(Config):
    """Which share of the training clips validates the run when `valid` has no sources. It is at least one."""

    share: float = Field(0.02, ge=0, le=1)
    max_clips: PositiveInt | None = 100
    rule: HoldOutRule = "stable"


class VoiceRecipe(ClipRecipe):
    task: Literal["tts"]
    model: GlowConfig | None = None  # None: that of `init`
    text: VoiceTextConfig = VoiceTextConfig()
    speakers: SpeakersConfig = SpeakersConfig()
    flow: FlowTrainingConfig = FlowTrainingConfig()
    samples: SamplesConfig = SamplesConfig()
    judge: str | None = None  # a recogniser that listens to the validation texts
    hold_out: VoiceHoldOutConfig = VoiceHoldOutConfig()

    @model_validator(mode="after")
    def _all_apply(self) -> Self:
        if self.trainer.monitor in ("wer", "cer") and not self.judge:
            raise ValueError(f"a voice has a {self.trainer.monitor} only with a judge; add judge=RECOGNISER")
        if self.hold_out.share == 1 and not self.hold_out.max_clips:
            raise ValueError("hold_out would take every clip; lower its share, or give max_clips")
        return self


class HybridRecipe(BaseRecipe):
    task: Literal["hybrid"]
    data: FeaturesConfig
    network: NetworkSource = NetworkSource()
    chunks: ChunksConfig = ChunksConfig()
    learning: LearningConfig = LearningConfig()
    hold_out: HybridHoldOutConfig = HybridHoldOutConfig()
    cleanup: CleanupConfig = CleanupConfig()

    @model_validator(mode="before")
    @classmethod
    def _refuse_valid(cls, tree: Any) -> Any:
        if isinstance(tree, Mapping) and "valid" in tree:
            raise ValueError("a hybrid validates on utterances held out of --data; leave --valid out")
        return tree

    @model_validator(mode="after")
    def _all_apply(self) -> Self:
        trainer = self.trainer
        if not (self.init or self.network.configs or self.network.xconfig):
            raise ValueError("nothing describes the network; add network.configs=FILE, or --init MODEL")
        if not trainer.averaging or not trainer.combine:
            raise ValueError("a hybrid needs trainer.averaging and trainer.combine; one job and one model will do")
        if self.optimizer.name != "summed_sgd" or trainer.precision != "float32":
            raise ValueError("a hybrid's layers are set up for summed_sgd in float32; choose those")
        if trainer.compile:
            raise ValueError("a hybrid's layers make their own gradients, and cannot be compiled; remove compile")
        if trainer.monitor not in (None, "loss"):
            raise ValueError(f"a hybrid has no {trainer.monitor} to monitor; remove trainer.monitor")
        sized = {"averaging.steps": trainer.averaging.steps, "accumulate": trainer.accumulate > 1}
        sized |= {
            "epoch_batches": trainer.epoch_batches is not None,
            "valid_batches": trainer.valid_batches is not None,
        }
        if given := [name for name, value in sized.items() if value]:
            raise ValueError(f"a hybrid's batches follow from chunks and hold_out; remove trainer.{given[0]}")
        return self


def recipe_class(tree: Mapping[str, Any]) -> type[Recipe | VoiceRecipe | HybridRecipe]:
    return VoiceRecipe if tree.get("task") == "tts" else HybridRecipe if tree.get("task") == "hybrid" else Recipe


def _as_written(value: Any) -> str:
    """As a recipe has it."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def differences(old: Any, new: Any, key: str = "") -> list[str]:
    """Each key at which two dumped configs differ, as "key (old, now new)"."""
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        old, new = dict(enumerate(old)), dict(enumerate(new))
    if isinstance(old, dict) and isinstance(new, dict):
        return [
            found
            for name in old | new
            for found in differences(old.get(name), new.get(name), f"{key}.{name}".lstrip("."))
        ]
    return [] if old == new else [f"{key} ({_as_written(old):.40}, now {_as_written(new):.40})"]
