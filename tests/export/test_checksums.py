import pytest
from small_wav2vec2 import SAVED

import sayhear

RELEASED = SAVED.parents[1] / "released/v1"


def flip_a_bit(path):
    """The lowest of the last weight, which stays finite."""
    content = bytearray(path.read_bytes())
    content[-4] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize("name", ["ctc", "voice", "hybrid"])
def test_weights_that_changed_in_place_are_refused(cli, name):
    flip_a_bit(sayhear.import_model(RELEASED / name, "model") / "model.safetensors")
    result = cli("import", "model", "--out", "copy")
    assert result.status == 2 and "model.safetensors: is damaged" in result.err


def test_so_are_those_of_a_folder_for_transformers(tmp_path):
    flip_a_bit(sayhear.export(SAVED / "base", "huggingface", tmp_path / "out") / "model.safetensors")
    with pytest.raises(sayhear.SayhearError, match="checksum"):
        sayhear.load(tmp_path / "out")
