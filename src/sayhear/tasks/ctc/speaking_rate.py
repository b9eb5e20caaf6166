"""How fast a corpus is spoken, and the frame rate that a CTC model needs to learn it.

CTC gives each token a frame of its own. A clip's silent frames count towards that, but the model can only learn to put
a token where it is heard, so what matters is the rate while someone is speaking.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from sayhear.audio import AudioError
from sayhear.data.config import SilenceTrim
from sayhear.data.dataset import Dataset
from sayhear.models.ctc import CtcModel
from sayhear.nn.mel import MelConfig
from sayhear.tasks.ctc.recipe import CtcRecipe
from sayhear.tasks.ctc.screening import frames_needed
from sayhear.text.normalize import TargetEncoder

_SAMPLED_CLIPS, _MAX_CLIP_SECONDS = 200, 60
_SAMPLE_RATE, _FRAME_SAMPLES = 16000, 320
_SILENT_BELOW_DB = 35.0  # the loudest frame
_FAST_CLIPS_PERCENTILE = 90
_WANTED_FRAMES_PER_TOKEN, _TOO_FEW_FRAMES_PER_TOKEN = 1.6, 1.2
_SPEED_UPS = (1.25, 1.6, 2.0, 2.5)  # of the frame rate
_SILENCE_WORTH_TRIMMING = 0.15


@dataclass(frozen=True)
class SpeakingRate:
    tokens_per_second: float
    """In the faster clips, without the silence at their ends. A repeated token counts twice, for its blank."""
    silent_share: float


def speaking_rate(dataset: Dataset, targets: TargetEncoder) -> SpeakingRate | None:
    """Measured on an even sample of the clips. None if none of them can be read and spelt."""
    trim = SilenceTrim(below_db=_SILENT_BELOW_DB, frame_samples=2 * _FRAME_SAMPLES, hop_samples=_FRAME_SAMPLES)
    rows = np.flatnonzero(dataset.corpus.seconds <= _MAX_CLIP_SECONDS)
    rates, whole, spoken = [], 0, 0
    for clip in dataset.corpus.select(rows[:: max(len(rows) // _SAMPLED_CLIPS, 1)]):
        try:
            samples = clip.load(_SAMPLE_RATE, dataset.config.channel)
        except AudioError:  # training reports it
            continue
        if ids := clip.token_ids or targets(clip.text or "").ids:
            speech = len(trim.apply(samples))
            rates.append(frames_needed(list(ids)) * _SAMPLE_RATE / speech)
            whole, spoken = whole + len(samples), spoken + speech
    return SpeakingRate(float(np.percentile(rates, _FAST_CLIPS_PERCENTILE)), 1 - spoken / whole) if rates else None


def _comparison(rate: SpeakingRate, model: CtcModel) -> str:
    return (
        f"the faster clips have {rate.tokens_per_second:.0f} tokens a second of speech, which is too many for "
        f"{1 / model.frame_seconds:.3g} frames a second"
    )


def fitted_to(rate: SpeakingRate, recipe: CtcRecipe, model: CtcModel) -> tuple[CtcRecipe, str] | None:
    """The recipe with a higher frame rate and a note on it, if it allows that and `model` has too few frames."""
    if not recipe.fit_speaking_rate or recipe.init or recipe.model is None:
        return None
    features, shortfall = recipe.model.features, _WANTED_FRAMES_PER_TOKEN * rate.tokens_per_second * model.frame_seconds
    if shortfall <= 1 or not isinstance(features, MelConfig):
        return None
    speed_up = next((factor for factor in _SPEED_UPS if factor >= shortfall), _SPEED_UPS[-1])
    features = features.model_copy(update={"hop_samples": max(round(features.hop_samples / speed_up), 1)})
    changes: dict[str, object] = {"model": recipe.model.model_copy(update={"features": features})}
    note = f"{_comparison(rate, model)}, so the run takes model.features.hop_samples={features.hop_samples}"
    if rate.silent_share > _SILENCE_WORTH_TRIMMING and recipe.data.trim_silence is None:
        trim = SilenceTrim(below_db=_SILENT_BELOW_DB, hop_samples=256)
        changes["data"] = recipe.data.model_copy(update={"trim_silence": trim})
        note += f", and trims the silence that takes {rate.silent_share:.0%} of the training clips"
    return recipe.model_copy(update=changes), f"{note}; fit_speaking_rate=false keeps the recipe as written"


def too_fast(rate: SpeakingRate, model: CtcModel, key_prefix: str) -> list[str]:
    """A warning for a model whose frame rate is fixed, and too low to learn this speech."""
    if _TOO_FEW_FRAMES_PER_TOKEN * rate.tokens_per_second * model.frame_seconds <= 1:
        return []
    return [
        f"{_comparison(rate, model)}, so the model may never learn them; use word pieces "
        f"({key_prefix}tokenizer.kind=bpe), or lower {key_prefix}model.features.hop_samples"
    ]
