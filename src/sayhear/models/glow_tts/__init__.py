"""Glow-TTS (Kim et al., 2020): a text encoder that gives a prior, and a flow from it to mel frames."""

from sayhear.models.glow_tts.model import GlowConfig, GlowTts, Likelihood, SpeechConfig

__all__ = ["GlowConfig", "GlowTts", "Likelihood", "SpeechConfig"]
