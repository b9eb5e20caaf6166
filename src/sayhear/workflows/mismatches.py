"""`check --model`: the transcripts that disagree with their audio."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from sayhear import console
from sayhear.audio import AudioError, Samples
from sayhear.data.corpus import Corpus, Problem
from sayhear.data.plan import plan_in_order
from sayhear.data.report import CheckReport, report_on
from sayhear.inference.align.hearing import Ear, Heard
from sayhear.inference.align.placing import Placing
from sayhear.inference.hearing import BATCH_SECONDS
from sayhear.inference.recognizer import Recognizer
from sayhear.results import TranscriptMatch


def _hear(corpus: Corpus, recognizer: Recognizer, ear: Ear, faults: dict[int, Problem]) -> Iterator[tuple[int, Heard]]:
    with console.Progress("listening", float(corpus.seconds.sum())) as progress:
        done = 0.0
        for rows in plan_in_order(corpus.seconds, BATCH_SECONDS, None):
            loaded: dict[int, Samples] = {}
            for row in rows.tolist():
                try:
                    loaded[row] = (clip := corpus[row]).load(recognizer.sample_rate)
                except AudioError as error:
                    faults[row] = Problem(clip.file, clip.line, error.kind, str(error))
            for row, log_probs in zip(loaded, recognizer.log_probs([*loaded.values()]), strict=True):
                yield row, ear.heard([log_probs])
            progress.update(done := done + float(corpus.seconds[rows].sum()))


def score_of(ear: Ear, heard: Heard, text: str) -> float | None:
    """None if the model cannot spell most of the text."""
    placing = Placing(ear, heard, [text.split()])
    words = range(len(placing.words))
    return placing.score(words, 0, len(heard.costs)) if placing.can_judge(words) else None


def with_mismatches(report: CheckReport, recognizer: Recognizer, least: float) -> CheckReport:
    corpus, ear = report._corpus, Ear(recognizer)
    corpus.require_text()
    matches, faults, unspelt = dict[int, TranscriptMatch](), dict[int, Problem](), list[int]()
    for row, heard in _hear(corpus, recognizer, ear, faults) if len(corpus) else ():
        clip, said = corpus[row], " ".join(heard.words)
        if (score := score_of(ear, heard, clip.text or "")) is None:
            unspelt.append(row)
            continue
        matches[row] = TranscriptMatch(clip.file, clip.line, clip.id, clip.text or "", said, score)
        if score < least:
            message = f"the text scores {score:.2f} against its audio, heard as {said!r}; correct or remove it"
            faults[row] = Problem(clip.file, clip.line, "text-mismatch", message)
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
    kept = corpus.select(np.setdiff1d(np.arange(len(corpus)), list(faults)))
    return replace(report_on(kept, list(faults.values()), [*report.warnings, *warnings]), ranking=ranking)
