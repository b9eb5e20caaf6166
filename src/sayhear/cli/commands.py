"""Each command: one Python call, and its result as text or JSON."""

from __future__ import annotations

import json
import re
import shlex
from argparse import Namespace
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from sayhear import api, console
from sayhear.cli.texts import text_to_speak
from sayhear.results import DryRun, TrainResult, TunedEvaluation, VoiceEvaluation

_SOME_FAILED = 1
# The options of decoding with a graph: what each takes, and its help.
DECODING = {
    "acoustic_scale": ("X", "the weight of the model against the graph (default: 0.1, or 1 for a chain model)"),
    "max_active": ("N", "the most paths that are followed at once (default: 7000)"),
    "frames_per_chunk": ("N", "run the network in chunks (default: whole, or 50 with i-vectors)"),
    "extra_left_context": ("N", "frames that warm a recurrence up before each chunk"),
    "extra_right_context": ("N", "the same after each chunk"),
    "feature_config": ("FILE", "compute features from audio as this says, such as conf/mfcc.conf"),
    "ivectors": ("DIR", "the data's ivector_online.scp and ivector_period"),
    "transforms": ("DIR", "the data's speaker transforms, trans.N or raw_trans.N"),
}
# The same for a beam search.
SEARCH = {
    "lm_weight": ("X", "the weight of the language model (default: 0.5)"),
    "word_bonus": ("X", "added to the score for each word (default: 1.5)"),
    "unknown_penalty": ("X", "taken off for each word that the language model lacks (default: 5)"),
    "boost_file": ("FILE", "phrases to favour, one on each line"),
    "boost_weight": ("X", "added for each word of a boosted phrase (default: 5)"),
    "beam": ("N", "wider is slower and surer (default: 16 hypotheses; for a Kaldi model, a threshold of 15)"),
    "beam_threshold": ("X", "drop hypotheses that score this far below the best (default: 15)"),
}


def _decoding(options: Namespace) -> dict[str, Any]:
    names = (*DECODING, *SEARCH, "boost", "n_best")
    return {name: value for name in names if (value := getattr(options, name, None)) is not None}


def _show(options: Namespace, value: Any, *lines: str) -> None:
    if options.json:
        print(json.dumps(value, indent=2))
    else:
        print(console.printable("\n".join(lines)))


def _rates(metrics: Mapping[str, float], prefix: str = "") -> str:
    return f"WER {metrics[f'{prefix}wer']:.1%}, CER {metrics[f'{prefix}cer']:.1%}"


def _trained(result: TrainResult) -> str:
    speed = result.audio_seconds / max(result.train_seconds, 1e-9)
    took = console.clock(result.train_seconds)
    return f"Trained {result.steps:,} steps in {took}, at {speed:.1f} s of audio per second."


def demo(options: Namespace) -> int:
    result = api.demo(options.out, minutes=options.minutes, device=options.device)
    _show(
        options,
        result.to_json(),
        _trained(result),
        f"On synthetic voices that it has not heard: {_rates(result.metrics)}.",
        "",
        f"$ sayhear transcribe {shlex.quote(str(result.model))} {shlex.quote(result.example.audio or '')}",
        result.example.text,
    )
    console.say(
        "\nThis model knows only the demo's synthetic voices and few words. To train on your own recordings:\n"
        "  sayhear train asr-small --data YOUR_CORPUS --minutes 10 --out runs/mine"
    )
    return 0


def check(options: Namespace) -> int:
    overrides = [item for item in options.inputs[1:] if re.match(r"~\w|[^=/]+=", item) and not Path(item).exists()]
    data = [item for item in options.inputs if item not in overrides]
    report = api.check(data, options.recipe, init=options.init, steps=options.steps, overrides=overrides)
    if options.json:
        _show(options, report.to_json(options.list))
    else:
        _show(options, None, report.to_text(options.list))
    return _SOME_FAILED if report.problems else 0


def _plan_lines(plan: DryRun) -> list[str]:
    symbols = f" ({plan.symbols} symbols)" if plan.symbols else ""
    return [
        f"parameters  {plan.parameters:,}{symbols}, on {plan.device} in {plan.precision}",
        f"utterances  {plan.utterances:,} usable; {plan.train_utterances:,} to train on "
        f"({console.clock(plan.seconds)}), {plan.valid_utterances:,} to validate",
        f"steps       {plan.steps:,} ({plan.epochs:,.1f} epochs, {plan.padding:.1%} padding)",
        f"peak rate   {plan.peak_lr:.4g}",
        f"warm-up     {plan.warmup_share:.1%} of the run",
        f"warnings    {len(plan.warnings)}",
        *(f"no effect   {key}: {reason}" for key, reason in plan.ignored.items()),
    ]


def train(options: Namespace) -> int:
    result = api.train(
        options.recipe,
        options.data,
        valid=options.valid,
        init=options.init,
        out=options.out,
        steps=options.steps,
        minutes=options.minutes,
        save_every=options.save_every,
        seed=options.seed,
        device=options.device,
        overrides=options.overrides,
        dry_run=options.dry_run,
    )
    return _show_run(options, result)


def nnet3(options: Namespace) -> int:
    from sayhear.workflows.nnet3 import nnet3

    return _show_run(options, nnet3(options.flags, options.dry_run))


def _show_run(options: Namespace, result: TrainResult | DryRun) -> int:
    from sayhear.training.launch import launched

    if (place := launched()) and place[0]:  # the first process speaks for all
        return 0
    if isinstance(result, DryRun):
        _show(options, result.to_json(), *_plan_lines(result))
        return 0
    splits = {"Validation": "", "Test": "test_"}
    scores = [
        f"{name}: {_rates(result.metrics, key)}." for name, key in splits.items() if f"{key}wer" in result.metrics
    ]
    if "seen_loss" in (metrics := result.metrics) and "loss" in metrics:
        accuracy = f", frame accuracy {metrics['accuracy']:.1%}" if "accuracy" in metrics else ""
        scores.append(f"Validation: loss {metrics['loss']:.3f}{accuracy}.")
    if "chance" in metrics:
        scores.append(
            f"Validation: accuracy {metrics['accuracy']:.1%} (chance {metrics['chance']:.1%}), "
            f"codebook perplexity {metrics['perplexity']:.0f}."
        )
    if "likelihood_loss" in metrics:
        scores.append(f"Validation: loss {metrics['loss']:.3f}. Samples: {result.run / 'samples'}")
    _show(options, result.to_json(), _trained(result), *scores, f"Model: {result.model}")
    return 0


def evaluate(options: Namespace) -> int:
    result = api.evaluate(
        options.model,
        options.data,
        judge=options.judge,
        vocoder=options.vocoder,
        speaker=options.speaker,
        lm=options.lm,
        tune=options.tune,
        graph=options.graph,
        decoding=_decoding(options),
        log_likelihoods=options.log_likelihoods,
        stream=options.stream,
        look_ahead_ms=options.look_ahead,
        case=options.case,
        punctuation=options.punctuation,
        worst=options.worst,
        device=options.device,
    )
    lines = [
        f"WER {result.wer:.2%}  CER {result.cer:.2%}",
        f"{result.errors:,} errors in {result.words:,} words of {result.utterances:,} utterances: "
        f"{result.substitutions:,} substitutions, {result.deletions:,} deletions, {result.insertions:,} insertions",
    ]
    if isinstance(result, VoiceEvaluation):
        lines[0] += f"  (the real recordings: WER {result.recordings.wer:.2%}  CER {result.recordings.cer:.2%})"
    left_out = result.left_out
    if isinstance(result, TunedEvaluation):
        tuning, left_out = result.tuning, left_out + result.tuning.left_out
        lines.append(f"Tuned: {tuning.options} (dev WER {tuning.wer:.2%}, from {tuning.wer_before:.2%})")
    for worst in result.worst:
        entry = [f"{worst.id}: {worst.errors} errors", f"  said:  {worst.reference}", f"  heard: {worst.hypothesis}"]
        lines += ["", *map(console.one_line, entry)]
    _show(options, result.to_json(), *lines)
    return _SOME_FAILED if left_out else 0


def transcribe(options: Namespace) -> int:
    from sayhear.cli import live, transcripts
    from sayhear.workflows.load import Companions, load_recognizer

    transcripts.settle_format(options)
    companions = Companions(graph=options.graph, decoding=_decoding(options), lm=options.lm)
    if options.stream:
        companions.refuse_for_stream()
        return live.transcribe(options, companions)
    live.refuse_without_stream(options)
    recognizer = load_recognizer(options.model, options.device, replace(companions, look_ahead=options.look_ahead))
    return transcripts.transcribe(options, recognizer)


def speak(options: Namespace) -> int:
    with text_to_speak(options.text, options.file) as text:
        from sayhear.workflows.load import Companions, load_voice

        voice = load_voice(options.model, options.device, Companions(options.vocoder, options.lexicon))
        settings = {name: getattr(options, name) for name in ("speed", "temperature", "speaker", "seed")}
        result = voice.speak_to(options.out, text, **settings)
    _show(options, result.to_json(), f"Wrote {result.seconds:,.1f} s to {result.audio}")
    return 0


def import_model(options: Namespace) -> int:
    folder = api.import_model(options.source, options.out)
    _show(options, {"model": str(folder)}, f"Model: {folder}")
    return 0


def export(options: Namespace) -> int:
    folder = api.export(options.model, options.to, options.out)
    _show(options, {"model": str(folder)}, f"Model: {folder}")
    return 0


def lm(options: Namespace) -> int:
    result = api.lm(options.text, options.out, order=options.order, case=options.case)
    counts = ", ".join(console.counted(count, f"{length}-gram") for length, count in enumerate(result.ngrams, 1))
    read = f"{console.counted(result.words, 'word')} in {console.counted(result.sentences, 'sentence')}"
    _show(options, result.to_json(), f"{read} gave {counts}.", f"Language model: {result.lm}")
    return 0


def report(options: Namespace) -> int:
    page = api.report(options.run)
    _show(options, {"report": str(page)}, f"Report: {page}")
    return 0


def pack(options: Namespace) -> int:
    result = api.pack(options.data, options.out, shards=options.shards)
    for note in [*result.warnings, *map(str, result.problems)]:
        console.warn(note)
    clips = f"{result.clips:,} clips ({console.clock(result.seconds)})"
    _show(options, result.to_json(), f"Packed {clips} into {result.shards} shards in {result.folder}")
    return _SOME_FAILED if any(problem.kind != "wrong-duration" for problem in result.problems) else 0
