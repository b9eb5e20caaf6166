"""facebook/wav2vec2-base-960h itself, which is downloaded once (380 MB)."""

import json

import numpy as np
import pytest

import sayhear
from sayhear import SayhearError
from sayhear.formats.huggingface import download
from sayhear.text.espeak import espeak

NAME = "facebook/wav2vec2-base-960h"


@pytest.fixture(scope="module")
def model():
    try:
        download(NAME)
    except SayhearError as error:
        pytest.skip(f"needs the Hugging Face Hub: {error}")
    return sayhear.load(NAME)


def test_it_transcribes_speech_alone_and_in_a_batch(model):
    texts, voice = ["we will see you in the morning", "the little girl went to the house and opened the door"], espeak()
    clips = [(np.pad(voice.speak(text, "en-us", 150, 50), 4000), voice.sample_rate) for text in texts]
    assert [heard.text for heard in model.transcribe(clips)] == [text.upper() for text in texts]
    assert model.symbols[:6] == ("", "<s>", "</s>", "<unk>", " ", "E")
    # This model amplifies rounding: in transformers too, float32 and float64 are 3e-3 apart.
    np.testing.assert_allclose(model.log_probs(clips)[0], model.log_probs(clips[0]), atol=1e-2)


def test_it_gives_the_transcripts_of_transformers(model, shared):
    folder = shared / "speech/librispeech-test-clean-200"
    lines = (shared / "golden/wav2vec2-optim/base-960h-librispeech-200.txt").read_text().splitlines()
    wanted = dict(line.split(" ", 1) for line in lines)
    paths = [
        folder / json.loads(row)["audio_filepath"] for row in (folder / "test.jsonl").read_text().splitlines()[::25]
    ]
    assert [heard.text for heard in model.transcribe(paths)] == [wanted[path.stem] for path in paths]
