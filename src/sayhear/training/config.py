"""The trainer's settings."""

from __future__ import annotations

from typing import Any, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, field_validator, model_validator

from sayhear.schema import Config
from sayhear.training.precision import LossScaleConfig, PrecisionName

LENGTH_KEYS = ("steps", "epochs", "minutes")
_OTHER_NAMES = {"32": "float32", "fp32": "float32", "16": "fp16", "float16": "fp16", "bfloat16": "bf16"}


class TrainerConfig(Config):
    # The run ends at the first of these that it reaches.
    steps: PositiveInt | None = None
    epochs: PositiveInt | None = None
    minutes: PositiveFloat | None = None

    accumulate: PositiveInt = 1
    clip_norm: PositiveFloat | None = None
    clip_value: PositiveFloat | None = None
    # A whole number counts batches; a fraction is a share of them.
    epoch_batches: PositiveInt | PositiveFloat | None = None
    valid_batches: NonNegativeInt | PositiveFloat | None = None

    precision: PrecisionName = "float32"
    force_precision: bool = False  # also where the device is slow at it
    loss_scale: LossScaleConfig = LossScaleConfig()  # for fp16

    validations: PositiveInt = 10  # spread evenly over the run, unless one of the next two is given
    validate_every_steps: PositiveInt | None = None
    validate_every_epochs: PositiveFloat | None = None
    save_every_steps: PositiveInt | None = None
    save_every_minutes: PositiveFloat = 10.0
    log_every_steps: PositiveInt = 10
    tensorboard: bool = True

    monitor: Literal["loss", "wer", "cer", "likelihood_loss", "duration_loss"] | None = None
    keep_last: int = Field(2, ge=2)  # so that there is one to go back to if the newest is damaged
    keep_best: NonNegativeInt | None = 1  # None: all
    final_weights: Literal["auto", "best", "last"] = "auto"
    device: str = "auto"

    @field_validator("precision", mode="before")
    @classmethod
    def _from_other_names(cls, value: Any) -> Any:
        return _OTHER_NAMES.get(str(value), value)

    @model_validator(mode="after")
    def _has_an_end(self) -> Self:
        if self.steps is None and self.epochs is None and self.minutes is None:
            raise ValueError("nothing says how long to train; add --steps N or --minutes N")
        if self.force_precision and self.precision == "auto":
            raise ValueError("force_precision needs a precision to insist on; set precision to bf16 or fp16")
        if self.loss_scale != LossScaleConfig() and self.precision not in ("fp16", "auto"):
            raise ValueError(f"a loss scale has no effect in {self.precision}; remove it or set precision to fp16")
        for key in ("epoch_batches", "valid_batches"):
            if isinstance(limit := getattr(self, key), float) and limit > 1:
                raise ValueError(f"{key} is {limit}; give a whole number of batches or a share up to 1.0")
        return self
