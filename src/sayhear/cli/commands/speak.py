"""`sayhear speak`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from pathlib import Path

from sayhear.base import console
from sayhear.base.errors import SayhearError
from sayhear.base.files import require_free, require_replaceable
from sayhear.cli.options import (
    add_device,
    add_voice,
)
from sayhear.cli.output import SOME_FAILED, show
from sayhear.cli.texts import file_named, text_to_speak

SUMMARY = "turn text into speech"


def declare(parser: ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a voice's model, run or exported folder, or a Coqui checkpoint")
    parser.add_argument("text", nargs="?", metavar="TEXT", help="what to say; - or nothing reads standard input")
    parser.add_argument("--file", metavar="TEXTFILE", help="say what this file holds")
    parser.add_argument("--out", metavar="FILE", help="a .wav, .flac, .mp3 or .ogg file")
    parser.add_argument("--force", action="store_true", help="replace --out even if it is not sayhear's own output")
    parser.add_argument("--corpus", metavar="DIR", help="in place of --out: write a corpus, with a clip for each line")
    add_voice(parser)
    parser.add_argument("--speed", type=float, default=1.0, metavar="X", help="2 is twice as fast (default: 1)")
    parser.add_argument("--temperature", type=float, metavar="T", help="0 is most even (default: the voice's own)")
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="another gives another take (default: 0)")
    parser.add_argument("--lexicon", metavar="FILE", help="pronunciations, on top of the voice's own")
    add_device(parser)


def run(options: Namespace) -> int:
    if (options.out is None) == (options.corpus is None):
        raise SayhearError("give either --out FILE for one recording, or --corpus DIR for a clip of each line")
    if options.out is not None:
        require_replaceable(Path(options.out), options.force)
    elif options.force:
        raise SayhearError("--force is for --out; --corpus takes only a new or empty folder")
    else:
        require_free(options.corpus, "--corpus")
    settings = {name: getattr(options, name) for name in ("speed", "temperature", "speaker", "seed")}
    with text_to_speak(options.text, options.file) as text:
        from sayhear.commands.load import LoadOptions, load_voice
        from sayhear.commands.spoken_corpus import speak_lines
        from sayhear.text.passages import read_lines

        voice = load_voice(options.model, options.device, LoadOptions(options.vocoder, options.lexicon))
        if options.out is not None:
            result = voice.speak_to(options.out, text, **settings)
            show(options, result.to_json(), f"Wrote {result.seconds:,.1f} s to {result.audio}")
            return 0
        file = file_named(options.text, options.file)
        lines = read_lines(file if file and Path(file).is_file() else "".join(text).split("\n"))
    corpus = speak_lines(voice, lines, options.corpus, **settings)
    for problem in corpus.problems:
        console.say("error: {file}:{line} {kind} {message}".format_map(problem))
    clips = console.counted(corpus.clips, "clip")
    show(options, corpus.to_json(), f"Wrote {clips} ({console.clock(corpus.seconds)}) to {corpus.folder}")
    return SOME_FAILED if corpus.problems else 0
