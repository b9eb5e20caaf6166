import pytest
from small_wav2vec2 import SAVED

import sayhear
from sayhear.data.fingerprints import HISTORY_FILE, history_file


@pytest.mark.parametrize("to", [None, "onnx", "huggingface"])
def test_the_record_of_trained_clips_goes_with_the_model(tmp_path, to):
    (sayhear.import_model(SAVED / "base", tmp_path / "run/model") / HISTORY_FILE).write_bytes(b"clips")
    run, out = tmp_path / "run", tmp_path / "out"
    copy = sayhear.export(run, to, out) if to else sayhear.import_model(run, out)
    assert history_file(copy).read_bytes() == b"clips"
