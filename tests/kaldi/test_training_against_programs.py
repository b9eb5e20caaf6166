"""Training against Kaldi's own programs: their stored results (see reference/make_kaldi.py), or those on the PATH."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
from small_hybrid import BLSTM, TDNN, write_table, write_xconfig

import sayhear
from sayhear.commands.recipes import Options, load_recipe
from sayhear.formats.kaldi.model import read_stored_network
from sayhear.formats.kaldi.stream import Reader
from sayhear.tasks.hybrid.kaldi.data import read_archive
from sayhear.tasks.prepare import prepare
from sayhear.training.step import StepContext, update
from sayhear.training.task import Position

FACTORISED = """input dim=5 name=input
relu-batchnorm-dropout-layer name=a dim=12 input=Append(-1,0,1) dropout-per-dim=true dropout-per-dim-continuous=true dropout-proportion=0.1
tdnnf-layer name=b dim=12 bottleneck-dim=4 time-stride=1 dropout-proportion=0.1 l2-regularize=0.01
linear-component name=c dim=6 orthonormal-constraint=-1
prefinal-layer name=d big-dim=10 small-dim=5
output-layer name=output dim=3 presoftmax-scale-file=scale.vec learning-rate-factor=0.5
"""  # noqa: E501


def kaldi(*commands):
    for command in commands:
        subprocess.run(command, shell=True, check=True, capture_output=True)


def make_egs(corpus, labels, left, right):
    features, pdfs, _ = corpus
    write_table("plain.scp", features)
    Path("pdfs").write_text("".join(f"{key} {' '.join(map(str, frames))}\n" for key, frames in pdfs.items()))
    Path("egs/info").mkdir(parents=True)
    numbers = {"feat_dim": 5, "ivector_dim": 0, "left_context": left, "right_context": right, "frames_per_eg": labels}
    for name, number in (numbers | {"num_archives": 1}).items():
        Path("egs/info", name).write_text(f"{number}\n")
    Path("egs/cmvn_opts").write_text("--norm-means=false\n")
    kaldi(
        f"nnet3-get-egs --num-pdfs=3 --left-context={left} --right-context={right} --num-frames={labels} "
        "scp:plain.scp 'ark:ali-to-post ark:pdfs ark:- |' ark:- | nnet3-shuffle-egs ark:- ark:egs/egs.1.ark",
        "nnet3-subset-egs --n=32 ark:egs/egs.1.ark ark:egs/valid_diagnostic.egs",
    )


@pytest.mark.skipif(not shutil.which("nnet3-train"), reason="needs Kaldi's programs")
@pytest.mark.parametrize("xconfig", [TDNN, FACTORISED, BLSTM])
def test_kaldi_computes_the_same_with_what_we_train_and_trains_it_on(nnet3, corpus, xconfig):
    write_xconfig(xconfig)
    make_egs(corpus, 8, 6, 6)
    assert nnet3({"egs.dir": "egs", "trainer.num-epochs": 4}).json()["metrics"]["accuracy"] > 0.7
    kaldi(
        "nnet3-am-info exp/final.mdl",
        "nnet3-compute --use-gpu=no --use-priors --frames-per-chunk=8 exp/final.mdl scp:plain.scp ark:wanted.ark",
        "nnet3-merge-egs --minibatch-size=8 ark:egs/egs.1.ark ark:- | nnet3-train --use-gpu=no exp/final.mdl ark:- b",
    )
    ours = sayhear.load("exp/final.mdl", device="cpu", decoding={"frames_per_chunk": 8})
    assert not ours._model.config.norm_means
    for key, wanted in read_archive(Path("wanted.ark")).items():
        whole = len(wanted) // 8 * 8  # Kaldi lets a last chunk overlap the one before
        found = ours._model.likelihoods(torch.from_numpy(ours.outputs(corpus[0][key])))
        np.testing.assert_allclose(found[:whole], wanted[:whole], atol=1e-4)


@pytest.fixture
def updates(reference, corpus):
    """The folder of stored results, whose egs are copied beside the recipe."""
    shutil.copytree(reference / "kaldi/updates/egs", "egs")
    return reference / "kaldi/updates"


@pytest.mark.parametrize(
    ("name", "overrides"),
    [
        ("natural_gradient", []),
        ("momentum", ["optimizer.momentum=0.5"]),
        ("backstitch", ["trainer.backstitch.scale=0.3", "learning.natural_gradient=false"]),
    ],
)
def test_twenty_updates_move_the_weights_as_nnet3_train_does(updates, name, overrides):
    settings = ["data.alignments=ali", "data.egs=egs", "trainer.max_change=0.2", "optimizer.lr=0.004", *overrides]
    options = Options(data="data", init=str(updates / name / "0.mdl"), device="cpu")
    setup = prepare(load_recipe("tdnn", options, settings), print).setup
    model, [(_, batch)] = setup.task.model.train(), setup.valid.batches()
    first = torch.cat([weight.detach().flatten() for weight in model.parameters()])
    [rule] = setup.build_rules()
    rule.begin_job(1, 0.004)
    for step in range(20):
        update(setup.task, [rule], [batch], Position(step, 20), StepContext())
    found = torch.cat([weight.detach().flatten() for weight in model.parameters()])
    model.load_stage(read_stored_network(updates / name / "20.raw"), 0)
    wanted = torch.cat([weight.detach().flatten() for weight in model.parameters()])
    assert (found - wanted).norm() < 1e-3 * (wanted - first).norm()


def test_the_input_transform_is_kaldis(nnet3, updates):
    write_xconfig(TDNN.replace("Append(-3,0,3)", "Append(-1,0,1)"))  # to fit the egs' context
    nnet3({"egs.dir": "egs", "exit-stage": 0, "trainer.lda.rand-prune": 0})
    ours, wanted = (Reader(path.read_bytes(), path).array() for path in (Path("exp/lda.mat"), updates / "lda.mat"))
    np.testing.assert_allclose(ours.T @ ours, wanted.T @ wanted, atol=1e-3)  # the rows' signs are free
