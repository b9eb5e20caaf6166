"""The synthetic audio and the random weights that the scripts in this folder give to the other toolkits."""

import json
from pathlib import Path

import numpy as np

OUTPUTS = Path(__file__).resolve().parent / "outputs"


def babble(samples, rate, seed):
    """16-bit audio with a moving pitch, a few syllables a second, and noise in every band."""
    rng = np.random.default_rng(seed)
    time = np.arange(samples) / rate
    pitch = 150 + 60 * np.sin(2 * np.pi * 1.3 * time + rng.uniform(0, 6))
    phase = 2 * np.pi * np.cumsum(pitch) / rate
    audio = np.zeros(samples)
    for harmonic in range(1, 30):
        loudness = np.sin(2 * np.pi * rng.uniform(1, 4) * time + rng.uniform(0, 6)) ** 2
        audio += loudness * np.sin(harmonic * phase) / harmonic
    audio *= 0.2 + np.sin(2 * np.pi * 1.7 * time) ** 2
    audio += 0.02 * rng.normal(size=samples)
    return np.round(audio / np.abs(audio).max() * 20000).astype(np.int16)


def randomize(named_tensors, gain=1.0):
    """Overwrites torch tensors so that each one affects the output, including those that start at 0 or 1."""
    for name, tensor in named_tensors:
        if not tensor.is_floating_point():
            continue
        is_vector = tensor.squeeze().ndim <= 1
        if is_vector and name.endswith(("running_var", "weight", "gamma", "weight_g", "original0")):
            tensor.data.uniform_(0.6, 1.4)
        elif is_vector:
            tensor.data.normal_(0, 0.2)
        else:
            tensor.data.normal_(0, gain * tensor[0].numel() ** -0.5)


def write_json(path, content):
    path.write_text(json.dumps(content, ensure_ascii=False) + "\n", encoding="utf-8")
