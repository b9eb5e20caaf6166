"""The trainer's settings."""

from __future__ import annotations

from typing import Any, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from sayhear.base.schema import Config
from sayhear.training.averaging import AveragingConfig
from sayhear.training.optim.schedules import ScheduleText
from sayhear.training.precision import LossScaleConfig, PrecisionName

VALIDATIONS_REMEMBERED = 1000
LENGTH_KEYS = ("steps", "epochs", "minutes")
_OTHER_NAMES = {"32": "float32", "fp32": "float32", "16": "fp16", "float16": "fp16", "bfloat16": "bf16"}


class CombineConfig(Config):
    """The final model is the mean of as many of the run's last models as score best together."""

    max_models: PositiveInt = 20
    max_evaluations: PositiveInt = 30


class BackstitchConfig(Config):
    """An update first goes `scale` times its length the wrong way, and then takes its gradient from there."""

    scale: float = Field(0.0, ge=0, le=10)
    every_steps: PositiveInt = 1


class EarlyStoppingConfig(Config):
    """The run ends after so many validations in a row that do not improve the monitored metric by `min_delta`."""

    patience: int = Field(10, gt=0, lt=VALIDATIONS_REMEMBERED)
    min_delta: NonNegativeFloat = 0.0


class WandbConfig(Config):
    """Logging to Weights & Biases. The fields are passed to `wandb.init`."""

    project: str | None = None
    name: str | None = None
    entity: str | None = None
    group: str | None = None
    job_type: str | None = None
    notes: str | None = None
    tags: tuple[str, ...] | None = None
    id: str | None = None  # None: one that the run's folder keeps, so that a resumed run goes on in the same charts
    mode: Literal["online", "offline"] | None = None


class TrainerConfig(Config):
    # The run ends at the first of these that it reaches.
    steps: PositiveInt | None = None
    epochs: PositiveInt | PositiveFloat | None = None
    minutes: PositiveFloat | None = None
    early_stopping: EarlyStoppingConfig | None = None
    pause_after_minutes: PositiveFloat | None = None  # of each command; the run is then saved, to be resumed
    resume_from: str | None = None  # another run or its checkpoint, for a run that has no checkpoint yet

    # A step has accumulate * replicas batches, however many processes share it.
    accumulate: PositiveInt = 1
    replicas: PositiveInt = 1
    devices: int = Field(1, gt=0, le=256)  # processes to start on this machine
    sync_batch_norm: bool | None = None  # None: where processes split a batch
    clip_norm: PositiveFloat | None = None
    clip_value: PositiveFloat | None = None
    # Limits on the length of one update: of all weights together, and of each layer's.
    max_change: PositiveFloat | None = None
    max_layer_change: PositiveFloat | None = None
    backstitch: BackstitchConfig = BackstitchConfig()
    dropout_schedule: ScheduleText | None = None
    dropout_per_frame: bool | None = None  # None: as the model has it
    averaging: AveragingConfig | None = None
    combine: CombineConfig | None = None
    # A whole number counts batches; a fraction is a share of them.
    epoch_batches: PositiveInt | PositiveFloat | None = None
    valid_batches: NonNegativeInt | PositiveFloat | None = None

    precision: PrecisionName = "float32"
    force_precision: bool = False  # also where the device is slow at it
    loss_scale: LossScaleConfig = LossScaleConfig()  # for fp16
    compile: bool = False  # the repeated layers, with torch.compile

    validations: PositiveInt = 10  # spread evenly over the run, unless one of the next three is given
    validate_every_steps: PositiveInt | None = None
    validate_every_epochs: PositiveFloat | None = None
    validate_every_rounds: PositiveInt | None = None  # of averaging; the untrained model is then scored too
    save_every_steps: PositiveInt | None = None
    save_every_minutes: PositiveFloat = 10.0
    log_every_steps: PositiveInt = 10
    tensorboard: bool = True
    wandb: WandbConfig | None = None

    monitor: Literal["loss", "wer", "cer", "likelihood_loss", "duration_loss", "step"] | None = None
    keep_last: int = Field(2, ge=2)  # so that there is one to go back to if the newest is damaged
    keep_best: NonNegativeInt | None = 1  # None: all
    best_after_steps: NonNegativeInt = 0
    best_every_epochs: PositiveInt | None = None  # None: every validation may be among the best
    final_weights: Literal["auto", "best", "last"] = "auto"
    device: str = "auto"

    @field_validator("precision", mode="before")
    @classmethod
    def _from_other_names(cls, value: Any) -> Any:
        return _OTHER_NAMES.get(str(value), value)

    @field_validator("averaging", "combine", "early_stopping", "wandb", mode="before")
    @classmethod
    def _from_switch(cls, value: Any) -> Any:
        return ({} if value else None) if isinstance(value, bool) else value

    @model_validator(mode="after")
    def _has_an_end(self) -> Self:
        if self.steps is None and self.epochs is None and self.minutes is None:
            raise ValueError("nothing says how long to train; add --steps N or --minutes N")
        if self.force_precision and self.precision == "auto":
            raise ValueError("force_precision needs a precision to insist on; set precision to bf16 or fp16")
        if self.loss_scale != LossScaleConfig() and self.precision not in ("fp16", "auto"):
            raise ValueError(f"a loss scale has no effect in {self.precision}; remove it or set precision to fp16")
        if self.compile and self.dropout_schedule:
            raise ValueError("every rate of a dropout schedule would be compiled anew; remove compile or the schedule")
        if self.validate_every_rounds and not self.averaging:
            raise ValueError("there are rounds only with averaging; remove validate_every_rounds")
        if self.averaging and (self.replicas > 1 or self.sync_batch_norm):
            raise ValueError("the jobs of averaging share no steps; remove replicas and sync_batch_norm")
        if self.combine and self.final_weights != "auto":
            raise ValueError("combine and final_weights both choose the final weights; remove one")
        for key in ("epoch_batches", "valid_batches"):
            if isinstance(limit := getattr(self, key), float) and limit > 1:
                raise ValueError(f"{key} is {limit}; give a whole number of batches or a share up to 1.0")
        return self
