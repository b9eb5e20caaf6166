"""Going back, starting again and changing things in the folder of a `sayhear nnet3` run."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from small_hybrid import TDNN, rounds, write_table, write_xconfig

from sayhear.training import run_folder

KEEP, LONGER = {"cleanup": "false"}, {"trainer.num-epochs": 3}


def models(folder="exp"):
    return {path.name: path.read_bytes() for path in Path(folder).glob("*.mdl")}


def test_other_epochs_go_on_from_the_stage_that_is_given(nnet3):
    nnet3(KEEP)
    write_xconfig(TDNN, "copy")
    shutil.copy("exp/2.mdl", "copy")
    assert "would change nothing" in nnet3(KEEP | {"stage": 2}).err and not Path("exp/earlier-1").exists()
    assert "Going on from exp/2.mdl" in nnet3(KEEP | LONGER | {"stage": 2}).err
    nnet3(KEEP | LONGER | {"stage": 2, "dir": "copy"})
    assert models()["final.mdl"] == models("copy")["final.mdl"]
    assert [line["iteration"] for line in rounds()] == list(range(12))
    assert "already finished" in nnet3(KEEP | LONGER).err


def test_other_epochs_need_a_stage(nnet3):
    nnet3(LONGER | {"exit-stage": 8})
    for stage in ({}, {"stage": -10}):
        message = nnet3({"trainer.num-epochs": 1} | stage, status=2).err
        assert "differs in --trainer.num-epochs (3, now 1)" in message and "--stage N" in message
    assert "past the run's end, which is stage 4" in nnet3({"trainer.num-epochs": 1, "stage": 8}, status=2).err
    assert "final.mdl" not in models() and nnet3(LONGER).json()["metrics"]["iterations"] == 12


def test_train_goes_on_for_more_epochs(nnet3, cli):
    nnet3()
    before = models()["final.mdl"]
    result = cli("train", "exp/recipe.yaml", "--out", "exp", "trainer.epochs=3", "--json")
    assert result.json()["metrics"]["iterations"] == 12 and models("exp/earlier-1") == {"final.mdl": before}


def test_going_back_moves_the_later_models_aside(nnet3):
    nnet3(KEEP)
    before, plain = models(), KEEP | {"feat.cmvn-opts": "--norm-means=false"}
    message = nnet3(plain | {"stage": 2, "exit-stage": 3}).err
    assert "Moved into exp/earlier-1, as the run goes back to iteration 2: final.mdl, 3.mdl, 4.mdl" in message
    assert sorted(models()) == ["0.mdl", "1.mdl", "2.mdl", "3.mdl"]
    assert models("exp/earlier-1") == {f"{name}.mdl": before[f"{name}.mdl"] for name in (3, 4, 5, 6, "final")}
    assert len(list(Path("exp/earlier-1/checkpoints").glob("combined-*"))) == 1 and len(rounds("exp/earlier-1")) == 6
    assert "means=true" in Path("exp/earlier-1/cmvn_opts").read_text()
    assert "means=false" in Path("exp/cmvn_opts").read_text()

    message = nnet3(plain | {"stage": 5}, status=2).err
    assert "5.mdl: no such model" in message and "there are: 0, 1, 2, 3" in message and "is gone" not in message
    message = nnet3(plain | {"stage": 100}, status=2).err
    assert "--stage 100: lies past the run's end, which is stage 6" in message and "6.mdl" not in message
    Path("exp/5.mdl").write_bytes(before["5.mdl"])
    assert "4.mdl: is gone, so one model fewer can be combined" in nnet3(plain | {"stage": 5}).err
    assert "already finished" in nnet3(plain | {"stage": 100}).err


def test_recomputed_features_are_noticed_unless_only_their_last_digits_differ(nnet3, corpus):
    features, rng = corpus[0], np.random.default_rng(1)
    nnet3({"exit-stage": 2})
    for change in (
        lambda matrix: matrix * 1.1,
        lambda matrix: matrix[:, ::-1],
        lambda matrix: matrix + rng.normal(size=matrix.shape) / 2,
    ):
        write_table("data/feats.scp", {key: change(matrix) for key, matrix in features.items()})
        assert "differs in the values of the features" in nnet3(status=2).err
    write_table(
        "data/feats.scp", {key: matrix + 1e-4 * rng.normal(size=matrix.shape) for key, matrix in features.items()}
    )
    assert "Resuming" in nnet3().err
    write_table("data/feats.scp", {key: 2 * matrix for key, matrix in features.items()})
    assert "Going on from exp/6.mdl" in nnet3(LONGER | {"stage": 6, "exit-stage": 7}).err
    assert "Resuming" in nnet3(LONGER | {"exit-stage": 8}).err


def test_stage_0_starts_again(nnet3):
    nnet3()
    before = models()
    for folder in ("exp", "new"):
        write_xconfig(TDNN.replace("dim=12", "dim=10"), folder)
    message = nnet3({"stage": -10}, status=2).err
    assert "differs in the network. " in message and "--stage 0" in message and "input-model" not in message
    assert "is not this network" in nnet3({"stage": 6}, status=2).err
    with run_folder.locked(Path("exp")):
        assert "another process" in nnet3({"stage": 0}, status=2).err
    assert "give a copy of it" in nnet3({"stage": 0, "trainer.input-model": "exp/final.mdl"}, status=2).err
    assert models() == before

    assert "as the run starts again" in nnet3({"stage": 0}).err
    assert "Moved" not in nnet3({"stage": 0, "dir": "new"}).err
    assert models() == models("new") and models("exp/earlier-1") == before
    assert len(Path("exp/metrics.jsonl").read_text().split("\n")) == len(
        Path("new/metrics.jsonl").read_text().split("\n")
    )
    nnet3({"stage": 0, "raw": "true", "exit-stage": 1})
    assert models() == {} and models("exp/earlier-2") == models("new")


@pytest.mark.parametrize("stop", [1, 100])
def test_a_model_that_kaldi_has_put_into_the_run_is_kept(nnet3, stop):
    nnet3({"exit-stage": stop})
    theirs = {"final.mdl": b"trained for a week", "9.mdl": b"nearly", "combined.mdl": b"without priors"}
    for name, content in theirs.items():
        Path("exp", name).write_bytes(content)
    Path("exp/cmvn_opts").write_text("--norm-vars=true")
    assert "Moved into exp/earlier-1" in nnet3().err
    [kept] = Path("exp").glob("earlier-*/final.mdl")
    assert {path.name: path.read_bytes() for path in Path("exp").glob("earlier-*/*.mdl")} == theirs
    assert kept.with_name("cmvn_opts").read_text() == "--norm-vars=true"
    assert models()["final.mdl"].startswith(b"\0B") and "vars=false" in Path("exp/cmvn_opts").read_text()


def test_a_final_model_that_is_a_link_is_kept_by_its_content(nnet3):
    nnet3({"exit-stage": 1})
    Path("exp/theirs").write_text("trained for a week")
    Path("exp/final.mdl").symlink_to("theirs")
    nnet3()
    assert Path("exp/earlier-1/final.mdl").read_text() == Path("exp/theirs").read_text() == "trained for a week"
