"""A chain model with i-vectors and transforms, against Kaldi's own outputs (see reference/make_kaldi.py)."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import sayhear
from sayhear.tasks.hybrid.decoding import network_inputs, network_outputs
from sayhear.tasks.hybrid.kaldi.data import DataFolder, read_archive


@pytest.fixture
def recipe(reference, tmp_path, monkeypatch):
    """Works in a copy of the model and its data folder."""
    monkeypatch.chdir(shutil.copytree(reference / "kaldi/chain", tmp_path / "chain"))


@pytest.mark.parametrize(("subsampling", "chunk", "before", "after"), [(1, 50, 0, 0), (1, 20, 7, 4), (3, 50, 6, 3)])
def test_outputs_from_stored_features_are_nnet3_computes(recipe, subsampling, chunk, before, after):
    Path("frame_subsampling_factor").write_text(str(subsampling))
    settings = {"frames_per_chunk": chunk, "extra_left_context": before, "extra_right_context": after}
    ours = sayhear.load("final.mdl", device="cpu", decoding=settings | {"ivectors": ".", "transforms": "."})
    data = DataFolder(Path(), ours._model, ours._settings)
    for key, wanted in read_archive(Path(f"output_{subsampling}_{chunk}_{before}_{after}.ark")).items():
        inputs = network_inputs(ours._model, data[key])
        found = network_outputs(ours._model, ours._settings, inputs, data[key].ivectors)
        np.testing.assert_allclose(found, wanted, atol=1e-4)


def test_the_model_is_exported_unchanged(recipe):
    assert sayhear.load("final.mdl")._model.config.subsampling == 3  # as is usual for its topology
    assert (sayhear.export("final.mdl", "kaldi", "same") / "final.mdl").read_bytes() == Path("final.mdl").read_bytes()


@pytest.mark.skipif(not shutil.which("nnet3-am-copy"), reason="needs Kaldi's programs")
def test_kaldi_reads_what_is_exported_from_the_text_form(recipe):
    sayhear.export("text.mdl", "kaldi", "out")
    subprocess.run(["nnet3-am-copy", "--binary=false", "out/final.mdl", "again.mdl"], check=True, capture_output=True)
    assert Path("again.mdl").read_text() == Path("text.mdl").read_text()
