"""The Python calls. Each imports what it needs when it is called, so that the light ones start quickly."""

from __future__ import annotations

import os
import time
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, overload

from sayhear.arguments import Data, Overrides, PathLike, paths_of
from sayhear.errors import SayhearError
from sayhear.files import require_free
from sayhear.results import DemoResult, DryRun, Evaluation, LanguageModelResult, TrainResult

if TYPE_CHECKING:
    from sayhear.data.corpus import Corpus
    from sayhear.data.report import CheckReport
    from sayhear.data.shards import PackResult
    from sayhear.inference.hybrid import HybridRecognizer
    from sayhear.inference.recognizer import Recognizer
    from sayhear.inference.voice import Voice


def _read(data: Data) -> Corpus:
    from sayhear.data.readers import read_corpus

    return read_corpus(paths_of(data))


def load(
    model: PathLike,
    *,
    device: str | None = None,
    vocoder: PathLike | None = None,
    lexicon: PathLike | None = None,
    lm: PathLike | None = None,
    graph: PathLike | None = None,
    decoding: Mapping[str, Any] | None = None,
    look_ahead_ms: float | None = None,
) -> Any:
    """A `Recognizer`, a `HybridRecognizer` or a `Voice`, whichever the model is. The device is a GPU if there is one.

    `model` is a model or run folder, a `.nemo` file, a Kaldi model, a fairseq or Coqui checkpoint, or a Hugging Face
    folder or name. A voice may be given a HiFi-GAN `vocoder`, and a `lexicon` file that adds to its own. A Kaldi model
    needs a `graph` to find words, and takes `decoding` settings such as {"beam": 12}. A Conformer that was trained with
    several look-aheads uses its first, or `look_ahead_ms`. A CTC model decodes with a beam search if it is given an
    ARPA file as `lm`, or `decoding` settings such as {"beam": 32, "boost": ["Ada Lovelace"], "n_best": 5}.
    """
    from sayhear.workflows import load as workflow

    return workflow.load(model, device, workflow.Companions(vocoder, lexicon, graph, decoding, look_ahead_ms, lm))


def import_model(source: PathLike, out: PathLike) -> Path:
    """Write any model, a pre-trained one too, as a model folder, which must be new or empty."""
    from sayhear.workflows import export as workflow

    workflow.import_model(source, Path(out))
    return Path(out).absolute()


def export(model: PathLike, to: str, out: PathLike) -> Path:
    """Write a model in another tool's format, "huggingface" or "kaldi", into a new or empty folder."""
    from sayhear.workflows import export as workflow

    workflow.export(model, to, Path(out))
    return Path(out).absolute()


@overload
def train(
    recipe: PathLike, data: Data | None = None, *, valid: Data | None = None, init: PathLike | None = None,
    out: PathLike | None = None, steps: int | None = None, minutes: float | None = None,
    save_every: int | None = None, seed: int | None = None, device: str | None = None,
    overrides: Overrides = (), dry_run: Literal[False] = False,
) -> TrainResult: ...  # fmt: skip
@overload
def train(
    recipe: PathLike, data: Data | None = None, *, valid: Data | None = None, init: PathLike | None = None,
    out: PathLike | None = None, steps: int | None = None, minutes: float | None = None,
    save_every: int | None = None, seed: int | None = None, device: str | None = None,
    overrides: Overrides = (), dry_run: Literal[True],
) -> DryRun: ...  # fmt: skip
def train(
    recipe: PathLike,
    data: Data | None = None,
    *,
    valid: Data | None = None,
    init: PathLike | None = None,
    out: PathLike | None = None,
    steps: int | None = None,
    minutes: float | None = None,
    save_every: int | None = None,
    seed: int | None = None,
    device: str | None = None,
    overrides: Overrides = (),
    dry_run: bool = False,
) -> TrainResult | DryRun:
    """Train or fine-tune from a preset's name, a recipe, or a NeMo or Coqui config. The same call again resumes.

    `overrides` are "KEY=VALUE" strings, or a mapping from dotted keys to values.
    """
    started = time.monotonic()
    from sayhear.workflows import train as workflow
    from sayhear.workflows.recipes import Options, load_recipe

    options = Options(data, valid, init, out, steps, minutes, save_every, seed, device)
    loaded = load_recipe(recipe, options, overrides)
    return workflow.dry_run(loaded) if dry_run else workflow.train(loaded, started)


def evaluate(
    model: PathLike | Recognizer | HybridRecognizer | Voice,
    data: Data,
    *,
    judge: PathLike | Recognizer | HybridRecognizer | None = None,
    vocoder: PathLike | None = None,
    speaker: str | None = None,
    lm: PathLike | None = None,
    tune: Data | None = None,
    graph: PathLike | None = None,
    decoding: Mapping[str, Any] | None = None,
    log_likelihoods: PathLike | None = None,
    stream: bool = False,
    look_ahead_ms: float | None = None,
    case: bool = False,
    punctuation: bool = False,
    worst: int = 10,
    device: str | None = None,
) -> Evaluation:
    """WER and CER, with the `worst` utterances. Case and punctuation count only if asked for.

    A voice speaks the corpus's texts to the recogniser `judge`, and the result is a `VoiceEvaluation`.
    A Kaldi model takes `graph` and `decoding` as in `load`, and can write its `log_likelihoods` as an archive.
    A CTC model takes `lm` and `decoding` as in `load`. The language model's weights can first be chosen on the dev set
    `tune`, and the result is then a `TunedEvaluation`.
    With `stream`, a recogniser hears each clip as a live stream.
    """
    from sayhear.inference.hybrid import HybridRecognizer
    from sayhear.inference.voice import Voice
    from sayhear.workflows import evaluate as workflow
    from sayhear.workflows import hybrid
    from sayhear.workflows import load as loading
    from sayhear.workflows.scores import Scores

    scores, search = Scores(case, punctuation, worst), loading.Companions(graph=graph, decoding=decoding, lm=lm)
    if "n_best" in (decoding or {}):
        raise SayhearError("only the best text is scored; leave --n-best out, or give it to `sayhear transcribe`")
    if stream:
        search.refuse_for_stream(*["tune"] * (tune is not None))
    search = search if stream else replace(search, look_ahead=look_ahead_ms)
    judge_to_load = isinstance(judge, str | os.PathLike)  # the graph is then the judge's
    if isinstance(model, str | os.PathLike):
        model = loading.load(model, device, replace(loading.Companions() if judge_to_load else search, vocoder=vocoder))
    elif device is not None or vocoder is not None or (search.given and not judge_to_load):
        raise SayhearError(
            "the model is already loaded; give its device, vocoder, lm, graph, decoding or look-ahead to sayhear.load"
        )
    if log_likelihoods is not None and not isinstance(model, HybridRecognizer):
        raise SayhearError("--log-likelihoods are those of a Kaldi model, and this is none; leave it out")
    if tune is not None and isinstance(model, Voice | HybridRecognizer):
        raise SayhearError("--tune is for a CTC recogniser, and this is none; leave it out")
    if stream and isinstance(model, Voice | HybridRecognizer):
        raise SayhearError("--stream is for a CTC recogniser, and this is none; leave it out")
    if isinstance(model, Voice):
        if judge is None or isinstance(judge, Voice):
            raise SayhearError("a voice is scored by a recogniser that listens to it; add --judge RECOGNISER")
        if isinstance(judge, str | os.PathLike):
            judge = loading.load_recognizer(judge, device, search)
        return workflow.evaluate_voice(model, judge, _read(data), speaker, scores)
    if judge is not None or speaker is not None:
        raise SayhearError("--judge and --speaker are for scoring a voice, and this is a recogniser; leave them out")
    if isinstance(model, HybridRecognizer):
        return hybrid.evaluate(model, data, scores, log_likelihoods)
    if tune is not None:
        return workflow.evaluate_tuned(model, _read(data), _read(tune), scores)
    return workflow.evaluate(model, _read(data), scores, stream, look_ahead_ms)


def check(
    data: Data,
    recipe: PathLike | None = None,
    *,
    init: PathLike | None = None,
    steps: int | None = None,
    overrides: Overrides = (),
) -> CheckReport:
    """Decode every clip and find every problem. With a `recipe`, check the data against its model too."""
    if recipe is not None:
        from sayhear.workflows.check import check_against
        from sayhear.workflows.recipes import Options, load_recipe

        nowhere = os.devnull  # there is no run, so a config's keys for resuming one do not apply
        return check_against(load_recipe(recipe, Options(data=data, init=init, steps=steps, out=nowhere), overrides))
    if init is not None or steps is not None or overrides:
        raise SayhearError("--init, --steps and KEY=VALUE describe a training run; add --recipe RECIPE")

    from sayhear.data.checks import verify
    from sayhear.data.report import CheckReport

    return CheckReport.of(verify(_read(data)))


def pack(data: Data, out: PathLike, *, shards: int | None = None) -> PackResult:
    """Write a corpus as tar shards, which NeMo reads too, into a new or empty folder."""
    from sayhear.data import shards as writer

    require_free(Path(out))
    return writer.pack(_read(data), Path(out), shards=shards)


def lm(text: Data, out: PathLike, *, order: int = 3, case: bool = False) -> LanguageModelResult:
    """Write a Kneser-Ney language model of text files or corpora as an ARPA file. Case is kept only if asked for."""
    from sayhear.workflows import language_model

    return language_model.build(paths_of(text), Path(out), order, case)


def report(run: PathLike) -> Path:
    """Write the one page that shows a run, from its folder alone, and return its path."""
    from sayhear.workflows import run_report

    return run_report.report(Path(run))


def demo(out: PathLike | None = None, *, minutes: float | None = None, device: str | None = None) -> DemoResult:
    """Speak a small synthetic corpus, train on it, and score the model on voices that it has not heard."""
    from sayhear.workflows.demo import run_demo

    return run_demo(Path(out or "runs/demo"), minutes, device)
