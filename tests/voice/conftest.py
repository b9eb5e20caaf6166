import pytest
from small_voice import QUIET, TINY_VOICE

import sayhear


@pytest.fixture(scope="session")
def tone_voice(tone_corpus, tmp_path_factory):
    """The result of a run that has learned to say the tone language. Tests must not change its folder."""
    overrides = [*TINY_VOICE, *QUIET[:-1], "optimizer.lr=0.01", "model.encoder.prenet=false"]
    out = tmp_path_factory.mktemp("voice") / "run"
    return sayhear.train("voice-small", tone_corpus, out=out, steps=250, device="cpu", overrides=overrides)
