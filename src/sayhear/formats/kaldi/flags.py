"""The flags of Kaldi's nnet3 training scripts. Nothing heavy is imported, as the command's help is made from them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from sayhear.base.errors import SayhearError, suggest


class Flag(NamedTuple):
    metavar: str
    meaning: str
    key: str = ""  # the recipe's key, if the value goes there unchanged
    idle: bool = False  # it has no effect here, for the reason that `meaning` gives


def _idle(metavar: str, reason: str) -> Flag:
    return Flag(metavar, reason, idle=True)


_OPTIMIZATION = "trainer.optimization."
_NO_EGS = "no egs are written"

FLAGS = {
    "feat-dir": Flag("DIR", "the data folder"),
    "ali-dir": Flag("DIR", "its alignments, with their final.mdl", "data.alignments"),
    "lang": Flag("DIR", "its phones.txt must be that of the alignments", "data.lang"),
    "dir": Flag("DIR", "holds configs/network.xconfig, and takes the run and final.mdl", "out"),
    "targets-scp": Flag("FILE", "train final.raw on these, in place of --ali-dir", "data.targets"),
    "use-dense-targets": Flag("BOOL", "they are matrices, not posteriors (default: as found)", "data.dense_targets"),
    "raw": Flag("BOOL", "train final.raw on --ali-dir (default: false)", "network.raw"),
    "feat.online-ivector-dir": Flag("DIR", "i-vectors to feed beside the features", "data.ivectors"),
    "feat.cmvn-opts": Flag("OPTS", "--norm-means (default: true) and --norm-vars (false), or the input model's"),
    "egs.frames-per-eg": Flag("N", "labels in a chunk (default: 8)"),
    "egs.chunk-width": Flag("N", "the same for a recurrent network (default: 20)"),
    "egs.chunk-left-context": Flag("N", "frames that warm a recurrence up (default: 40)", "chunks.left_context"),
    "egs.chunk-right-context": Flag("N", "the same for one that runs backwards (default: 0)", "chunks.right_context"),
    "egs.chunk-left-context-initial": Flag("N", "for an utterance's first chunk", "chunks.left_context_initial"),
    "egs.chunk-right-context-final": Flag("N", "for its last chunk", "chunks.right_context_final"),
    "egs.transform_dir": Flag("DIR", "speaker transforms to apply", "data.transforms"),
    "egs.dir": Flag("DIR", "train on these egs", "data.egs"),
    "egs.opts": Flag("OPTS", "options of get_egs.sh, such as --num-utts-subset"),
    "egs.stage": _idle("N", _NO_EGS),
    "egs.cmd": _idle("CMD", _NO_EGS),
    "nj": _idle("N", _NO_EGS),
    "trainer.srand": Flag("N", "the seed (default: 0)", "seed"),
    "trainer.num-epochs": Flag("X", "passes over the data (default: 8)", "trainer.epochs"),
    "trainer.input-model": Flag("MODEL", "start from this network, and read no configs", "init"),
    "trainer.samples-per-iter": Flag("N", "chunks in an archive (default: 400000, or 20000)", "chunks.per_archive"),
    "trainer.shuffle-buffer-size": _idle("N", "each job's data is shuffled as a whole"),
    "trainer.add-layers-period": Flag("N", "grow by a layer every N iterations", "network.add_layers_every"),
    "trainer.max-param-change": Flag("X", "the longest update, or 0 (default: 2)", "trainer.max_change"),
    "trainer.lda.rand-prune": Flag("X", "use one frame in X (default: 4)", "learning.transform_thinning"),
    "trainer.lda.max-lda-jobs": Flag("N", "of at most N archives (default: 10)", "learning.transform_archives"),
    "trainer.presoftmax-prior-scale-power": Flag("X", "(default: -0.25)", "learning.presoftmax_power"),
    "trainer.dropout-schedule": Flag("TEXT", "such as 0,0@0.20,0.1@0.50,0", "trainer.dropout_schedule"),
    "trainer.dropout-per-frame": Flag("BOOL", "drop whole frames", "trainer.dropout_per_frame"),
    "trainer.prior-subset-size": Flag("N", "frames for the priors (default: 20000),"),
    "trainer.num-jobs-compute-prior": Flag("N", "times this (default: 10)"),
    "trainer.rnn.num-chunk-per-minibatch": Flag("N", "for a recurrent network (default: 100)", "chunks.batch_chunks"),
    "trainer.deriv-truncate-margin": Flag("N", "how far gradients pass the context (8)", "learning.gradient_margin"),
    "trainer.natural-gradient": Flag("BOOL", "false trains with plain SGD", "learning.natural_gradient"),
    "trainer.processes": Flag("N", "that share the jobs (default: by the cores)", "trainer.averaging.processes"),
    "trainer.threads": Flag("N", "of one job (default: cores / final jobs)", "trainer.averaging.threads"),
    "trainer.add-option": Flag("OPTS", "for nnet3-train; those that tune its speed and logs are accepted"),
    "trainer.compute-per-dim-accuracy": _idle("BOOL", "only the overall accuracy is reported"),
    f"{_OPTIMIZATION}minibatch-size": Flag("N", "labels in a batch (default: 512)", "chunks.batch_labels"),
    f"{_OPTIMIZATION}initial-effective-lrate": Flag("X", "(default: 0.0003)", "optimizer.lr"),
    f"{_OPTIMIZATION}final-effective-lrate": Flag("X", "(default: 0.00003)", "schedule.final_lr"),
    f"{_OPTIMIZATION}num-jobs-initial": Flag("N", "(default: 1)", "trainer.averaging.jobs_initial"),
    f"{_OPTIMIZATION}num-jobs-final": Flag("N", "(default: 8)", "trainer.averaging.jobs_final"),
    f"{_OPTIMIZATION}num-jobs-step": Flag("N", "(default: 1)", "trainer.averaging.jobs_step"),
    f"{_OPTIMIZATION}momentum": Flag("X", "(default: 0, or 0.5 for a recurrent network)", "optimizer.momentum"),
    f"{_OPTIMIZATION}shrink-value": Flag("X", "(default: 0.99 for a recurrent network)", "learning.shrink"),
    f"{_OPTIMIZATION}shrink-saturation-threshold": Flag("X", "(default: 0.4)", "learning.shrink_above_saturation"),
    f"{_OPTIMIZATION}proportional-shrink": Flag("X", "(default: 0)", "learning.proportional_shrink"),
    f"{_OPTIMIZATION}max-models-combine": Flag("N", "(default: 20)", "trainer.combine.max_models"),
    f"{_OPTIMIZATION}max-objective-evaluations": Flag("N", "(default: 30)", "trainer.combine.max_evaluations"),
    f"{_OPTIMIZATION}do-final-combination": Flag("BOOL", "(default: true)"),
    f"{_OPTIMIZATION}combine-sum-to-one-penalty": _idle("X", "models are combined with equal weights"),
    f"{_OPTIMIZATION}backstitch-training-scale": Flag("X", "(default: 0)", "trainer.backstitch.scale"),
    f"{_OPTIMIZATION}backstitch-training-interval": Flag("N", "(default: 1)", "trainer.backstitch.every_steps"),
    "compute-average-posteriors": _idle("BOOL", "a raw network's post.final.vec is always written"),
    "stage": Flag("N", "go on from N.mdl; 0 starts again (default, or below 0: resume)"),
    "exit-stage": Flag("N", "stop before this iteration"),
    "cmd": Flag("CMD", "run.pl; several machines take torchrun"),
    "use-gpu": Flag("BOOL", "or wait (default: a GPU if there is one)"),
    "cleanup": Flag("BOOL", "remove the models of past iterations (default: true)", "cleanup.enabled"),
    "cleanup.preserve-model-interval": Flag("N", "but for every Nth (default: 100)", "cleanup.keep_every"),
    "cleanup.remove-egs": _idle("BOOL", _NO_EGS),
    "reporting.email": Flag("ADDRESS", "mail progress and failures there"),
    "reporting.interval": Flag("X", "the share of the run between mails; 0 is failures only (default: 0.1)"),
    "reporting.smtp": Flag("URL", "the mail server, as smtp://HOST:PORT (default: $SAYHEAR_SMTP)"),
    "background-polling-time": _idle("X", "nothing runs in the background"),
}
OTHER_NAMES = {
    "trainer.max-models-combine": f"{_OPTIMIZATION}max-models-combine",
    "egs.transform-dir": "egs.transform_dir",
}
_RETIRED = {
    "trainer.rnn.num-bptt-steps": "give --trainer.deriv-truncate-margin, the frames beyond the network's context "
    "to which gradients pass"
}


def _resolve(written: str) -> str:
    """The flag that `written` names. As in Kaldi, any unambiguous prefix is accepted."""
    names = {name: name for name in FLAGS} | OTHER_NAMES
    meant = {names[written]} if written in names else {flag for name, flag in names.items() if name.startswith(written)}
    if len(meant) != 1:
        fix = _RETIRED.get(written) or suggest(f"--{written}", (f"--{name}" for name in meant or FLAGS))
        raise SayhearError(
            f"--{written[:60]} is no flag of nnet3; {fix if len(fix) < 200 else 'see `sayhear nnet3 --help`'}"
        )
    return meant.pop()


def parse_flags(arguments: Sequence[str]) -> dict[str, str]:
    """Every flag takes a value, which may itself begin with dashes. An empty one means that the flag is unset."""
    given: dict[str, str] = {}
    rest = iter(arguments)
    for argument in rest:
        if not argument.startswith("--"):
            raise SayhearError(f"'{argument[:60]}' belongs to no flag; put a value with spaces in quotes")
        written, sign, attached = argument[2:].partition("=")
        name = _resolve(written)
        value = attached if sign else next(rest, None)
        if value is None or (not sign and value[2:].partition("=")[0] in FLAGS and not name.endswith("opts")):
            raise SayhearError(f"--{name} needs a value; add one")
        given[name] = f"{given.get(name, '')} {value}" if name == "trainer.add-option" else value
    return {name: value.strip() for name, value in given.items() if value.strip()}
