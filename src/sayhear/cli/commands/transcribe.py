"""`sayhear transcribe`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from dataclasses import replace

from sayhear.cli.options import (
    MODEL,
    add_device,
    add_graph,
    add_live,
    add_search,
    add_selection,
    decoding_of,
)

SUMMARY = "turn speech into text"


def declare(parser: ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help=MODEL)
    parser.add_argument(
        "audio",
        nargs="*",
        default=[],
        metavar="AUDIO",
        help="files or folders; for a Kaldi model, files or data folders",
    )
    formats = "all but text (the default) have times; jsonl, with --stream, has partial and final text as it comes"
    parser.add_argument("--format", choices=("text", "json", "srt", "vtt", "ctm", "jsonl"), help=formats)
    parser.add_argument("--out", metavar="DIR", help="write a file for each recording")
    parser.add_argument("--force", action="store_true", help="replace files that are not sayhear's own output too")
    add_selection(parser)
    add_device(parser)
    live = add_live(parser, "print words while the audio comes; - or no AUDIO is WAV or raw samples on standard input")
    live.add_argument("--end-silence", type=float, metavar="MS", help="the pause that ends an utterance (default: 800)")
    live.add_argument("--rate", type=int, metavar="HZ", help="of raw samples (default: the model's)")
    live.add_argument("--channels", type=int, metavar="N", help="of raw samples (default: 1)")
    live.add_argument("--encoding", metavar="NAME", help="s16 (the default), s24, s32, u8, f32, f64, alaw or mulaw")
    add_search(parser).add_argument("--n-best", metavar="N", help="give the N best texts, with their scores")
    add_graph(parser)


def run(options: Namespace) -> int:
    from sayhear.audio import Selection
    from sayhear.cli import live, transcripts
    from sayhear.commands.load import LoadOptions, load_recognizer

    transcripts.settle_format(options)
    selection = Selection(options.channel, options.track)
    companions = LoadOptions(graph=options.graph, decoding=decoding_of(options), lm=options.lm)
    if options.stream:
        companions.refuse_for_stream()
        return live.transcribe(options, companions, selection)
    live.refuse_without_stream(options)
    recognizer = load_recognizer(options.model, options.device, replace(companions, look_ahead=options.look_ahead))
    return transcripts.transcribe(options, recognizer, selection)
