"""`sayhear evaluate`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from sayhear.api.scoring import evaluate
from sayhear.base import console
from sayhear.base.results import TunedEvaluation, VoiceEvaluation
from sayhear.cli.options import (
    DATA,
    MODEL,
    add_device,
    add_graph,
    add_listing,
    add_live,
    add_search,
    add_voice,
    decoding_of,
    listing_of,
)
from sayhear.cli.output import SOME_FAILED, show

SUMMARY = "measure WER and CER of a recogniser or a voice"


def declare(parser: ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help=MODEL)
    parser.add_argument("data", nargs="+", metavar="DATA", help=DATA)
    parser.add_argument("--judge", metavar="MODEL", help="for a voice: the recogniser that listens to it")
    add_voice(parser)
    parser.add_argument("--case", action="store_true", help="count differences in letter case")
    parser.add_argument("--punctuation", action="store_true", help="count differences in punctuation")
    parser.add_argument("--marks", action="store_true", help="count optional vowel points and variant forms of letters")
    parser.add_argument("--include-trained", action="store_true", help="also use clips that the model was trained on")
    parser.add_argument("--worst", type=int, default=10, metavar="N", help="utterances to show (default: 10)")
    add_device(parser)
    add_listing(parser, default_split="test")
    add_live(parser, "hear each clip as a live stream")
    add_search(parser).add_argument(
        "--tune", action="append", metavar="DEV", help="first choose the language model's weights on this corpus"
    )
    add_graph(parser).add_argument("--log-likelihoods", metavar="ARK", help="also write them to this archive")
    parser.add_argument("--force", action="store_true", help="replace that archive even if it is not sayhear's own")


def run(options: Namespace) -> int:
    result = evaluate(
        options.model,
        options.data,
        judge=options.judge,
        vocoder=options.vocoder,
        speaker=options.speaker,
        lm=options.lm,
        tune=options.tune,
        graph=options.graph,
        decoding=decoding_of(options),
        log_likelihoods=options.log_likelihoods,
        force=options.force,
        stream=options.stream,
        look_ahead_ms=options.look_ahead,
        case=options.case,
        punctuation=options.punctuation,
        marks=options.marks,
        include_trained=options.include_trained,
        worst=options.worst,
        device=options.device,
        **listing_of(options),
    )
    lines = [
        f"WER {result.wer:.2%}  CER {result.cer:.2%}",
        f"{result.errors:,} errors in {result.words:,} words of {result.utterances:,} utterances: "
        f"{result.substitutions:,} substitutions, {result.deletions:,} deletions, {result.insertions:,} insertions",
    ]
    if isinstance(result, VoiceEvaluation):
        lines[0] += f"  (the real recordings: WER {result.recordings.wer:.2%}  CER {result.recordings.cer:.2%})"
    for origin in result.read:
        lines.append(
            console.one_line(f"Read: {origin['path']}" + (f" (split {origin['split']})" if origin["split"] else ""))
        )
    if result.trained_on:
        outcome = "Scored too" if options.include_trained else "Left out"
        lines.append(f"{outcome}: {console.counted(result.trained_on, 'clip')} that the model was trained on")
    left_out = result.left_out
    if isinstance(result, TunedEvaluation):
        tuning, left_out = result.tuning, left_out + result.tuning.left_out
        lines.append(f"Tuned: {tuning.options} (dev WER {tuning.wer:.2%}, from {tuning.wer_before:.2%})")
    for worst in result.worst:
        entry = [f"{worst.id}: {worst.errors} errors", f"  said:  {worst.reference}", f"  heard: {worst.hypothesis}"]
        lines += ["", *map(console.one_line, entry)]
    show(options, result.to_json(), *lines)
    return SOME_FAILED if left_out else 0
