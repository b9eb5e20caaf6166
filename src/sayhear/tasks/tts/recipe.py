"""The recipe of a Glow-TTS voice."""

from __future__ import annotations

from typing import Any, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveInt, StrictBool, field_validator, model_validator

from sayhear.base.schema import Config
from sayhear.base.yaml_config import Tree
from sayhear.models.glow_tts import GlowConfig
from sayhear.tasks.recipe import ClipRecipe, HoldOutClips
from sayhear.text.english import Cleaner
from sayhear.text.frontend import Mode, Symbol, Units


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


class FlowTrainingConfig(Config):
    initialize: bool = True  # fit a new flow's scales to the first batch
    # The weight with which a `FlatStart` steers a new voice's alignments. It fades out over a share of the run.
    guide: NonNegativeFloat = 0.0
    guide_share: float = Field(0.1, gt=0, le=1)


class SamplesConfig(Config):
    sentences: tuple[str, ...] | None = None  # None: a few of the validation texts
    after_epochs: NonNegativeFloat = 0.0
    keep: PositiveInt | None = 20  # sets of samples, the latest ones; None: all


class VoiceRecipe(ClipRecipe):
    task: Literal["tts"]
    model: GlowConfig | None = None  # None: that of `init`
    text: VoiceTextConfig = VoiceTextConfig()
    speakers: SpeakersConfig = SpeakersConfig()
    flow: FlowTrainingConfig = FlowTrainingConfig()
    samples: SamplesConfig = SamplesConfig()
    judge: str | None = None  # a recogniser that listens to the validation texts
    hold_out: HoldOutClips = HoldOutClips()

    free_to_change = ClipRecipe.free_to_change | {
        "model": {"speech"},
        "model_changes": {"speech"},
        "text": {"lexicon"},
        "speakers": {"vectors"},
        "samples": True,
        "judge": True,
    }

    @model_validator(mode="after")
    def _all_apply(self) -> Self:
        if self.trainer.monitor in ("wer", "cer") and not self.judge:
            raise ValueError(f"a voice has a {self.trainer.monitor} only with a judge; add judge=RECOGNISER")
        if self.hold_out.share == 1 and not self.hold_out.max_clips:
            raise ValueError("hold_out would take every clip; lower its share, or give max_clips")
        return self

    @classmethod
    def preset_for_init(cls, preset: Tree) -> Tree:
        """A preset's model is only for starting from nothing."""
        return preset | {"model": None}
