import pytest
from small_conformer import TINY_STREAMING

import sayhear


@pytest.fixture(scope="session")
def live_model(tone_corpus, tmp_path_factory):
    """The folder of a streaming model that has learned the tone language."""
    out = tmp_path_factory.mktemp("live") / "run"
    return sayhear.train(
        "asr-streaming-small", tone_corpus, out=out, steps=300, device="cpu", overrides=TINY_STREAMING
    ).model
