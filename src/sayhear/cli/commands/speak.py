"""`sayhear speak`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from sayhear.cli.options import (
    add_device,
    add_voice,
)
from sayhear.cli.output import show
from sayhear.cli.texts import text_to_speak

SUMMARY = "turn text into speech"


def declare(parser: ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a voice: a model or run folder, or a Coqui checkpoint")
    parser.add_argument("text", nargs="?", metavar="TEXT", help="what to say; - or nothing reads standard input")
    parser.add_argument("--file", metavar="TEXTFILE", help="say what this file holds")
    parser.add_argument("--out", required=True, metavar="FILE", help="a .wav, .flac, .mp3 or .ogg file")
    add_voice(parser)
    parser.add_argument("--speed", type=float, default=1.0, metavar="X", help="2 is twice as fast (default: 1)")
    parser.add_argument("--temperature", type=float, metavar="T", help="0 is most even (default: the voice's own)")
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="another gives another take (default: 0)")
    parser.add_argument("--lexicon", metavar="FILE", help="pronunciations, on top of the voice's own")
    add_device(parser)


def run(options: Namespace) -> int:
    with text_to_speak(options.text, options.file) as text:
        from sayhear.workflows.load import Companions, load_voice

        voice = load_voice(options.model, options.device, Companions(options.vocoder, options.lexicon))
        settings = {name: getattr(options, name) for name in ("speed", "temperature", "speaker", "seed")}
        result = voice.speak_to(options.out, text, **settings)
    show(options, result.to_json(), f"Wrote {result.seconds:,.1f} s to {result.audio}")
    return 0
