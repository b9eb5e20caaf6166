"""`sayhear align`."""

from __future__ import annotations

import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from pathlib import Path

from sayhear.api.aligning import align
from sayhear.base import console
from sayhear.base.errors import SayhearError
from sayhear.base.results import Alignment
from sayhear.cli.options import add_device, add_selection
from sayhear.cli.output import SOME_FAILED, show

SUMMARY = "find the times of a known text, and cut a long recording into a corpus"


def declare(parser: ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a CTC recogniser that knows the language")
    parser.add_argument("audio", metavar="AUDIO", help="a recording of any length")
    parser.add_argument("text", metavar="TEXTFILE", help="what is said: prose, or one clip's text to a line")
    parser.add_argument("--cut", metavar="DIR", help="write a corpus, with a clip for each sentence that matches")
    parser.add_argument("--format", choices=("text", "json", "srt", "vtt", "ctm"), help="of the times (default: text)")
    split = "what becomes a clip (default: lines, unless they are hard-wrapped or whole paragraphs)"
    parser.add_argument("--split", choices=("lines", "sentences"), help=split)
    least = "a sentence that agrees less with its audio, from 0 to 1, is set aside (default: 0.5)"
    parser.add_argument("--min-score", type=float, metavar="X", help=least)
    parser.add_argument("--encoding", metavar="NAME", help="of TEXTFILE, such as cp1250 (default: detected)")
    add_selection(parser)
    add_device(parser)


def _times(result: Alignment) -> Iterator[str]:
    """Each sentence, and below it its words."""
    words = iter(result.words)
    for sentence in result.sentences:
        if sentence.start is None:
            yield f"-\t-\t{sentence.score:.2f}\t{sentence.text}"
            continue
        yield f"{sentence.start:.3f}\t{sentence.end:.3f}\t{sentence.score:.2f}\t{sentence.text}"
        for _, word in zip(sentence.text.split(), words, strict=False):
            yield f"\t{word.start:.3f}\t{word.end:.3f}\t{word.confidence:.2f}\t{word.word}"


def _summary(result: Alignment) -> str:
    clips = [own.clip for own in result.sentences if own.clip and not own.problem]
    length, others = console.clock(sum(clip.end - clip.start for clip in clips)), len(result.sentences) - len(clips)
    aside = f", and set aside {console.counted(others, 'sentence')}" * bool(others)
    return f"Wrote {console.counted(len(clips), 'clip')} ({length}) to {result.folder}{aside}"


def run(options: Namespace) -> int:
    from sayhear.runtime.transcripts import write_transcript

    if options.json and options.format not in (None, "json"):
        raise SayhearError(f"--json and --format {options.format} are two forms of output; give one")
    options.json |= options.format == "json"
    settings = {
        name: getattr(options, name) for name in ("cut", "split", "min_score", "encoding", "channel", "track", "device")
    }
    result = align(options.model, options.audio, options.text, **settings)
    if options.json:
        show(options, result.to_json())
    elif options.format in ("srt", "vtt", "ctm"):
        write_transcript(result, options.format, Path(options.audio).stem, sys.stdout)
    elif options.format or options.cut is None:
        show(options, None, *_times(result))
    elif result.folder:
        show(options, None, _summary(result))
    return SOME_FAILED if all(sentence.problem for sentence in result.sentences) else 0
