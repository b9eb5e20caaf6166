"""From a voice's mel to samples, by Griffin-Lim or by a vocoder whose settings agree with the voice's."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from sayhear.base.errors import SayhearError
from sayhear.models.glow_tts import GlowConfig
from sayhear.models.hifigan import HifiGan
from sayhear.nn.spectrogram import (
    ANALYSIS_KEYS,
    SpectrogramConfig,
    from_scale,
    griffin_lim,
    linear_magnitudes,
    to_scale,
)
from sayhear.tasks.tts.exported import ExportedVocoder

Vocoder = HifiGan | ExportedVocoder

LEVEL, HIGHEST_PEAK = 0.1, 0.95  # the RMS that a sentence gets, unless its peak would then be higher
# What these keys are called in the config that a vocoder comes with.
_ALSO_CALLED = {"bands": "num_mels", "fft_samples": "fft_size", "window_samples": "win_length"}
_ALSO_CALLED |= {"hop_samples": "hop_length", "low_hz": "mel_fmin", "high_hz": "mel_fmax"}


def _require_same_analysis(voice: SpectrogramConfig, vocoder: SpectrogramConfig) -> None:
    ours, theirs = (config.model_dump() | {"high_hz": config.top_hz} for config in (voice, vocoder))
    if unlike := [key for key in ANALYSIS_KEYS if ours[key] != theirs[key]]:
        names = {key: f"{key} ({_ALSO_CALLED[key]})" if key in _ALSO_CALLED else key for key in unlike}
        listed = "; ".join(f"{names[key]} is {theirs[key]:g}, but {ours[key]:g} in the voice" for key in unlike)
        raise SayhearError(
            f"the vocoder was trained on other spectrograms, which cannot be converted exactly: {listed}. "
            "Give a vocoder with the voice's settings, or none for Griffin-Lim"
        )


class WaveformGenerator:
    def __init__(self, config: GlowConfig, vocoder: Vocoder | None) -> None:
        self._audio, self._speech, self._vocoder = config.audio, config.speech, vocoder
        if vocoder:
            _require_same_analysis(config.audio, vocoder.config.audio)

    def __call__(self, mel: Tensor, generator: torch.Generator) -> Tensor:
        """A hop of samples for each frame."""
        audio, speech = self._audio, self._speech
        with torch.autocast(mel.device.type, enabled=False):
            if self._vocoder:
                return self._vocoder.sound(to_scale(from_scale(mel, audio), self._vocoder.config.audio))
            magnitudes = linear_magnitudes(mel, audio)
            phases = torch.rand(magnitudes.shape, generator=generator).to(mel.device) * (2 * math.pi)
            # Sharpening changes the loudness, which is set afresh below.
            sharpened = (magnitudes / magnitudes.max()).pow(speech.power)
            samples = griffin_lim(sharpened, audio, speech.iterations, phases)
        loudness = max(float(samples.square().mean().sqrt()) / LEVEL, float(samples.abs().max()) / HIGHEST_PEAK)
        return samples / max(loudness, 1e-12)
