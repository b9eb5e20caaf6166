"""`sayhear nnet3` from end to end."""

import gzip
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from small_hybrid import BLSTM, TDNN, flags, rounds, write_alignments, write_table, write_xconfig

import sayhear
from sayhear.formats.kaldi.model import load_kaldi, write_array
from sayhear.formats.kaldi.stream import Reader
from sayhear.tasks.hybrid.kaldi.data import archive_writer
from sayhear.tasks.hybrid.kaldi.targets import read_vectors

RECURRENT = {"trainer.optimization.minibatch-size": "", "trainer.rnn.num-chunk-per-minibatch": 8}
RECURRENT |= {"egs.chunk-width": 10, "egs.chunk-left-context": 4, "egs.chunk-right-context": 4}
RECURRENT |= {"egs.chunk-left-context-initial": 0, "egs.chunk-right-context-final": 0, "trainer.num-epochs": 3}


def final(folder="exp"):
    return Path(folder, "final.mdl").read_bytes()


def models(folder="exp"):
    return sorted(int(path.stem) for path in Path(folder).glob("[0-9]*.mdl"))


def array(path):
    return Reader(Path(path).read_bytes(), path).array()


def accuracy(model, features, pdfs):
    """With each utterance's own mean taken for its speaker's."""
    asr, speaker = sayhear.load(model, device="cpu"), [key for key in features if key.startswith("s1")]
    mean = np.concatenate([features[key] for key in speaker]).mean(0)
    return np.mean(np.concatenate([asr.outputs(features[key] - mean).argmax(1) == pdfs[key] for key in speaker]))


def test_it_learns_and_leaves_what_kaldis_scripts_expect(nnet3, corpus):
    features, pdfs, ids = corpus
    result = nnet3({"cleanup.preserve-model-interval": 4, "trainer.dropout-schedule": "0,0.3@0.25,0.1"}).json()
    assert accuracy("exp/final.mdl", features, pdfs) > 0.9 and result["metrics"]["accuracy"] > 0.85
    assert accuracy(result["model"], features, pdfs) == accuracy("exp/final.mdl", features, pdfs)
    assert [line["jobs"] for line in rounds()] == [1, 1, 2, 2, 2, 3]
    assert rounds()[2]["lr"] == pytest.approx(2 * 0.005 * 0.2 ** (2 / 12)) and rounds()[-1]["lr"] == pytest.approx(
        0.003
    )
    assert result["steps"] == rounds()[-1]["step"] and models() == [0, 4, 6]
    assert array("exp/lda.mat").shape == (15, 16) and not Path("elsewhere").exists()
    assert Path("exp/cmvn_opts").read_text() == "--norm-means=true --norm-vars=false\n"
    assert Path("exp/tree").read_text() == "a tree" and array("exp/presoftmax_prior_scale.vec").mean() == pytest.approx(
        1
    )

    model, _ = load_kaldi(Path("exp/final.mdl"))
    counts = np.bincount(np.concatenate(list(ids.values())))[1:].reshape(3, 2)
    np.testing.assert_allclose(
        np.exp(model.config.transitions.log_probs[1:]), (counts.T / counts.sum(1)).T.ravel(), 1e-5
    )
    np.testing.assert_allclose(model.priors, counts.sum(1) / counts.sum(), atol=0.05)
    [dropout] = [component for component in model.config.network.components if component.kind == "Dropout"]
    assert dropout.fields["DropoutProportion"][0] == pytest.approx(0.3 - 0.2 * (8 / 12 - 0.25) / 0.75)
    head, *rows, last = (line.split("\t") for line in Path("exp/accuracy.report").read_text().splitlines())
    assert head[0] == "%Iter" and [row[0] for row in rows] == list("012345") and last[0].startswith("Total training")
    assert float(rows[0][2]) < 0.5 < 0.8 < float(rows[-1][2])


def test_the_default_flags_train_a_small_corpus(cli, corpus):
    for name, xconfig in (("tdnn", TDNN), ("lstm", BLSTM)):
        write_xconfig(xconfig, name)
        folders = "--feat-dir", "data", "--ali-dir", "ali", "--dir", name
        # One utterance has too few phones to show the little that the LSTM learns.
        result = cli("nnet3", *folders, "--egs.opts", "--num-utts-subset 8", "--trainer.proc", 1, "--json")
        assert result.status == 0 and result.json()["metrics"]["iterations"] == 14
        assert result.json()["metrics"]["loss"] < np.log(3)


@pytest.mark.parametrize(("xconfig", "more"), [(TDNN, {"trainer.optimization.momentum": 0.3}), (BLSTM, RECURRENT)])
def test_stopping_and_going_on_changes_nothing(nnet3, xconfig, more):
    for folder in ("whole", "exp", "from-kaldi"):
        write_xconfig(xconfig, folder)
    nnet3(more | {"dir": "whole"})
    nnet3(more | {"exit-stage": 0})
    assert models() == [0]
    assert nnet3(more | {"exit-stage": 2, "stage": -10}).json()["metrics"]["iterations"] == 2
    assert not Path("exp/final.mdl").exists()
    shutil.copy("exp/2.mdl", "from-kaldi")
    nnet3(more | {"stage": 2})
    assert final() == final("whole") and len(rounds()) == len(rounds("whole"))
    assert "already finished" in nnet3(more).err and final() == final("whole")

    assert "--stage 2" in nnet3(more | {"dir": "from-kaldi"}, status=2).err
    assert "there are: 2" in nnet3(more | {"dir": "from-kaldi", "stage": 3}, status=2).err
    assert nnet3(more | {"dir": "from-kaldi", "stage": 2}).json()["metrics"]["accuracy"] > 0.7
    assert rounds("from-kaldi")[0]["iteration"] == 2


def test_other_settings_need_a_stage_to_go_on_from(nnet3):
    nnet3({"cleanup": "false"})
    before, slower = final(), {"trainer.optimization.final-effective-lrate": 1e-4}
    message = nnet3(slower, status=2).err
    assert "--trainer.optimization.final-effective-lrate (0.001, now 0.0001)" in message and "--dir" in message
    assert final() == before and models() == list(range(7))
    nnet3(slower | {"stage": 5})
    assert final() != before and [line["iteration"] for line in rounds()] == list(range(6))
    assert rounds()[-1]["lr"] == pytest.approx(3e-4)


def test_the_result_does_not_depend_on_how_many_processes_share_the_jobs(nnet3):
    for folder in ("three", "torchrun"):
        write_xconfig(TDNN, folder)
    nnet3()
    nnet3({"dir": "three", "trainer.processes": 3})
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
    launch += ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1", "-m", "sayhear"]
    arguments = flags({"dir": "torchrun", "trainer.processes": ""})
    loopback = {"GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0"}
    ran = subprocess.run([*launch, *arguments, "--json"], capture_output=True, text=True, env=os.environ | loopback)
    assert ran.returncode == 0 and ran.stdout.count('"train_seconds"') == 1, ran.stderr
    assert final() == final("three") == final("torchrun")


def test_a_recurrent_network_shrinks_once_it_saturates(nnet3, corpus):
    write_xconfig(BLSTM)
    nnet3(RECURRENT | {"trainer.optimization.shrink-saturation-threshold": 0.1})
    first, *later = rounds()
    assert "shrink" not in first and all(line["saturation"] > 0.1 and line["shrink"] == 0.99 for line in later)
    assert accuracy("exp/final.mdl", *corpus[:2]) > 0.8
    write_xconfig(BLSTM, "never")
    nnet3(RECURRENT | {"trainer.optimization.shrink-saturation-threshold": 1, "dir": "never"})
    assert {line["shrink"] for line in rounds("never")[1:]} == {1} and final("never") != final()


def layers_in(path):
    return [
        component.name
        for component in load_kaldi(Path(path))[0].config.network.components
        if component.kind == "RectifiedLinear"
    ]


def test_layers_are_added_on_request(nnet3):
    assert "is added every 1" in nnet3({"trainer.add-layers-period": 2, "cleanup": "false"}).err
    assert [len(layers_in(f"exp/{number}.mdl")) for number in range(4)] == [1, 1, 2, 2]
    write_xconfig(TDNN, "long")
    grown = {"trainer.add-layers-period": 3, "trainer.num-epochs": 3, "dir": "long"}
    nnet3(grown | {"exit-stage": 3})
    assert nnet3(grown).json()["metrics"]["accuracy"] > 0.85
    assert [(line["jobs"], line["jobs_averaged"]) for line in rounds("long")[2:5]] == [(1, 1), (2, 1), (2, 2)]


LAYER = """component name=a{0} type=NaturalGradientAffineComponent input-dim={2} output-dim=8 max-change=0.75
component name=r{0} type=RectifiedLinearComponent dim=8
component name=last type=NaturalGradientAffineComponent input-dim=8 output-dim=3 param-stddev=0 bias-stddev=0
component name=scale type=FixedScaleComponent scales=old/configs/presoftmax_prior_scale.vec
component name=softmax type=LogSoftmaxComponent dim=3
component-node name=a{0} component=a{0} input={1}
component-node name=r{0} component=r{0} input=a{0}
component-node name=last component=last input=r{0}
component-node name=scale component=scale input=last
component-node name=softmax component=softmax input=scale
output-node name=output input=softmax objective=linear
"""


def test_an_older_folder_grows_by_its_own_files(nnet3, corpus):
    (configs := Path("exp/configs")).joinpath("network.xconfig").unlink()
    spliced = "Append(Offset(input, -1), input)"
    (configs / "init.config").write_text(
        f"# splicing\ninput-node name=input dim=5\noutput-node name=output input={spliced}\n"
    )
    lda = "component name=lda type=FixedAffineComponent matrix=old/configs/lda.mat\n"
    lda += f"component-node name=lda component=lda input={spliced}\n"
    (configs / "layer1.config").write_text(lda + LAYER.format(1, "lda", 10))
    (configs / "layer2.config").write_text(LAYER.format(2, "Append(r1, Offset(r1, 2))", 16))
    (configs / "vars").write_text("left_context=1\r\n\r\nmodel_right_context=2\nnum_hidden_layers=3\nnote=a=b\n")
    assert "layer3.config" in nnet3(status=2).err
    (configs / "vars").write_text((configs / "vars").read_text().replace("=3", "=2"))
    result = nnet3({"trainer.num-epochs": 2, "cleanup": "false", "trainer.presoftmax-prior-scale-power": -1})
    assert result.json()["warnings"] == [] and accuracy("exp/final.mdl", *corpus[:2]) > 0.85
    assert [layers_in(f"exp/{number}.mdl") for number in (2, 3)] == [["r1"], ["r1", "r2"]]
    [scales] = [
        component.Scales
        for component in load_kaldi(Path("exp/final.mdl"))[0].network.components
        if hasattr(component, "Scales")
    ]
    counts = np.bincount(np.concatenate(list(corpus[1].values())))
    np.testing.assert_allclose(
        scales.numpy() * (counts + counts.mean() / 100), 1 / np.mean(1 / (counts + counts.mean() / 100)), 1e-5
    )


def test_an_input_model_trains_on(nnet3):
    first = nnet3().json()["metrics"]["loss"]
    assert nnet3({"dir": "more", "trainer.input-model": "exp/final.mdl", "exit-stage": 0}).json()["metrics"][
        "loss"
    ] == (pytest.approx(first, abs=1e-5))
    assert nnet3({"dir": "more", "trainer.input-model": "exp/final.mdl"}).json()["metrics"]["accuracy"] > 0.85


def test_a_model_from_nnet3_init_trains_but_does_not_run(nnet3):
    def affine(rows, columns):
        weights = "\n".join(" ".join(map(str, row)) for row in np.random.default_rng(0).normal(0, 0.3, (rows, columns)))
        fields = f"<LearningRate> 0.001 <LinearParams> [\n{weights} ]\n<BiasParams> [ {'0 ' * rows}]"
        return f"<AffineComponent> {fields}\n</AffineComponent>"

    Path("0.raw").write_text(f"""<Nnet3>
input-node name=input dim=5
component-node name=first component=first input=input
component-node name=norm component=norm input=first
component-node name=last component=last input=norm
component-node name=softmax component=softmax input=last
output-node name=output input=softmax objective=linear

<NumComponents> 4
<ComponentName> first {affine(4, 5)}
<ComponentName> norm <BatchNormComponent> <Dim> 4 <BlockDim> 4 <Epsilon> 0.001 <TargetRms> 1 <TestMode> F <Count> 0
<StatsMean> [ 0 0 0 0 ] <StatsVar> [ 0 0 0 0 ] </BatchNormComponent>
<ComponentName> last {affine(3, 4)}
<ComponentName> softmax <LogSoftmaxComponent> <Dim> 3 </LogSoftmaxComponent>
</Nnet3>
""")
    for use in (sayhear.load, lambda path: sayhear.export(path, "onnx", "exported")):
        with pytest.raises(sayhear.SayhearError, match="norm: it has no statistics"):
            use("0.raw")
    nnet3({"trainer.input-model": "0.raw", "exit-stage": 0})
    assert load_kaldi(Path("exp/0.mdl"))[0].network.components[1].StatsVar.tolist() == [1, 1, 1, 1]
    assert nnet3({"trainer.input-model": "0.raw"}).json()["metrics"]["accuracy"] > 0.8
    sayhear.load("exp/final.mdl")


def test_an_input_model_brings_its_normalisation(nnet3, cli):
    plain = "--norm-means=false --norm-vars=false"
    loss = nnet3({"feat.cmvn-opts": plain}).json()["metrics"]["loss"]
    for folder, model in (("folder", "exp"), ("file", "exp/final.mdl")):
        result = nnet3({"dir": folder, "trainer.input-model": model, "exit-stage": 0}).json()
        assert result["metrics"]["loss"] == pytest.approx(loss, abs=1e-5) and result["warnings"] == []
        assert Path(folder, "cmvn_opts").read_text() == f"{plain}\n"
    command = ["train", "tdnn", "--init", "exp", "--data", "data", "data.alignments=ali", "--steps", 1]
    for folder, keys, wanted in (
        ("same", [], plain),
        ("vars", ["data.norm_vars=true"], plain.replace("false", "true")),
    ):
        result = cli(*command, "trainer.averaging.processes=1", *keys, "--out", folder)
        assert Path(folder, "cmvn_opts").read_text() == f"{wanted}\n"
        assert (f"exp: was trained with {plain}, but this run has {wanted}" in result.err) == bool(keys)

    Path("bare").mkdir()
    shutil.copy("exp/final.mdl", "bare")
    bare = {"dir": "more", "trainer.input-model": "bare/final.mdl"}
    assert "there is no cmvn_opts beside it" in cli(*flags(bare), "--dry-run").err
    result = nnet3(bare | {"feat.cmvn-opts": plain, "exit-stage": 0})
    assert "warning" not in result.err and result.json()["metrics"]["loss"] == pytest.approx(loss, abs=1e-5)


@pytest.mark.parametrize("end", [b"\r", b"\r\n"])
def test_text_alignments_may_have_any_line_ends(corpus, end):
    Path("ali.txt").write_bytes(gzip.decompress(Path("ali/ali.1.gz").read_bytes()).replace(b"\n", end))
    assert {key: frames.tolist() for key, frames in read_vectors(Path("ali.txt"))} == {
        key: frames.tolist() for key, frames in corpus[2].items()
    }
    Path("ali.txt").write_bytes(end.join([b"a 1", b"b 2", b"c x"]))
    with pytest.raises(sayhear.SayhearError, match=r"ali\.txt:3: "):
        list(read_vectors(Path("ali.txt")))


@pytest.mark.parametrize("kind", ["alignments", "posteriors", "dense", "regression"])
def test_raw_networks_train_and_load(nnet3, corpus, kind):
    features, pdfs, _ = corpus
    changes = {"raw": "true"} if kind == "alignments" else {"ali-dir": "", "targets-scp": "targets.scp"}
    write_table("targets.scp", {key: 0.1 / 3 + 0.9 * np.eye(3)[frames] for key, frames in pdfs.items()})
    if kind == "posteriors":
        for key, frames in pdfs.items():
            Path(key).write_text(" ".join(f"[ {pdf} 0.9 0 0.1 ]" if pdf else "[ 0 1 ]" for pdf in frames) + "\n")
        Path("targets.scp").write_text("".join(f"{key} {key}\n" for key in pdfs))
    if kind == "regression":
        write_xconfig(TDNN.rstrip() + " include-log-softmax=false objective-type=quadratic")
    nnet3(changes)
    assert accuracy("exp/final.raw", features, pdfs) > 0.85 and not Path("exp/final.mdl").exists()
    assert Path("exp/post.final.vec").exists() == (kind != "regression")


def test_without_cmvn_opts_a_network_with_ivectors_gets_plain_features(nnet3, corpus):
    write_table("iv/ivector_online.scp", {key: np.ones((len(frames), 2)) for key, frames in corpus[0].items()})
    Path("iv/ivector_period").write_text("1")
    write_xconfig("input dim=2 name=ivector\n" + TDNN.replace("-1,0,1", "-1,0,1,ReplaceIndex(ivector, t, 0)"))
    nnet3({"feat.online-ivector-dir": "iv", "exit-stage": 1})
    assert load_kaldi(Path("exp/1.mdl"))[0].config.norm_means
    Path("exp/cmvn_opts").unlink()
    assert not load_kaldi(Path("exp/1.mdl"))[0].config.norm_means


def test_ivectors_and_speaker_transforms_reach_the_network(nnet3, corpus):
    """The features are noise once they are transformed, and the i-vectors alone tell the class."""
    features, _, ids = corpus
    classes = {key: number % 2 for number, key in enumerate(features)}
    write_alignments({key: [1 + 2 * classes[key]] * len(frames) for key, frames in ids.items()})
    write_table(
        "iv/ivector_online.scp", {key: [[classes[key], 1]] * -(-len(frames) // 10) for key, frames in ids.items()}
    )
    Path("iv/ivector_period").write_text("10")
    write_array(Path("ali/final.mat"), np.eye(4, 15, dtype=np.float32))
    Path("ali/splice_opts").write_text("--left-context=1 --right-context=1")
    Path("ali/cmvn_opts").write_text("--norm-vars=true")
    with archive_writer(Path("ali/trans.1")) as write:
        for speaker in ("s0", "s1"):
            write(speaker, np.eye(4, 5, dtype=np.float32))
    reads = "Append(-1,0,1,ReplaceIndex(ivector, t, 0))"
    write_xconfig("input dim=2 name=ivector\n" + TDNN.replace("dim=5", "dim=4").replace("Append(-1,0,1)", reads))
    assert "--feat.online-ivector-dir" in nnet3(status=2).err
    result = nnet3({"feat.online-ivector-dir": "iv", "egs.transform_dir": "ali"})
    assert result.json()["metrics"]["seen_accuracy"] == 1 and "no transform for s2" in result.err
    assert Path("exp/final.mat").read_bytes() == Path("ali/final.mat").read_bytes()
    assert Path("exp/splice_opts").read_text() == "--left-context=1 --right-context=1\n"
    assert Path("exp/cmvn_opts").read_text() == "--norm-means=true --norm-vars=true\n"


def test_the_preset_is_the_same_trainer(cli, corpus):
    command = ["train", "tdnn", "--data", "data", "data.alignments=ali", "trainer.averaging.processes=1", "--json"]
    plan = cli(*command, "--dry-run").json()
    assert (plan["utterances"], plan["valid_utterances"], plan["symbols"]) == (30, 1, 3) and not Path("runs").exists()
    assert plan["peak_lr"] == 0.0015 and 3.5 < plan["epochs"] <= 4
    result = cli(*command, "--steps", 11, "--out", "run").json()
    assert result["steps"] == 11 and accuracy("run", *corpus[:2]) == accuracy("run/final.mdl", *corpus[:2]) > 0.8
    assert cli("train", "run/recipe.yaml", "--out", "again").status == 0 and final("again") == final("run")
    assert cli("check", "data", "data.alignments=ali", "--recipe", "tdnn", "--json").json()["usable"] == 30
