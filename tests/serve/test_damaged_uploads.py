import numpy as np
import pytest
from recordings import RATE, encoded

NOISE = np.random.default_rng(0).uniform(-0.3, 0.3, 2 * RATE)


@pytest.mark.parametrize("container", ["WAV", "FLAC", "MP3", "OGG"])
def test_an_upload_that_is_cut_short_is_refused(server, container):
    content = encoded(NOISE, container)
    answer = server.upload(content[: len(content) * 3 // 4])
    assert answer.code == "invalid_audio" and b"file: is cut short" in answer.content
