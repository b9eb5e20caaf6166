"""The commands' arguments. Nothing heavy is imported, so that help comes at once."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace, _ArgumentGroup
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NoReturn

import sayhear
from sayhear.cli import commands
from sayhear.errors import SayhearError, suggest
from sayhear.formats.kaldi.flags import FLAGS, OTHER_NAMES, parse_flags

Command = Callable[[Namespace], int]

_MODEL = "a model or run folder, a .nemo, Kaldi, fairseq or Coqui file, or a Hugging Face folder or name"
_DATA = "a corpus in any format: a listing, a folder, or several joined by commas"
_OWN_SWITCHES = ("--json", "--dry-run", "--help", "-h")
_OVERRIDES = "change a key of the recipe; +KEY=VALUE adds one and ~KEY deletes one"


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise SayhearError(f"{message}; see `{self.prog} --help`")


def _device(parser: ArgumentParser) -> None:
    parser.add_argument("--device", metavar="D", help="cpu, cuda or cuda:N (default: a GPU if there is one)")


def _dry_run(parser: ArgumentParser) -> None:
    parser.add_argument("--dry-run", action="store_true", help="say what would happen, and write nothing")


def _graph(parser: ArgumentParser) -> _ArgumentGroup:
    group = parser.add_argument_group("for a Kaldi model")
    group.add_argument("--graph", metavar="DIR", help="the folder with HCLG.fst and words.txt")
    for name, (metavar, meaning) in commands.DECODING.items():
        group.add_argument(f"--{name.replace('_', '-')}", metavar=metavar, help=meaning)
    return group


def _search(parser: ArgumentParser) -> _ArgumentGroup:
    group = parser.add_argument_group("for a beam search with a CTC model, which any of these starts")
    group.add_argument("--lm", metavar="ARPA", help="an n-gram language model, plain or gzipped")
    group.add_argument("--boost", action="append", metavar="PHRASE", help="favour this phrase; may be repeated")
    for name, (metavar, meaning) in commands.SEARCH.items():
        group.add_argument(f"--{name.replace('_', '-')}", metavar=metavar, help=meaning)
    return group


def _live(parser: ArgumentParser, meaning: str) -> _ArgumentGroup:
    group = parser.add_argument_group("for live audio")
    group.add_argument("--stream", action="store_true", help=meaning)
    group.add_argument(
        "--look-ahead", type=float, metavar="MS", help="less is sooner, more is surer (default: the model's first)"
    )
    return group


def _voice(parser: ArgumentParser) -> None:
    parser.add_argument("--vocoder", metavar="MODEL", help="a HiFi-GAN that makes the sound (default: Griffin-Lim)")
    parser.add_argument("--speaker", metavar="NAME", help="who speaks, if the voice has several")


def _demo(parser: ArgumentParser) -> None:
    parser.add_argument("--out", metavar="DIR", help="where the corpus and the run go (default: runs/demo)")
    parser.add_argument("--minutes", type=float, metavar="N", help="time to train for (default: 1)")
    _device(parser)


def _check(parser: ArgumentParser) -> None:
    parser.add_argument("inputs", nargs="+", metavar="DATA", help=f"{_DATA}; with --recipe, also KEY=VALUE")
    parser.add_argument("--recipe", help="also check the data against this recipe's model and schedule")
    parser.add_argument("--init", metavar="MODEL", help="with --recipe: the model that training would start from")
    parser.add_argument("--steps", type=int, metavar="N", help="with --recipe: the length of the run")
    parser.add_argument("--list", action="store_true", help="list every usable utterance")


def _train(parser: ArgumentParser) -> None:
    presets = ", ".join(sorted(path.stem for path in (Path(sayhear.__file__).parent / "presets").glob("*.yaml")))
    parser.add_argument(
        "recipe", metavar="RECIPE", help=f"a sayhear or NeMo YAML file, a Coqui JSON file, or a preset: {presets}"
    )
    parser.add_argument("overrides", nargs="*", default=[], metavar="KEY=VALUE", help=_OVERRIDES)
    parser.add_argument("--data", action="append", help=_DATA)
    parser.add_argument("--valid", action="append", metavar="DATA", help="validate on this (default: hold some out)")
    parser.add_argument("--init", metavar="MODEL", help=f"fine-tune this: {_MODEL}")
    parser.add_argument("--out", metavar="RUN", help="the run's folder (default: runs/NAME)")
    parser.add_argument("--steps", type=int, metavar="N", help="train for this many optimizer updates")
    parser.add_argument("--minutes", type=float, metavar="N", help="fit the whole schedule into this time")
    parser.add_argument("--save-every", type=int, metavar="STEPS", help="also save a checkpoint this often")
    parser.add_argument("--seed", type=int, metavar="N", help="for weights, batches and augmentation (default: 0)")
    _dry_run(parser)
    _device(parser)


def _nnet3(parser: ArgumentParser) -> None:
    """These are declared for the help alone, as their values may look like flags themselves."""
    for name, flag in FLAGS.items():
        names = [name, *(other for other, own in OTHER_NAMES.items() if own == name)]
        meaning = f"has no effect, as {flag.meaning}" if flag.idle else flag.meaning
        parser.add_argument(*(f"--{own}" for own in names), metavar=flag.metavar, help=meaning)
    parser.usage = "%(prog)s --feat-dir DIR --ali-dir DIR --dir DIR [--FLAG VALUE ...]"
    _dry_run(parser)


def _evaluate(parser: ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help=_MODEL)
    parser.add_argument("data", nargs="+", metavar="DATA", help=_DATA)
    parser.add_argument("--judge", metavar="MODEL", help="for a voice: the recogniser that listens to it")
    _voice(parser)
    parser.add_argument("--case", action="store_true", help="count differences in letter case")
    parser.add_argument("--punctuation", action="store_true", help="count differences in punctuation")
    parser.add_argument("--worst", type=int, default=10, metavar="N", help="utterances to show (default: 10)")
    _device(parser)
    _live(parser, "hear each clip as a live stream")
    _search(parser).add_argument(
        "--tune", action="append", metavar="DEV", help="first choose the language model's weights on this corpus"
    )
    _graph(parser).add_argument("--log-likelihoods", metavar="ARK", help="also write them to this archive")


def _transcribe(parser: ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help=_MODEL)
    parser.add_argument(
        "audio",
        nargs="*",
        default=[],
        metavar="AUDIO",
        help="files or folders; for a Kaldi model, files or data folders",
    )
    formats = "all but text (the default) have times; jsonl, with --stream, has partial and final text as it comes"
    parser.add_argument("--format", choices=("text", "json", "srt", "vtt", "ctm", "jsonl"), help=formats)
    parser.add_argument("--out", metavar="DIR", help="write a file for each recording; none is overwritten")
    _device(parser)
    live = _live(parser, "print words while the audio comes; - or no AUDIO is WAV or raw samples on standard input")
    live.add_argument("--end-silence", type=float, metavar="MS", help="the pause that ends an utterance (default: 800)")
    live.add_argument("--rate", type=int, metavar="HZ", help="of raw samples (default: the model's)")
    live.add_argument("--channels", type=int, metavar="N", help="of raw samples (default: 1)")
    live.add_argument("--encoding", metavar="NAME", help="s16 (the default), s24, s32, u8, f32, f64, alaw or mulaw")
    _search(parser).add_argument("--n-best", metavar="N", help="give the N best texts, with their scores")
    _graph(parser)


def _speak(parser: ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a voice: a model or run folder, or a Coqui checkpoint")
    parser.add_argument("text", nargs="?", metavar="TEXT", help="what to say; - or nothing reads standard input")
    parser.add_argument("--file", metavar="TEXTFILE", help="say what this file holds")
    parser.add_argument("--out", required=True, metavar="FILE", help="a .wav, .flac, .mp3 or .ogg file")
    _voice(parser)
    parser.add_argument("--speed", type=float, default=1.0, metavar="X", help="2 is twice as fast (default: 1)")
    parser.add_argument("--temperature", type=float, metavar="T", help="0 is most even (default: the voice's own)")
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="another gives another take (default: 0)")
    parser.add_argument("--lexicon", metavar="FILE", help="pronunciations, on top of the voice's own")
    _device(parser)


def _import(parser: ArgumentParser) -> None:
    parser.add_argument("source", metavar="SOURCE", help=_MODEL)
    parser.add_argument("--out", required=True, metavar="MODEL", help="a new or empty folder")


def _export(parser: ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help=_MODEL)
    parser.add_argument("--to", required=True, metavar="FORMAT", help="huggingface or kaldi")
    parser.add_argument("--out", required=True, metavar="DIR", help="a new or empty folder")


def _pack(parser: ArgumentParser) -> None:
    parser.add_argument("data", nargs="+", metavar="DATA", help=_DATA)
    parser.add_argument("--out", required=True, metavar="DIR", help="a new or empty folder")
    parser.add_argument("--shards", type=int, metavar="N", help="how many tar files (default: by the hours of audio)")


def _lm(parser: ArgumentParser) -> None:
    parser.add_argument("text", nargs="+", metavar="TEXT", help="a file with a sentence on each line, or a corpus")
    parser.add_argument("--out", required=True, metavar="ARPA", help="the file to write; gzipped if it ends in .gz")
    parser.add_argument("--order", type=int, default=3, metavar="N", help="the longest n-grams (default: 3)")
    parser.add_argument("--case", action="store_true", help="keep letter case (default: lower it)")


def _report(parser: ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="a run's folder")


_COMMANDS: dict[str, tuple[str, Callable[[ArgumentParser], None], Command]] = {
    "demo": ("make a small corpus, train, score and transcribe, with no download", _demo, commands.demo),
    "check": ("find every problem in a corpus before training", _check, commands.check),
    "train": ("train or fine-tune a model; the same command again resumes", _train, commands.train),
    "nnet3": ("train a Kaldi hybrid, with the flags of train_dnn.py or train_rnn.py", _nnet3, commands.nnet3),
    "evaluate": ("measure WER and CER of a recogniser or a voice", _evaluate, commands.evaluate),
    "transcribe": ("turn speech into text", _transcribe, commands.transcribe),
    "speak": ("turn text into speech", _speak, commands.speak),
    "import": ("write a foreign checkpoint as a model folder", _import, commands.import_model),
    "export": ("write a model for another tool", _export, commands.export),
    "pack": ("write a corpus as tar shards", _pack, commands.pack),
    "lm": ("build an n-gram language model from text", _lm, commands.lm),
    "report": ("write a run's report.html anew", _report, commands.report),
}


def parse(arguments: Sequence[str]) -> tuple[Command, Namespace]:
    root = _Parser(prog="sayhear", description="Train, score and run speech recognisers and voices.")
    root.add_argument("--version", action="version", version=f"sayhear {sayhear.__version__}")
    group = root.add_subparsers(title="commands", metavar="COMMAND", required=True)
    parsers = {}
    for name, (summary, declare, _) in _COMMANDS.items():
        parser = parsers[name] = group.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        declare(parser)
        parser.add_argument("--json", action="store_true", help="print the result as one JSON value")
    if not arguments or arguments[0].startswith("-"):
        root.parse_args(arguments[:1] or ["--help"])
    if (name := arguments[0]) not in _COMMANDS:
        raise SayhearError(f"'{name}' is no command; {suggest(name, _COMMANDS)}")
    if name == "nnet3":
        options = parsers[name].parse_args([word for word in arguments[1:] if word in _OWN_SWITCHES])
        options.flags = parse_flags([word for word in arguments[1:] if word not in _OWN_SWITCHES])
        return commands.nnet3, options
    # Options and KEY=VALUE may come in any order, which argparse allows only without subcommands.
    return _COMMANDS[name][2], parsers[name].parse_intermixed_args(arguments[1:])
