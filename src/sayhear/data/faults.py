"""What a user is told of a corpus that is used anyway: the clips left out."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from sayhear.data.corpus import Problem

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
