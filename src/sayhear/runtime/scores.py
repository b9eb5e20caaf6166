"""Adding up the errors of a corpus's transcripts, and keeping the worst of them."""

from __future__ import annotations

import heapq
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from sayhear.audio import AudioError, Samples
from sayhear.base import console
from sayhear.base.errors import OptionError, SayhearError
from sayhear.base.results import Evaluation, ScoredUtterance
from sayhear.data.corpus import Clip, Corpus, Problem, left_out
from sayhear.data.listing import Origin
from sayhear.data.plan import plan_in_order
from sayhear.tasks.ctc.emissions import BATCH_SECONDS
from sayhear.text.metrics import ErrorCounts, count_errors
from sayhear.text.tags import describe_tags, tags_in


def loaded_batches(
    corpus: Corpus, sound_of: Callable[[Clip], Samples], problems: list[Problem]
) -> Iterator[dict[int, Samples]]:
    """Sounds of like length, by their rows. A clip whose sound raises `AudioError` is added to `problems` instead."""
    for rows in plan_in_order(corpus.seconds, BATCH_SECONDS, None):
        loaded = {}
        for row in rows.tolist():
            try:
                loaded[row] = sound_of(clip := corpus[row])
            except AudioError as error:
                problems.append(Problem(clip.file, clip.line, error.kind, str(error)))
        yield loaded


class Scores:
    def __init__(
        self, case: bool, punctuation: bool, worst: int, *, marks: bool = False, include_trained: bool = False
    ) -> None:
        if worst < 0:
            raise OptionError("worst", "--worst", f"is {worst}; give 0 or more")
        self._case, self._punctuation, self._marks, self._worst = case, punctuation, marks, worst
        self.include_trained = include_trained  # clips that the model was trained on are scored too
        self._tags = Counter[str]()
        self.total, self._count = ErrorCounts(), 0
        self._ranked: list[tuple[int, float, int, ScoredUtterance]] = []  # a heap, with the mildest of the worst on top

    def afresh(self) -> Scores:
        return Scores(
            self._case, self._punctuation, self._worst, marks=self._marks, include_trained=self.include_trained
        )

    def add(self, name: str, audio: str, said: str, heard: str, row: int | None = None, language: str = "") -> None:
        """Of two that are equally bad, the earlier `row` ranks first; by default, the one added first."""
        counts = count_errors(
            said, heard, case=self._case, punctuation=self._punctuation, marks=self._marks, language=language
        )
        self._tags.update(tag.text for tag in tags_in(said))
        self.total, self._count = self.total + counts, self._count + 1
        if counts.errors:
            entry = ScoredUtterance(name, audio, said, heard, counts.errors, counts.words)
            push = heapq.heappush if len(self._ranked) < self._worst else heapq.heappushpop
            push(self._ranked, (counts.errors, counts.wer, -(self._count if row is None else row), entry))

    def result(
        self, corpus: str, problems: Sequence[Problem], warnings: Sequence[str], origins: Sequence[Origin] = ()
    ) -> Evaluation:
        notes, total = left_out(problems, corpus, self._count), self.total
        if not self._count:
            raise SayhearError("\n".join(notes) or f"{corpus}: has no clip to score; give a corpus with recordings")
        if self._tags:
            notes.append(f"{corpus}: is scored without {describe_tags(self._tags)}, unless their words were heard")
        for warning in [*warnings, *notes]:
            console.warn(warning)
        return Evaluation(
            wer=total.wer,
            cer=total.cer,
            errors=total.errors,
            substitutions=total.substitutions,
            deletions=total.deletions,
            insertions=total.insertions,
            words=total.words,
            utterances=self._count,
            worst=[entry for *_, entry in sorted(self._ranked, reverse=True)],
            left_out=[problem.to_json() for problem in problems if problem.kind != "wrong-duration"],
            read=[origin.to_json() for origin in origins],
            trained_on=0,
        )
