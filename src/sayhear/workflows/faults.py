"""What a user is told of a corpus that is used anyway: the clips left out, and those that another one has too."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from sayhear.data.corpus import Corpus, Problem

_PROBLEMS_SHOWN = 3


def left_out(problems: Sequence[Problem], name: str, usable: int) -> list[str]:
    """One warning that counts the lines that are not used and shows the first few."""
    dropped = [problem for problem in problems if problem.kind != "wrong-duration"]
    corrected = len(problems) - len(dropped)
    notes = [f"{name}: {corrected:,} listed durations are wrong, so the measured ones are used"] * bool(corrected)
    if dropped:
        kinds = ", ".join(f"{count:,} {kind}" for kind, count in Counter(p.kind for p in dropped).most_common())
        shown = "".join(f"\n  {problem}" for problem in dropped[:_PROBLEMS_SHOWN])
        more = "\n  a run's problems.jsonl lists them all, as does `sayhear check`" * (len(dropped) > _PROBLEMS_SHOWN)
        notes.append(f"{name}: left out {len(dropped):,} of {usable + len(dropped):,} clips ({kinds}){shown}{more}")
    return notes


def also_in(corpus: Corpus, other: Corpus) -> int:
    """How many clips of `corpus` are the same audio as one of `other`."""

    def places(clips: Corpus, ids: set[str]) -> set[tuple[Path, int, float]]:
        named = (clips[row] for row, name in enumerate(clips.ids) if name in ids)
        return {(Path(clip.source.path).resolve(), clip.source.start_byte, clip.offset) for clip in named}

    ids = set(corpus.ids).intersection(other.ids)
    return len(places(corpus, ids) & places(other, ids)) if ids else 0
