"""`check --model`: the transcripts that disagree with their audio."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from sayhear.base import console
from sayhear.base.results import TranscriptMatch
from sayhear.data.checks import CheckReport, report_on
from sayhear.data.corpus import Corpus, Problem
from sayhear.runtime.scores import loaded_batches
from sayhear.tasks.ctc.align.hearing import Ear, Heard
from sayhear.tasks.ctc.align.placing import Placing
from sayhear.tasks.ctc.recognizer import Recognizer
from sayhear.text.tags import without_tags


def _hear(corpus: Corpus, recognizer: Recognizer, ear: Ear, faults: list[Problem]) -> Iterator[tuple[int, Heard]]:
    with console.Progress("listening", float(corpus.seconds.sum())) as progress:
        done = 0.0
        for loaded in loaded_batches(corpus, lambda clip: clip.load(recognizer.sample_rate), faults):
            for row, log_probs in zip(loaded, recognizer.log_probs([*loaded.values()]), strict=True):
                yield row, ear.heard([log_probs])
            progress.update(done := done + float(corpus.seconds[list(loaded)].sum()))


def score_of(ear: Ear, heard: Heard, text: str) -> float | None:
    """None if the model cannot spell most of the text."""
    placing = Placing(ear, heard, [without_tags(text).split()])
    words = range(len(placing.words))
    return placing.score(words, 0, len(heard.costs)) if placing.can_judge(words) else None


def with_mismatches(report: CheckReport, recognizer: Recognizer, least: float) -> CheckReport:
    corpus, ear = report._corpus, Ear(recognizer)
    corpus.require_text()
    matches, faults, unspelt = dict[int, TranscriptMatch](), list[Problem](), list[int]()
    for row, heard in _hear(corpus, recognizer, ear, faults) if len(corpus) else ():
        clip, said = corpus[row], " ".join(heard.words)
        if (score := score_of(ear, heard, clip.text or "")) is None:
            unspelt.append(row)
            continue
        matches[row] = TranscriptMatch(clip.file, clip.line, clip.id, clip.text or "", said, score)
        if score < least:
            message = f"the text scores {score:.2f} against its audio, heard as {said!r}; correct or remove it"
            faults.append(Problem(clip.file, clip.line, "text-mismatch", message))
    ranking, warnings = tuple(matches[row] for row in sorted(matches, key=lambda row: (matches[row].score, row))), []
    if unspelt:
        first = corpus[min(unspelt)]
        warnings.append(
            f"{console.counted(len(unspelt), 'clip')}, first {first.file}:{first.line}, could not be compared, as the "
            "model cannot spell most of the text; write numbers as words, or give a model of the language"
        )
    if ranking and ranking[len(ranking) // 2].score < least:
        warnings.append(
            "most transcripts disagree with their audio; see whether they have slipped by a line, and whether the "
            "model knows this language and this kind of speech"
        )
    agreeing = [row for row, match in matches.items() if match.score >= least]
    kept = corpus.select(np.array(sorted([*agreeing, *unspelt]), np.int64))
    return replace(report_on(kept, faults, [*report.warnings, *warnings]), ranking=ranking)
