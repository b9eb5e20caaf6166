"""Runs Kaldi's programs, from the PATH, and writes outputs/kaldi. See README.md.

It follows a Kaldi recipe on a made-up language whose phones are pairs of tones: a monophone and a triphone GMM, a
decoding graph, and a small TDNN.
"""

import contextlib
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import soundfile
from inputs import OUTPUTS, babble

from sayhear.tasks.hybrid.xconfig.layers import expand

OUT = OUTPUTS / "kaldi"
RATE = 16000
TONES = {"a": (700, 1200), "e": (500, 1900), "i": (300, 2400), "o": (500, 900), "k": (1500, 3200), "s": (4200, 6000)}
WORDS = ["ASK", "EKO", "I", "KIS", "KOSA", "OAK", "SEA", "SIKE"]  # each letter is a phone
PHONES = ["<eps>", "SIL", *(f"{phone}_{place}" for phone in TONES for place in "BEIS")]
PDFS = 30

TDNN = f"""input dim=13 name=input
fixed-affine-layer name=lda input=Append(-1,0,1) affine-transform-file=exp/tdnn/configs/lda.mat
relu-batchnorm-dropout-layer name=first dim=24 dropout-proportion=0.02
relu-batchnorm-dropout-layer name=second dim=24 dropout-proportion=0.02 input=Append(-2,1)
relu-batchnorm-dropout-layer name=third dim=24 dropout-proportion=0.02 input=Append(-4,0,3)
output-layer name=output dim={PDFS} max-change=1.5
"""
OTHER_NETWORKS = {
    "lstm": f"""input dim=13 name=input
relu-renorm-layer name=below dim=10 input=Append(-1,0,2)
fast-lstmp-layer name=fast cell-dim=6 recurrent-projection-dim=3 non-recurrent-projection-dim=2 delay=-2 decay-time=15
relu-batchnorm-layer name=between dim=8 input=Append(-2,0,2)
lstmp-layer name=slow cell-dim=6 recurrent-projection-dim=2 non-recurrent-projection-dim=3 delay=-1
output-layer name=output dim={PDFS} output-delay=3
""",
    "tdnnf": f"""input dim=13 name=input
relu-batchnorm-dropout-layer name=below dim=12 input=Append(-2,0) dropout-proportion=0.2 dropout-per-dim=true \
dropout-per-dim-continuous=true
tdnnf-layer name=near dim=12 bottleneck-dim=4 time-stride=1 dropout-proportion=0.2
tdnnf-layer name=same dim=12 bottleneck-dim=5 time-stride=0
tdnnf-layer name=far dim=12 bottleneck-dim=4 time-stride=2
linear-component name=narrow dim=6 orthonormal-constraint=-1.0
prefinal-layer name=top big-dim=10 small-dim=5
output-layer name=output dim={PDFS}
""",
}
FEATURES = {
    "mfcc13_default": "compute-mfcc-feats",
    "mfcc13_no_energy": "compute-mfcc-feats --use-energy=false",
    "mfcc40_hires": "compute-mfcc-feats --use-energy=false --num-mel-bins=40 --num-ceps=40 --high-freq=-400",
    "fbank23_default": "compute-fbank-feats",
    "fbank80": "compute-fbank-feats --num-mel-bins=80",
}

# An i-vector, and LSTMs in both directions.
CHAIN_CONFIG = """input-node name=ivector dim=3
input-node name=input dim=5
component name=first type=NaturalGradientAffineComponent input-dim=13 output-dim=6
component-node name=first component=first input=Append(Offset(input, -2), Offset(input, 1), ReplaceIndex(ivector, t, 0))
component name=norm type=NormalizeComponent input-dim=6 block-dim=3 target-rms=0.5 add-log-stddev=true
component-node name=norm component=norm input=first
component name=last type=TdnnComponent input-dim=8 output-dim=2 time-offsets=-3,0,3
component-node name=last component=last input=Append(ahead.m, back.m)
output-node name=output input=last
"""
CHAIN_LSTM = """component name={0}.w type=AffineComponent input-dim=12 output-dim=16
component-node name={0}.w component={0}.w input=Append(norm, IfDefined(Offset({0}.m, {1})))
component name={0} type=LstmNonlinearityComponent cell-dim=4
component-node name={0} component={0} input=Append({0}.w, IfDefined(Offset({0}.c, {1})))
dim-range-node name={0}.c input-node={0} dim-offset=0 dim=4
dim-range-node name={0}.m input-node={0} dim-offset=4 dim=4
"""
CHAIN_TOPOLOGY = """<Topology> <TopologyEntry> <ForPhones> 1 </ForPhones>
<State> 0 <ForwardPdfClass> 0 <SelfLoopPdfClass> 1 <Transition> 0 0.5 <Transition> 1 0.5 </State> <State> 1 </State>
</TopologyEntry> </Topology>"""

# Large biases keep these ReLUs from their kink, where rounding decides the gradient.
AWAY = "self-repair-scale=0 ng-affine-options=bias-mean=9"
STEADY = f"""input dim=5 name=input
relu-batchnorm-layer name=a dim=12 input=Append(-1,0,1) l2-regularize=0.01 max-change=0.05 {AWAY}
relu-renorm-layer name=b dim=12 input=Append(-1,2) learning-rate-factor=0.5 {AWAY}
linear-component name=c dim=6
output-layer name=output dim=3 param-stddev=0.3
"""
# So much smoothing switches Kaldi's natural gradient off.
PLAIN = """input dim=5 name=input
relu-batchnorm-layer name=a dim=12 input=Append(-1,0,1) max-change=0.05 self-repair-scale=0 ng-affine-options=alpha=1e9
output-layer name=output dim=3 param-stddev=0.3 ng-affine-options=alpha=1e9
"""
UPDATES = {
    "natural_gradient": (STEADY, ""),
    "momentum": (STEADY, "--momentum=0.5"),
    "backstitch": (PLAIN, "--backstitch-training-scale=0.3"),
}


def run(*commands):
    """Runs shell commands, and returns the last one's output."""
    for command in commands:
        done = subprocess.run(["bash", "-o", "pipefail", "-c", command], capture_output=True, text=True)
        if done.returncode:
            raise SystemExit(f"{command}\n{done.stderr[-3000:]}")
    return done.stdout


def write(path, *lines):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text("".join(f"{line}\n" for line in lines))


def words(values):
    return " ".join(map(str, values))


def matrix_text(matrix):
    return "[\n" + "\n".join(map(words, matrix)) + " ]"


def write_config(folder, xconfig):
    """Kaldi's own xconfig parser is not among its programs, so sayhear spells the layers out for nnet3-init."""
    [lines] = expand(xconfig, "xconfig", {"output": PDFS}, False, [])
    for line in lines:
        if "matrix" in line.values:
            del line.values["output-dim"]  # Kaldi takes it from the matrix
    write(f"{folder}/network.xconfig", xconfig.strip())
    settings = [words(f"{key}={value}" for key, value in line.values.items()) for line in lines]
    write(f"{folder}/final.config", *(f"{line.kind} {text}" for line, text in zip(lines, settings, strict=True)))


def topology(*entries):
    """Left-to-right HMMs, for pairs of phones and their number of states."""
    text = "<Topology>"
    for phones, states in entries:
        text += f" <TopologyEntry> <ForPhones> {words(phones)} </ForPhones>"
        for state in range(states):
            text += (
                f" <State> {state} <PdfClass> {state} <Transition> {state} 0.75 <Transition> {state + 1} 0.25 </State>"
            )
        text += f" <State> {states} </State> </TopologyEntry>"
    return text + " </Topology>"


def say(sentence, rng, pitch, slur):
    """`slur` is how far each tone may stray from its frequency."""
    parts = [np.zeros(2800)]
    for word in sentence:
        for phone in word.lower():
            time = np.arange(rng.integers(1100, 1700)) / RATE
            tones = [tone * pitch * np.exp(rng.normal(0, slur)) for tone in TONES[phone]]
            parts.append(sum(np.sin(2 * np.pi * tone * time) for tone in tones) * np.hanning(len(time)) ** 0.5)
        parts.append(np.zeros(rng.choice([0, 1200])))
    audio = np.concatenate([*parts, np.zeros(2000)])
    return np.round(150 * audio + rng.normal(0, 4, len(audio))).astype(np.int16)


def write_data(name, speakers, per_speaker, rng):
    """The second test speaker slurs, so that the recogniser makes mistakes."""
    folder, texts = f"data/{name}", {}
    Path("audio").mkdir(exist_ok=True)
    for speaker in speakers:
        pitch = rng.uniform(0.97, 1.03)
        for number in range(per_speaker):
            key = f"{speaker}-{number:02}"
            texts[key] = rng.choice(WORDS, 3)
            audio = say(texts[key], rng, pitch, slur=0.25 if speaker == "test2" else 0.04)
            soundfile.write(f"audio/{key}.wav", audio, RATE)
            soundfile.write(f"audio/{key}.flac", audio, RATE)
    write(f"{folder}/text", *(f"{key} {words(text)}" for key, text in texts.items()))
    write(f"{folder}/text.int", *(f"{key} {words(WORDS.index(w) + 1 for w in text)}" for key, text in texts.items()))
    write(f"{folder}/utt2spk", *(f"{key} {key[:-3]}" for key in texts))
    write(f"{folder}/spk2utt", *(f"{who} {words(key for key in texts if key[:-3] == who)}" for who in speakers))
    write(f"{folder}/wav.scp", *(f"{key} audio/{key}.wav" for key in texts))
    run(
        f"compute-mfcc-feats --config=conf/mfcc.conf scp:{folder}/wav.scp ark:- "
        f"| copy-feats --compress=true ark:- ark,scp:{folder}/feats.ark,{folder}/feats.scp",
        f"compute-cmvn-stats --spk2utt=ark:{folder}/spk2utt scp:{folder}/feats.scp "
        f"ark,scp:{folder}/cmvn.ark,{folder}/cmvn.scp",
        f"apply-cmvn --utt2spk=ark:{folder}/utt2spk scp:{folder}/cmvn.scp scp:{folder}/feats.scp "
        f"ark,scp:{name}.ark,{name}.scp",
    )


def write_lang():
    """A lexicon with optional silence after each word, and a unigram grammar."""
    write("data/lang/phones.txt", *(f"{phone} {number}" for number, phone in enumerate([*PHONES, "#0"])))
    write("data/lang/words.txt", *(f"{word} {number}" for number, word in enumerate(["<eps>", *WORDS, "#0"])))
    write("data/lang/topo", topology(([1], 2), (range(2, len(PHONES)), 3)))
    write("disambig.int", len(PHONES))
    arcs, state = ["0 1 <eps> <eps> 0.69", "0 1 SIL <eps> 0.69"], 1
    for word in WORDS:
        places = "S" if len(word) == 1 else "B" + "I" * (len(word) - 2) + "E"
        source, label = 1, word
        for phone, place in zip(word.lower(), places, strict=True):
            target = 0 if place in "ES" else (state := state + 1)
            arcs.append(f"{source} {target} {phone}_{place} {label}")
            source, label = target, "<eps>"
    write("L.txt", *arcs, "1")
    write("G.txt", *(f"0 0 {number} {number} {1.5 + number / 8}" for number in range(1, len(WORDS) + 1)), "0")
    run(
        "fstcompile --isymbols=data/lang/phones.txt --osymbols=data/lang/words.txt L.txt "
        "| fstarcsort --sort_type=olabel > data/lang/L.fst",
        "fstcompile G.txt G.fst",
    )


def train_gmms():
    sets = [[1], *(range(first, first + 4) for first in range(2, len(PHONES), 4))]
    write("sets.int", *map(words, sets))
    write("roots.int", "not-shared not-split 1", *(f"shared split {words(phones)}" for phones in sets[1:]))

    def estimate(model):
        run(f"gmm-acc-stats-ali {model} ark:train.ark ark:ali acc", f"gmm-est {model} acc {model}")

    def realign(model, times):
        for _ in range(times):
            estimate(model)
            run(f"gmm-align-compiled --acoustic-scale=0.1 --beam=100 {model} ark:graphs ark:train.ark ark:ali")

    run(
        "gmm-init-mono --shared-phones=sets.int --train-feats=ark:train.ark data/lang/topo 13 mono.mdl mono.tree",
        "compile-train-graphs mono.tree mono.mdl data/lang/L.fst ark:data/train/text.int ark:graphs",
        "align-equal-compiled ark:graphs ark:train.ark ark:ali",
    )
    realign("mono.mdl", 10)
    model, tree = "exp/tri1_ali/final.mdl", "exp/tri1_ali/tree"
    write("exp/tri1_ali/num_jobs", 2)
    write("exp/tri1_ali/cmvn_opts", "")
    run(
        "acc-tree-stats --ci-phones=1 mono.mdl ark:train.ark ark:ali treeacc",
        "cluster-phones treeacc sets.int questions.int",
        "compile-questions data/lang/topo questions.int questions",
        f"build-tree --max-leaves={PDFS} --thresh=1 --cluster-thresh=0 --round-num-leaves=false "
        f"treeacc roots.int questions data/lang/topo {tree}",
        f"gmm-init-model {tree} treeacc data/lang/topo {model}",
        f"convert-ali mono.mdl {model} {tree} ark:ali ark:converted && mv converted ali",
        f"compile-train-graphs {tree} {model} data/lang/L.fst ark:data/train/text.int ark:graphs",
    )
    realign(model, 2)
    run(
        "copy-int-vector ark:ali ark,t:ali.txt",
        "sed -n 1,40p ali.txt | gzip -n > exp/tri1_ali/ali.1.gz",
        "sed 1,40d ali.txt | gzip -n > exp/tri1_ali/ali.2.gz",
        "cp data/lang/phones.txt exp/tri1_ali",
    )


def make_graph():
    graph, model = "exp/tri1/graph", "exp/tri1_ali/final.mdl"
    write(f"{graph}/num_pdfs", PDFS)
    run(
        "fsttablecompose data/lang/L.fst G.fst | fstdeterminizestar --use-log=true | fstminimizeencoded "
        "| fstpushspecial | fstcomposecontext --read-disambig-syms=disambig.int ilabels | fstarcsort > CLG.fst",
        f"make-h-transducer --disambig-syms-out={graph}/disambig_tid.int ilabels exp/tri1_ali/tree {model} > H.fst",
        f"fsttablecompose H.fst CLG.fst | fstdeterminizestar --use-log=true | fstrmsymbols {graph}/disambig_tid.int "
        f"| fstrmepslocal | fstminimizeencoded | add-self-loops --self-loop-scale=0.1 --reorder=true {model} "
        f"| fstconvert --fst_type=const > {graph}/HCLG.fst",
        f"cp data/lang/phones.txt data/lang/words.txt {graph}",
    )


def train_networks():
    gmm, tdnn = "exp/tri1_ali/final.mdl", "exp/tdnn/final.mdl"
    write_config("exp/tdnn/configs", TDNN)
    write("exp/tdnn/cmvn_opts", "")
    write_splicing("splice.config", 13)
    train = "nnet3-train --use-gpu=no {0} 'ark:nnet3-merge-egs --minibatch-size=16 ark:{1} ark:- |' {0}"
    run(
        f"ali-to-pdf {gmm} ark:ali ark:- | ali-to-post ark:- ark:posteriors",
        f"nnet3-get-egs --num-pdfs={PDFS} --num-frames=8 --left-context=13 --right-context=9 scp:train.scp "
        "ark:posteriors ark:- | nnet3-shuffle-egs ark:- ark:egs",
        "nnet3-subset-egs --n=200 ark:egs ark:few.egs",
        "nnet3-init splice.config - | nnet3-acc-lda-stats - ark:egs lda.stats",
        "nnet-get-feature-transform exp/tdnn/configs/lda.mat lda.stats",
        "nnet3-init exp/tdnn/configs/final.config - | nnet3-copy --learning-rate=0.003 - tdnn.raw",
        *[train.format("tdnn.raw", "egs")] * 8,
        f"ali-to-post ark:ali ark:- | post-to-tacc --per-pdf=true --binary=false {gmm} ark:- expected/pdf_counts.txt",
        f"nnet3-am-init {gmm} tdnn.raw - | nnet3-am-train-transitions - ark:ali - "
        f"| nnet3-am-adjust-priors - expected/pdf_counts.txt {tdnn}",
        f"nnet3-am-copy --binary=false {tdnn} - | gzip -n > {tdnn}.txt.gz",
        "sed -n 1,2p test.scp | copy-feats scp:- ark:expected/nnet3_input_2utts.ark",
        f"nnet3-compute --use-gpu=no {tdnn} ark:expected/nnet3_input_2utts.ark ark:expected/nnet3_logpost_2utts.ark",
        f"nnet3-compute --use-gpu=no --use-priors {tdnn} ark:expected/nnet3_input_2utts.ark "
        "ark:expected/nnet3_loglik_2utts.ark",
    )
    for name, xconfig in OTHER_NETWORKS.items():
        write_config(f"tiny/{name}", xconfig)
        network = f"tiny/{name}/final.raw"
        run(
            f"nnet3-init tiny/{name}/final.config - | nnet3-copy --learning-rate=0.003 - {network}",
            train.format(network, "few.egs"),
            f"nnet3-copy --binary=false {network} - | gzip -n > {network}.txt.gz",
            f"sed -n 1p test.scp | nnet3-compute --use-gpu=no --frames-per-chunk=1000 {network} scp:- "
            f"ark:tiny/{name}/output.ark",
        )


def write_splicing(path, width):
    write(
        path,
        f"input-node name=input dim={width}",
        "output-node name=output input=Append(Offset(input,-1),input,Offset(input,1))",
    )


def decode():
    best = run(
        "nnet3-latgen-faster --acoustic-scale=0.1 --beam=15 --allow-partial=true exp/tdnn/final.mdl "
        "exp/tri1/graph/HCLG.fst ark:test.ark ark:- | lattice-best-path --acoustic-scale=0.1 ark:- ark,t:-"
    )
    rows = [line.split() for line in best.splitlines()]
    write("expected/hypotheses.txt", *(f"{key} {words(WORDS[int(n) - 1] for n in ids)}" for key, *ids in rows))
    run("compute-wer --text ark:data/test/text ark:expected/hypotheses.txt > expected/wer.txt")


def write_tables():
    gmm = "exp/tri1_ali/final.mdl"
    run(
        "sed -n 1,5p ali.txt > expected/ali_5utts.txt",
        "copy-int-vector ark:expected/ali_5utts.txt ark:- | gzip -n > expected/ali_5utts_binary.gz",
        f"ali-to-pdf {gmm} ark:expected/ali_5utts.txt ark,t:expected/ali_to_pdf_5utts.txt",
        f"show-transitions data/lang/phones.txt {gmm} | gzip -n > expected/transitions.txt.gz",
        "nnet3-subset-egs --n=3 ark:egs ark:expected/egs_3.ark",
        "nnet3-copy-egs ark:expected/egs_3.ark ark,t:expected/egs_3.txt",
    )


def write_features():
    Path("expected/feats").mkdir()
    soundfile.write("expected/feats/clip.wav", babble(4100, RATE, seed=3), RATE)
    for name, program in FEATURES.items():
        run(f"echo clip expected/feats/clip.wav | {program} --dither=0 scp:- ark:expected/feats/{name}.ark")


def write_matrices(rng):
    write("expected/matrix/text.ark", f"m {matrix_text(rng.normal(0, 9, (12, 13)).round(4))}")
    with contextlib.chdir("expected/matrix"):
        run("copy-feats ark:text.ark ark:float.ark", "compute-cmvn-stats ark:float.ark ark:double.ark")
        for form, method in (("CM", 2), ("CM2", 3), ("CM3", 5)):
            run(
                f"copy-feats --compress=true --compression-method={method} ark:float.ark ark:{form}.ark",
                f"copy-feats ark:{form}.ark ark:{form}.decoded_float.ark",
            )
        for form in ("float", "double", "CM", "CM2", "CM3"):
            run(f"copy-matrix ark:{form}.ark ark,t:{form}.values.txt")


def write_chain_model(rng):
    """A chain model with spliced and transformed features, a data folder, and its outputs in chunks of three kinds."""
    write("config", CHAIN_CONFIG + CHAIN_LSTM.format("ahead", -3) + CHAIN_LSTM.format("back", 3))
    write("topo", CHAIN_TOPOLOGY)
    tables = {"raw": {"a-1": (131, 4), "a-2": (7, 4)}, "iv": {"a-1": (14, 3), "a-2": (1, 3)}, "trans": {"a": (5, 6)}}
    for name, shapes in tables.items():
        write(name, *(f"{key} {matrix_text(rng.normal(size=shape))}" for key, shape in shapes.items()))
    write("mat", matrix_text(rng.normal(size=(5, 16)) / 4))
    write("utt2spk", "a-1 a", "a-2 a")
    write("spk2utt", "a a-1 a-2")
    write("ivector_period", 10)
    write("cmvn_opts", "--norm-vars=true")
    write("splice_opts", "--left-context=1 --right-context=2")
    run(
        "gmm-init-mono topo 5 mono.mdl tree",
        "nnet3-init config - | nnet3-am-init mono.mdl - final.mdl",
        "nnet3-am-copy --binary=false final.mdl text.mdl",
        "copy-matrix mat final.mat && copy-matrix ark:trans ark:trans.1",
        "copy-feats --compress=true ark:raw ark,scp:feats.ark,feats.scp",
        "copy-feats ark:iv ark,scp:ivectors.ark,ivector_online.scp",
        "compute-cmvn-stats --spk2utt=ark:spk2utt scp:feats.scp ark,scp:cmvn.ark,cmvn.scp",
        "apply-cmvn --norm-vars=true --utt2spk=ark:utt2spk scp:cmvn.scp scp:feats.scp ark:- "
        "| splice-feats --left-context=1 --right-context=2 ark:- ark:- | transform-feats final.mat ark:- ark:- "
        "| transform-feats --utt2spk=ark:utt2spk ark:trans.1 ark:- ark:inputs",
    )
    for subsampling, chunk, before, after in ((1, 50, 0, 0), (1, 20, 7, 4), (3, 50, 6, 3)):
        run(
            f"nnet3-compute --use-gpu=no --frame-subsampling-factor={subsampling} --frames-per-chunk={chunk} "
            f"--extra-left-context={before} --extra-right-context={after} --online-ivectors=scp:ivector_online.scp "
            f"--online-ivector-period=10 final.mdl ark:inputs ark:output_{subsampling}_{chunk}_{before}_{after}.ark"
        )
    run("rm config topo raw iv trans mat mono.mdl inputs")


def write_updates(rng):
    """Egs of three classes in five dimensions, their input transform, and networks before and after 20 updates."""
    pdfs = np.repeat(rng.integers(3, size=30), rng.integers(3, 9, size=30))
    write("feats", f"a {matrix_text(1.5 * np.eye(3, 5)[pdfs] + rng.normal(0, 0.5, (len(pdfs), 5)))}")
    write("pdfs", f"a {words(pdfs)}")
    write("topo", topology(([1, 2, 3], 1)))
    write_splicing("splice", 5)
    info = {"feat_dim": 5, "ivector_dim": 0, "left_context": 2, "right_context": 3, "frames_per_eg": 1}
    for name, number in (info | {"num_archives": 1}).items():
        write(f"egs/info/{name}", number)
    write("egs/cmvn_opts", "--norm-means=false")
    run(
        "gmm-init-mono topo 5 mono.mdl tree",
        "nnet3-get-egs --num-pdfs=3 --left-context=2 --right-context=3 --num-frames=1 ark:feats "
        "'ark:ali-to-post ark:pdfs ark:- |' ark:- | nnet3-shuffle-egs ark:- ark:egs/egs.1.ark",
        "nnet3-subset-egs --n=32 ark:egs/egs.1.ark ark:egs/valid_diagnostic.egs",
        "nnet3-merge-egs --minibatch-size=32 ark:egs/valid_diagnostic.egs ark:batch",
        "nnet3-init splice - | nnet3-acc-lda-stats --rand-prune=0 - ark:egs/egs.1.ark stats",
        "nnet-get-feature-transform lda.mat stats",
    )
    for name, (xconfig, options) in UPDATES.items():
        write_config(name, xconfig)
        run(
            # A step at rate 0 leaves the weights alone and gives the batch norms their statistics.
            f"nnet3-init {name}/final.config - | nnet3-copy --learning-rate=0 - - "
            f"| nnet3-train --use-gpu=no - ark:batch - | nnet3-am-init mono.mdl - {name}/0.mdl",
            f"nnet3-am-copy --raw --learning-rate=0.004 {name}/0.mdl - | nnet3-train --use-gpu=no "
            f"--max-param-change=0.2 {options} - 'ark:cat {'batch ' * 20}|' {name}/20.raw",
            f"rm {name}/final.config {name}/network.xconfig",
        )
    run("rm feats pdfs topo splice mono.mdl tree batch stats")


def store():
    """Keeps what the tests read: of the training set five utterances, and of the audio theirs and four for testing."""
    shutil.rmtree(OUT, ignore_errors=True)
    run(
        "sed -i -n '1,5s/wav$/flac/p' data/train/wav.scp && sed -i -n '1,4s/wav$/flac/p' data/test/wav.scp",
        "sed -i 5q data/train/{text,utt2spk,feats.scp} && rm data/*/{spk2utt,text.int}",
        "mv data/train/feats.scp five.scp && copy-feats scp:five.scp ark:five.ark",
        "copy-feats --compress=true ark:five.ark ark,scp:data/train/feats.ark,data/train/feats.scp",
    )
    for folder in ("conf", "data", "exp", "expected", "tiny", "chain", "updates"):
        shutil.copytree(folder, OUT / folder)
    (OUT / "audio").mkdir()
    for recording in run("cut -d ' ' -f 2 data/*/wav.scp").split():
        shutil.copyfile(recording, OUT / recording)


def main():
    rng = np.random.default_rng(0)
    for folder in ("expected", "chain", "updates"):
        Path(folder).mkdir()
    write("conf/mfcc.conf", "--use-energy=false", "--dither=0")
    write_data("train", [f"train{number}" for number in range(8)], 10, rng)
    write_data("test", ["test1", "test2"], 8, rng)
    write_lang()
    train_gmms()
    make_graph()
    train_networks()
    decode()
    write_tables()
    write_features()
    write_matrices(rng)
    with contextlib.chdir("chain"):
        write_chain_model(rng)
    with contextlib.chdir("updates"):
        write_updates(rng)
    store()


if __name__ == "__main__":
    os.environ["LC_ALL"] = "C"
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        main()
