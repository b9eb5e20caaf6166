"""Coqui's Glow-TTS with random weights, and with durations at the pace of speech."""

import json
import math
from pathlib import Path

import torch
from TTS.config import load_config
from TTS.tts.models.glow_tts import GlowTTS

_FRAMES_PER_TOKEN = 5


def read_config(path: str):
    config = load_config(path)
    config.d_vector_file = None
    return config


def untrained_voice(config_path: str, checkpoint: str) -> GlowTTS:
    """Ready to speak. It is also saved, for sayhear to load."""
    model = GlowTTS(read_config(config_path)).eval()
    model.encoder.duration_predictor.proj.bias.data.fill_(math.log(_FRAMES_PER_TOKEN + 0.5))
    torch.save({"config": json.loads(Path(config_path).read_text("utf-8")), "model": model.state_dict()}, checkpoint)
    model.store_inverse()
    return model
