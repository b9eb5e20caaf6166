"""Options that several commands share."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace, _ArgumentGroup
from typing import Any

from sayhear.base.errors import flag

MODEL = "a model, run or exported folder, a .nemo, Kaldi, fairseq or Coqui file, or a Hugging Face folder or name"
DATA = "a corpus in any format: a listing, a folder, or several joined by commas"
# The options of decoding with a graph: what each takes, and its help.
_GRAPH = {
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
_SEARCH = {
    "lm_weight": ("X", "the weight of the language model (default: 0.5)"),
    "word_bonus": ("X", "added to the score for each word (default: 1.5)"),
    "unknown_penalty": ("X", "taken off for each word that the language model lacks (default: 5)"),
    "boost_file": ("FILE", "phrases to favour, one on each line"),
    "boost_weight": ("X", "added for each word of a boosted phrase (default: 5)"),
    "beam": ("N", "wider is slower and surer (default: 16 hypotheses; for a Kaldi model, a threshold of 15)"),
    "beam_threshold": ("X", "drop hypotheses that score this far below the best (default: 15)"),
}


def _add_each(group: _ArgumentGroup, options: dict[str, tuple[str, str]]) -> None:
    for name, (metavar, meaning) in options.items():
        group.add_argument(flag(name), metavar=metavar, help=meaning)


def add_device(parser: ArgumentParser) -> None:
    parser.add_argument("--device", metavar="D", help="cpu, cuda or cuda:N (default: a GPU if there is one)")


def add_selection(parser: ArgumentParser) -> None:
    parser.add_argument("--channel", type=int, metavar="N", help="hear one channel, from 0 (default: all, mixed)")
    parser.add_argument(
        "--track", type=int, metavar="N", help="a film's sound track, from 0 (default: its own default)"
    )


def add_dry_run(parser: ArgumentParser) -> None:
    parser.add_argument("--dry-run", action="store_true", help="say what would happen, and write nothing")


def add_listing(parser: ArgumentParser, default_split: str = "train") -> None:
    """The options that say how a corpus is read. `listing_of` gives their values."""
    group = parser.add_argument_group("for reading a corpus")
    group.add_argument("--split", metavar="NAME", help=f"the split to read, or all (default: {default_split})")
    group.add_argument(
        "--columns", metavar="ROLE=NAME,...", help="what columns or keys mean, such as text=zin,start=van,end=tot"
    )
    group.add_argument(
        "--encoding", metavar="NAME", help="of listings and transcripts, such as cp1250 (default: detected)"
    )


def listing_of(options: Namespace) -> dict[str, Any]:
    return {name: getattr(options, name) for name in ("split", "columns", "encoding")}


def add_graph(parser: ArgumentParser) -> _ArgumentGroup:
    group = parser.add_argument_group("for a Kaldi model")
    group.add_argument("--graph", metavar="DIR", help="the folder with HCLG.fst and words.txt")
    _add_each(group, _GRAPH)
    return group


def add_search(parser: ArgumentParser) -> _ArgumentGroup:
    group = parser.add_argument_group("for a beam search with a CTC model, which any of these starts")
    group.add_argument("--lm", metavar="ARPA", help="an n-gram language model, plain or gzipped")
    group.add_argument("--boost", action="append", metavar="PHRASE", help="favour this phrase; may be repeated")
    _add_each(group, _SEARCH)
    return group


def add_live(parser: ArgumentParser, meaning: str) -> _ArgumentGroup:
    group = parser.add_argument_group("for live audio")
    group.add_argument("--stream", action="store_true", help=meaning)
    group.add_argument(
        "--look-ahead", type=float, metavar="MS", help="less is sooner, more is surer (default: the model's first)"
    )
    return group


def add_voice(parser: ArgumentParser) -> None:
    parser.add_argument("--vocoder", metavar="MODEL", help="a HiFi-GAN that makes the sound (default: Griffin-Lim)")
    parser.add_argument("--speaker", metavar="NAME", help="who speaks, if the voice has several")


def decoding_of(options: Namespace) -> dict[str, Any]:
    names = (*_GRAPH, *_SEARCH, "boost", "n_best")
    return {name: value for name in names if (value := getattr(options, name, None)) is not None}
