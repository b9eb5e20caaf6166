"""Taking tags and speakers' labels out of a text. The recording decides where words in brackets may be spoken."""

from __future__ import annotations

import dataclasses
import itertools
from collections import Counter
from collections.abc import Sequence

from sayhear.tasks.ctc.align.hearing import Ear, Heard
from sayhear.tasks.ctc.align.placing import Placing
from sayhear.text.passages import Passage
from sayhear.text.tags import Aside, asides, remove

_HEARD, _NOT_HEARD = 0.6, 0.3  # the mean agreement of a stretch's letters that overrules what its form suggests


def _pieces(text: str, found: Sequence[Aside]) -> tuple[list[str], list[range]]:
    """The words of `text`, parted at each aside's edges, and those of each aside. Sure tags have none."""
    words, runs, done = list[str](), [], 0
    for aside in found:
        words += text[done : aside.start].split()
        inside = [] if aside.verdict == "tag" else aside.text.split()
        runs.append(range(len(words), len(words) + len(inside)))
        words += inside
        done = aside.end
    return words + text[done:].split(), runs


def _is_unspoken(placing: Placing, aside: Aside, words: range, passage: range) -> bool:
    agreement = placing.agreement(words)
    if agreement is None:
        return aside.is_tag
    if aside.is_tag:
        return agreement < _HEARD
    # Where the words around it are not heard either, the text is at fault and stays as it is.
    around = [placing.agreement(range(passage.start, words.start)), placing.agreement(range(words.stop, passage.stop))]
    return agreement < _NOT_HEARD and all(side is None or side >= _NOT_HEARD for side in around)


def _without(passage: Passage, unspoken: Sequence[Aside]) -> Passage:
    text, lines, end = " ".join(passage.words), list[int](), -1
    for line, pairs in itertools.groupby(zip(passage.words, passage.lines, strict=True), lambda pair: pair[1]):
        end += sum(len(word) + 1 for word, _ in pairs)
        so_far = [dataclasses.replace(aside, end=min(aside.end, end)) for aside in unspoken if aside.start < end]
        lines += [line] * (len(remove(text[:end], so_far).split()) - len(lines))
    words = remove(text, unspoken).split()
    return Passage(words, lines[: len(words)])


def spoken_passages(ear: Ear, heard: Heard, passages: Sequence[Passage]) -> tuple[list[Passage], Counter[str]]:
    """The passages without what is not spoken, and a count of that. One that has nothing else is gone."""
    texts = [" ".join(passage.words) for passage in passages]
    found = [list(asides(text)) for text in texts]
    if not any(found):
        return list(passages), Counter()
    pieces = list(map(_pieces, texts, found))
    placing = Placing(ear, heard, [words for words, _ in pieces])
    spoken, removed, first = [], Counter[str](), 0
    for passage, candidates, (words, runs) in zip(passages, found, pieces, strict=True):
        whole = range(first, first + len(words))
        unspoken = [
            aside
            for aside, run in zip(candidates, runs, strict=True)
            if _is_unspoken(placing, aside, whole[run.start : run.stop], whole)
        ]
        removed.update(aside.text for aside in unspoken)
        rest = _without(passage, unspoken)
        if not unspoken or any(map(str.isalnum, "".join(rest.words))):
            spoken.append(rest)
        first = whole.stop
    return spoken, removed
