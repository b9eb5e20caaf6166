"""Each passage of a text with its times, its score and its clip."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from sayhear.base.errors import SayhearError
from sayhear.base.results import AlignedClip, AlignedSentence, Alignment, Untranscribed, Word
from sayhear.tasks.ctc.align.hearing import Ear, Heard
from sayhear.tasks.ctc.align.pauses import Loudness
from sayhear.tasks.ctc.align.placing import Placing
from sayhear.tasks.ctc.align.segments import Segment, segments, shortened
from sayhear.tasks.ctc.align.unspoken import spoken_passages
from sayhear.text.passages import Passage
from sayhear.text.tags import describe_tags


def _clips(heard: Heard, loudness: Loudness, found: Sequence[Segment]) -> list[AlignedClip]:
    ends = [None, *(heard.time(segment.end) for segment in found)]
    starts = [*(heard.time(segment.start) for segment in found), None]
    cuts = itertools.starmap(loudness.cuts, zip(ends, starts, strict=True))
    return [AlignedClip(round(start, 4), round(end, 4), None) for (_, start), (end, _) in itertools.pairwise(cuts)]


def _text_of(placing: Placing, segment: Segment) -> str:
    heard = placing.heard
    first, end = heard.ends.searchsorted(segment.start, "right"), heard.starts.searchsorted(segment.end)
    return heard.text(int(first), int(end))


def aligned(
    ear: Ear, heard: Heard, loudness: Loudness, passages: Sequence[Passage], least_score: float, *, shorten: bool
) -> Alignment:
    """With `shorten`, a passage that is too long for a clip becomes several."""
    passages, tags = spoken_passages(ear, heard, passages)
    if not passages:
        raise SayhearError(f"the text has nothing but {describe_tags(tags)}; write what is said")
    notes = [f"left out as not spoken: {describe_tags(tags)}"] if tags else []
    placing = Placing(ear, heard, [passage.words for passage in passages])
    lines = [line for passage in passages for line in passage.lines]
    edges = itertools.accumulate((len(passage.words) for passage in passages), initial=0)
    runs = list(itertools.starmap(range, itertools.pairwise(edges)))
    runs = [part for run in runs for part in shortened(placing, run)] if shorten else runs
    found = segments(placing, runs)
    places = {own.words: (own, clip) for own, clip in zip(found, _clips(heard, loudness, found), strict=True)}
    sentences, words = list[AlignedSentence](), list[Word]()
    for run in runs:
        line, text = lines[run.start], " ".join(placing.words[run.start : run.stop])
        problem = None if placing.can_judge(run) else "unspellable"
        if run not in places:
            sentences.append(AlignedSentence(line, text, None, None, 0.0, "", problem or "not-found", None))
            continue
        segment, clip = places[run]
        score, timed = placing.score(run, segment.start, segment.end), placing.timed(run, segment.start, segment.end)
        problem = problem or ("text-mismatch" if score < least_score else None)
        said = _text_of(placing, segment)
        sentences.append(AlignedSentence(line, text, timed[0].start, timed[-1].end, score, said, problem, clip))
        words += timed
    others = [own for own in found if own.words is None]
    extra = [Untranscribed(heard.time(own.start), heard.time(own.end), _text_of(placing, own)) for own in others]
    text = " ".join(sentence.text for sentence in sentences if sentence.start is not None)
    return Alignment(None, text, words, sentences, extra, None, notes)
