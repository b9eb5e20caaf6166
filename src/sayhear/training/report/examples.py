"""The parts of the page that can be listened to: a recogniser's worst clips, and a voice's samples."""

from __future__ import annotations

import base64
import itertools
import re
from collections.abc import Sequence
from pathlib import Path

from rapidfuzz.distance import Levenshtein

from sayhear.base.files import file_name_if_absolute
from sayhear.text.metrics import compared_form
from sayhear.text.spelling import join_words, split_words
from sayhear.text.tags import without_tags
from sayhear.training.report.markup import plain, player, table, text, tiles
from sayhear.training.report.notes import Example


def _words(transcript: str) -> tuple[list[str], list[str]]:
    """As they are compared, and as they are shown: as written, wherever scoring leaves a word one word."""
    compared, shown = list[str](), list[str]()
    for word in split_words(without_tags(transcript)):
        compared += (parts := split_words(compared_form(word)))
        shown += [word] if len(parts) == 1 else parts
    return compared, shown


def _difference(example: Example) -> str:
    (said, said_shown), (heard, heard_shown) = _words(example.said), _words(example.heard)
    parts = []
    for equal, group in itertools.groupby(Levenshtein.opcodes(said, heard), lambda change: change.tag == "equal"):
        first, last = (changes := list(group))[0], changes[-1]
        lost, new = said_shown[first.src_start : last.src_end], heard_shown[first.dest_start : last.dest_end]
        pieces = [("span", lost)] if equal else [("del", lost), ("ins", new)]
        parts += [f"<{tag}>{plain(join_words(words))}</{tag}>" for tag, words in pieces if words]
    return " ".join(parts)


def worst_clips(examples: Sequence[Example]) -> str:
    rows = (
        (
            f"<details><summary>{text(file_name_if_absolute(own.id))}</summary>"
            f"<small>{text(file_name_if_absolute(own.audio))}</small></details>",
            str(own.errors),
            f'<p dir="auto">{_difference(own)}</p>',
            player("mpeg", own.sound),
        )
        for own in examples
    )
    return table(("Clip", "Errors", "<del>Said</del> and <ins>heard</ins>", "Recording"), rows)


def _encoded(path: Path) -> str:
    return base64.b64encode(path.read_bytes()).decode() if path.is_file() else ""


def _sample(stem: Path, caption: str) -> str:
    if not (picture := _encoded(stem.with_suffix(".png"))):
        return ""
    return (
        f'<figure><p dir="auto">{plain(caption)}</p>{player("wav", _encoded(stem.with_suffix(".wav")))}'
        f'<img alt="The token of each moment, above the spectrogram" src="data:image/png;base64,{picture}"></figure>'
    )


def voice_samples(root: Path) -> str:
    """The latest ones."""
    folders = [path for path in root.glob("step-*") if re.fullmatch("step-[0-9]{8}", path.name)]
    if not folders:
        return ""
    folder, listing = max(folders), root / "sentences.txt"
    listed = listing.read_text("utf-8", "replace") if listing.is_file() else ""
    captions = dict(re.findall(r"^([0-9]+)\t(.*)$", listed, re.MULTILINE))
    captions["recording"] = "A validation recording, as it was aligned"
    step = int(folder.name.removeprefix("step-"))
    figures = tiles(_sample(folder / stem, caption) for stem, caption in captions.items())
    return figures and f"<p>At step {step:,}. A steady slope is a good alignment.</p>{figures}"
