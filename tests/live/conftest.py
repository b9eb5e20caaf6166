import numpy as np
import pytest
import soundfile
import tones
from small_conformer import TINY_STREAMING

import sayhear


def with_pauses(folder):
    """Clips with what a stream meets too: a long pause between words, and digital silence at the end."""
    rng, changes = np.random.default_rng(0), {}
    manifest = tones.write_corpus(folder, clips=80)
    for row in range(0, 80, 2):
        first, second = ("".join(rng.choice(list("abcd"), rng.integers(1, 4))) for _ in range(2))
        pause, end = rng.normal(0, 0.002, rng.integers(4000, 26000)), np.zeros(rng.integers(9000))
        samples = np.concatenate([tones.say(f"{first} ", row), pause, tones.say(second, row + 1), end])
        soundfile.write(folder / f"{row}.wav", samples, tones.RATE)
        changes[row] = {"text": f"{first} {second}", "duration": len(samples) / tones.RATE}
    tones.edit_rows(manifest, changes)
    return manifest


@pytest.fixture(scope="session")
def live_model(tmp_path_factory):
    """The folder of a streaming model that has learned the tone language."""
    folder, overrides = tmp_path_factory.mktemp("live"), [*TINY_STREAMING, "data.batch_seconds=12"]
    return sayhear.train(
        "asr-streaming-small", with_pauses(folder), out=folder / "run", steps=300, device="cpu", overrides=overrides
    ).model
