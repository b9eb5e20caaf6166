"""A tiny Kaldi recipe: three phones of one state each, whose frames are noise around a mean of their own."""

import gzip
import json
from pathlib import Path

import numpy as np

from sayhear.formats.kaldi.stream import Writer

WIDTH, PDFS = 5, 3
MODEL = """<TransitionModel> <Topology> <TopologyEntry> <ForPhones> 1 2 3 </ForPhones>
<State> 0 <PdfClass> 0 <Transition> 0 0.5 <Transition> 1 0.5 </State> <State> 1 </State>
</TopologyEntry> </Topology> <Triples> 3 1 0 0 2 0 1 3 0 2 </Triples>
<LogProbs> [ 0 -0.6931472 -0.6931472 -0.6931472 -0.6931472 -0.6931472 -0.6931472 ] </LogProbs> </TransitionModel>
"""
TDNN = """input dim=5 name=input
fixed-affine-layer name=lda input=Append(-1,0,1) affine-transform-file=elsewhere/configs/lda.mat
relu-batchnorm-dropout-layer name=tdnn1 dim=12 dropout-proportion=0.1
relu-renorm-layer name=tdnn2 dim=12 input=Append(-3,0,3)
output-layer name=output dim=3
"""
BLSTM = """input dim=5 name=input
fast-lstmp-layer name=ahead cell-dim=6 recurrent-projection-dim=2 delay=-2 decay-time=20 dropout-proportion=0.1
lstmp-layer name=back input=input cell-dim=4 recurrent-projection-dim=2 delay=2 dropout-proportion=0.1
relu-layer name=top dim=8 input=Append(ahead, back)
output-layer name=output dim=3 output-delay=1
"""
QUICK = {
    "feat-dir": "data",
    "ali-dir": "ali",
    "dir": "exp",
    "use-gpu": "no",
    "trainer.num-epochs": 1.5,
    "trainer.processes": 1,
    "trainer.optimization.num-jobs-final": 3,
    "trainer.optimization.minibatch-size": 64,
    "trainer.optimization.initial-effective-lrate": 0.005,
    "trainer.optimization.final-effective-lrate": 0.001,
}


def write_table(scp, matrices):
    content, lines = b"", []
    for key, matrix in matrices.items():
        (writer := Writer()).put(np.asarray(matrix, np.float32))
        content += f"{key} ".encode()
        lines.append(f"{key} {Path(scp).with_suffix('.ark')}:{len(content)}\n")
        content += writer.content
    Path(scp).parent.mkdir(parents=True, exist_ok=True)
    Path(scp).with_suffix(".ark").write_bytes(content)
    Path(scp).write_text("".join(lines))


def write_alignments(ids):
    text = "".join(f"{key} {' '.join(map(str, frames))} \n" for key, frames in ids.items())
    Path("ali/ali.1.gz").write_bytes(gzip.compress(text.encode()))


def write_xconfig(text, folder="exp"):
    Path(folder, "configs").mkdir(parents=True, exist_ok=True)
    Path(folder, "configs/network.xconfig").write_text(text)


def write_recipe(utterances=30):
    """Into the working folder. Returns each utterance's features, pdfs and transition ids."""
    rng, features, pdfs, ids = np.random.default_rng(0), {}, {}, {}
    means = 1.5 * np.eye(PDFS, WIDTH)
    for number in range(utterances):
        phones, lengths = rng.integers(PDFS, size=8), rng.integers(3, 12, size=8)
        key = f"s{number % 3}-{number:02}"
        pdfs[key] = frames = np.repeat(phones, lengths)
        features[key] = means[frames] + rng.normal(size=(len(frames), WIDTH)) * 0.5 + number % 3
        ids[key] = 2 * frames + 1 + np.isin(np.arange(len(frames)), lengths.cumsum() - 1)
    write_table("data/feats.scp", features)
    Path("data/utt2spk").write_text("".join(f"{key} {key[:2]}\n" for key in features))
    Path("ali").mkdir()
    Path("ali/final.mdl").write_text(MODEL)
    Path("ali/tree").write_text("a tree")
    write_alignments(ids)
    write_xconfig(TDNN)
    return features, pdfs, ids


def flags(changes=None):
    return ["nnet3", *(f"--{name}={value}" for name, value in (QUICK | (changes or {})).items())]


def rounds(folder="exp"):
    lines = map(json.loads, Path(folder, "metrics.jsonl").read_text().splitlines())
    return [line for line in lines if "iteration" in line]
