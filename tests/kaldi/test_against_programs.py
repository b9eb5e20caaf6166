"""Against Kaldi's own programs, where they are on the PATH, as from conda-forge's `kaldi`."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import sayhear
from sayhear.formats.kaldi.stream import Writer
from sayhear.tasks.hybrid.kaldi.data import DataFolder, archive_writer, read_archive

pytestmark = pytest.mark.skipif(not shutil.which("nnet3-compute"), reason="needs Kaldi's programs")

# An i-vector, and LSTMs in both directions.
CONFIG = """input-node name=ivector dim=3
input-node name=input dim=5
component name=first type=NaturalGradientAffineComponent input-dim=13 output-dim=6
component-node name=first component=first input=Append(Offset(input, -2), Offset(input, 1), ReplaceIndex(ivector, t, 0))
component name=norm type=NormalizeComponent input-dim=6 block-dim=3 target-rms=0.5 add-log-stddev=true
component-node name=norm component=norm input=first
component name=last type=TdnnComponent input-dim=8 output-dim=2 time-offsets=-3,0,3
component-node name=last component=last input=Append(ahead.m, back.m)
output-node name=output input=last
"""
LSTM = """component name={0}.w type=AffineComponent input-dim=12 output-dim=16
component-node name={0}.w component={0}.w input=Append(norm, IfDefined(Offset({0}.m, {1})))
component name={0} type=LstmNonlinearityComponent cell-dim=4
component-node name={0} component={0} input=Append({0}.w, IfDefined(Offset({0}.c, {1})))
dim-range-node name={0}.c input-node={0} dim-offset=0 dim=4
dim-range-node name={0}.m input-node={0} dim-offset=4 dim=4
"""
CHAIN_TOPOLOGY = """<Topology> <TopologyEntry> <ForPhones> 1 </ForPhones>
<State> 0 <ForwardPdfClass> 0 <SelfLoopPdfClass> 1 <Transition> 0 0.5 <Transition> 1 0.5 </State> <State> 1 </State>
</TopologyEntry> </Topology>"""


def kaldi(*commands):
    for command in commands:
        subprocess.run(command.split(), check=True, capture_output=True)


@pytest.fixture
def recipe(tmp_path, monkeypatch):
    """A chain model with spliced and transformed features, and a data folder whose network inputs Kaldi prepared."""
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    Path("config").write_text(CONFIG + LSTM.format("ahead", -3) + LSTM.format("back", 3))
    Path("topo").write_text(CHAIN_TOPOLOGY)
    shapes = {
        "raw.ark": {"a-1": (131, 4), "a-2": (7, 4)},
        "iv.ark": {"a-1": (14, 3), "a-2": (1, 3)},
        "trans.1": {"a": (5, 6)},
    }
    for name, entries in shapes.items():
        with archive_writer(Path(name)) as write:
            for key, shape in entries.items():
                write(key, rng.normal(size=shape).astype(np.float32))
    (matrix := Writer()).put(rng.normal(size=(5, 16)).astype(np.float32) / 4)
    Path("final.mat").write_bytes(matrix.content)
    texts = {"utt2spk": "a-1 a\na-2 a", "spk2utt": "a a-1 a-2", "ivector_period": "10", "cmvn_opts": "--norm-vars=true"}
    for name, text in (texts | {"splice_opts": "--left-context=1 --right-context=2"}).items():
        Path(name).write_text(f"{text}\n")
    kaldi(
        "gmm-init-mono topo 5 mono.mdl tree",
        "nnet3-init config init.raw",
        "nnet3-am-init mono.mdl init.raw final.mdl",
        "copy-feats --compress=true ark:raw.ark ark,scp:feats.ark,feats.scp",
        "copy-feats ark:iv.ark ark,scp:ivectors.ark,ivector_online.scp",
        "compute-cmvn-stats --spk2utt=ark:spk2utt scp:feats.scp ark,scp:cmvn.ark,cmvn.scp",
        "apply-cmvn --norm-vars=true --utt2spk=ark:utt2spk scp:cmvn.scp scp:feats.scp ark:1.ark",
        "splice-feats --left-context=1 --right-context=2 ark:1.ark ark:2.ark",
        "transform-feats final.mat ark:2.ark ark:3.ark",
        "transform-feats --utt2spk=ark:utt2spk ark:trans.1 ark:3.ark ark:inputs.ark",
    )


@pytest.mark.parametrize(("subsampling", "chunk", "before", "after"), [(1, 50, 0, 0), (1, 20, 7, 4), (3, 50, 6, 3)])
def test_outputs_from_stored_features_are_nnet3_computes(recipe, subsampling, chunk, before, after):
    Path("frame_subsampling_factor").write_text(str(subsampling))
    settings = {"frames_per_chunk": chunk, "extra_left_context": before, "extra_right_context": after}
    flags = " ".join(f"--{name.replace('_', '-')}={value}" for name, value in settings.items())
    flags += (
        f" --frame-subsampling-factor={subsampling} --online-ivectors=scp:ivector_online.scp --online-ivector-period=10"
    )
    kaldi(f"nnet3-compute --use-gpu=no {flags} final.mdl ark:inputs.ark ark:wanted.ark")
    ours = sayhear.load("final.mdl", device="cpu", decoding=settings | {"ivectors": ".", "transforms": "."})
    data = DataFolder(Path(), ours._model, ours._settings)
    for key, wanted in read_archive(Path("wanted.ark")).items():
        np.testing.assert_allclose(ours._run(data[key]), wanted, atol=1e-4)


def test_kaldi_reads_what_is_exported_from_either_form(recipe):
    kaldi("nnet3-am-copy --binary=false final.mdl text.mdl")
    assert sayhear.load("final.mdl")._model.config.subsampling == 3  # as is usual for its topology
    assert (sayhear.export("final.mdl", "kaldi", "same") / "final.mdl").read_bytes() == Path("final.mdl").read_bytes()
    sayhear.export("text.mdl", "kaldi", "out")
    kaldi("nnet3-am-copy --binary=false out/final.mdl again.mdl")
    assert Path("again.mdl").read_text() == Path("text.mdl").read_text()
