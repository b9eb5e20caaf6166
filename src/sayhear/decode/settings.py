"""The settings of a beam search."""

from __future__ import annotations

from typing import Annotated

from pydantic import Field

from sayhear.base.schema import Config

_Weight = Annotated[float, Field(ge=-1000, le=1000)]
LM_WEIGHTS = ("lm_weight", "word_bonus", "unknown_penalty")


class SearchConfig(Config):
    """Scores are natural logarithms."""

    beam: int = Field(16, ge=1, le=10_000)
    beam_threshold: float = Field(15.0, gt=0)
    n_best: int | None = Field(None, ge=1, le=10_000)
    lm_weight: float = Field(0.5, ge=0, le=1000)
    word_bonus: _Weight = 1.5
    unknown_penalty: float = Field(5.0, ge=0, le=1000)
    boost: tuple[str, ...] = ()
    boost_file: str | None = None
    boost_weight: _Weight = 5.0
