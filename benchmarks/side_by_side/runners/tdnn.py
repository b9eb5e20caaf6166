"""Training a TDNN on AN4, with `sayhear nnet3` or with Kaldi's own programs, and its WER.

The recipe folder holds data/train, data/test, exp/tri1_ali, exp/tri1/graph and, in exp/tdnn, configs/ and lda.mat.
Kaldi's time leaves out the input transform and its script's own work.
"""

import contextlib
import itertools
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import sayhear
from sayhear import cli
from sayhear.training.averaging import AveragingConfig, RoundPlan, Visits
from sayhear.training.optim.schedules import Curve
from side_by_side.meter import Meter

DROPOUT = "0,0@0.20,0.1@0.50,0"
FLAGS = f"""--use-gpu=no --trainer.num-epochs=4 --trainer.samples-per-iter=20000 --trainer.dropout-schedule={DROPOUT}
--trainer.optimization.num-jobs-final=2 --trainer.optimization.minibatch-size=256
--trainer.optimization.initial-effective-lrate=0.0015 --trainer.optimization.final-effective-lrate=0.00015
--trainer.num-jobs-compute-prior=1 --trainer.prior-subset-size=10000 --cleanup.preserve-model-interval=10
--feat-dir=data/train --ali-dir=exp/tri1_ali --lang=data/lang --dir=out"""
GET_EGS = "nnet3-get-egs --num-pdfs=480 --left-context=13 --right-context=9 --num-frames=8"
PREPARATION = f"""
apply-cmvn --utt2spk=ark:data/train/utt2spk scp:data/train/cmvn.scp scp:data/train/feats.scp ark,scp:f.ark,f.scp
gunzip -c exp/tri1_ali/ali.*.gz | ali-to-pdf exp/tri1_ali/final.mdl ark:- ark:- | ali-to-post ark:- ark,scp:p.ark,p.scp
awk 'NR % 24' f.scp | {GET_EGS} scp:- scp:p.scp ark:- | nnet3-shuffle-egs ark:- ark:all.egs
awk 'NR % 24 == 0' f.scp | {GET_EGS} scp:- scp:p.scp ark:- | nnet3-subset-egs --n=1250 ark:- ark:valid.egs
nnet3-copy-egs ark:all.egs ark:0.egs ark:1.egs
nnet3-subset-egs --n=1250 ark:all.egs ark:seen.egs
nnet3-subset-egs --n=7500 ark:all.egs ark:combine.egs
sed s,configs/lda.mat,lda.mat, exp/tdnn/configs/final.config | nnet3-init - 0.raw
"""
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


def shell(*commands):
    for command in commands:
        subprocess.run(
            ["bash", "-o", "pipefail", "-c", command], check=True, capture_output=True, env=os.environ | ONE_THREAD
        )


def merged(name, size):
    return f"'ark:nnet3-merge-egs --minibatch-size=1:{size} ark:{name}.egs ark:- |'"


def with_kaldi():
    shell(*PREPARATION.strip().splitlines())
    plan = RoundPlan(AveragingConfig(jobs_final=2), Visits(1, 1, 16), 4)
    for own in plan.rest():
        rate, number = own.jobs * 0.0015 * 0.1 ** (1 if own.last else own.done), own.index
        edit = f"set-dropout-proportion name=* proportion={Curve.parse(DROPOUT).at(own.done)}"
        jobs = [
            f"nnet3-copy-egs --frame={(visit // 2 + visit % 2 + 1) % 8} ark:{visit % 2}.egs ark:- | "
            f"nnet3-shuffle-egs --buffer-size=5000 --srand={number} ark:- ark:- | "
            f"nnet3-merge-egs --minibatch-size={256 >> own.new_layers} ark:- ark:- | "
            f"nnet3-train --use-gpu=no --max-param-change={2 ** (0.5 if own.new_layers else 1)} "
            f"\"nnet3-copy --learning-rate={rate} --edits='{edit}' {number}.raw - |\" ark:- job{job}.raw"
            for job, visit in enumerate(range(own.first_visit, own.first_visit + own.jobs))
        ]
        scoring = [f"nnet3-compute-prob {number}.raw {merged(name, 64)}" for name in ("valid", "seen")]
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(shell, [*jobs, *scoring]))
        shell(f"nnet3-average {' '.join(f'job{job}.raw' for job in range(own.jobs))} {number + 1}.raw")
    models = " ".join(f"{number}.raw" for number in reversed(plan.to_combine(20)))
    shell(
        f"nnet3-combine --use-gpu=no {models} {merged('combine', 256)} combined.raw",
        f"nnet3-compute-from-egs --use-gpu=no --apply-exp combined.raw {merged('seen', 128)} ark:- | "
        "matrix-sum-rows ark:- ark:- | vector-sum ark:- priors.vec",
        "nnet3-am-init exp/tri1_ali/final.mdl combined.raw - | nnet3-am-adjust-priors - priors.vec out/final.mdl",
    )


def with_sayhear(seed):
    subprocess.run([sys.executable, "-m", "sayhear", "nnet3", *FLAGS.split(), f"--trainer.srand={seed}"], check=True)


def train(meter, seed):
    shutil.copytree("exp/tdnn/configs", "out/configs", copy_function=shutil.copyfile)
    Path("out/cmvn_opts").touch()
    epoch_seconds = sum(map(int, Path("data/train/utt2num_frames").read_text().split()[1::2])) / 100
    if meter.counting:  # in this process, and so with one job
        flags = FLAGS.replace("epochs=4", "epochs=1").replace("jobs-final=2", "jobs-final=1")
        assert cli.main(["nnet3", *flags.split()]) == 0
        return epoch_seconds, {}
    started, before = time.monotonic(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    with_kaldi() if meter.settings.tool == "kaldi" else with_sayhear(seed)
    figures = {"seconds": time.monotonic() - started}
    figures["cpu_seconds"] = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
    figures["wer"] = sayhear.evaluate("out/final.mdl", "data/test", graph="exp/tri1/graph").wer
    return 4 * epoch_seconds, figures


def main():
    meter = Meter()
    for seed in itertools.count():
        with tempfile.TemporaryDirectory(dir=".") as scratch, contextlib.chdir(scratch):
            for name in ("data", "exp"):
                Path(name).symlink_to(Path(meter.settings.recipe, name))
            audio_seconds, figures = train(meter, seed)
        meter.did(audio_seconds, **figures)


main()
