"""From the stretches of a clip's frames to its transcript, greedily or by a beam search."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator

from sayhear.base.results import Alternative, RankedTranscript, Transcript
from sayhear.decode.ctc import greedy_tokens
from sayhear.decode.search import Search
from sayhear.tasks.ctc.emissions import Stretch
from sayhear.tasks.ctc.streaming.track import LogProbs
from sayhear.tasks.ctc.transcripts import GrowingTranscript, require_letters, transcript_of
from sayhear.text.tokenizers import Tokenizer

OnProgress = Callable[[float], None]


def with_progress(heard: Iterable[Stretch], frame_seconds: float, progress: OnProgress) -> Iterator[Stretch]:
    """Each stretch is reported once it has been used."""
    frames = 0
    for log_probs, seconds in heard:
        yield log_probs, seconds
        frames += len(log_probs)
        progress(min(frames * frame_seconds, seconds))


def greedy(heard: Iterable[Stretch], tokenizer: Tokenizer, frame_seconds: float, name: str | None) -> Transcript:
    whole, frames = GrowingTranscript(tokenizer, frame_seconds), 0
    for log_probs, seconds in heard:
        whole.add(greedy_tokens(log_probs, len(tokenizer.symbols), frames), seconds)
        frames += len(log_probs)
    return Transcript(name, whole.text, whole.words)


def searched(
    search: Search, heard: Iterable[Stretch], tokenizer: Tokenizer, frame_seconds: float, name: str | None
) -> Transcript:
    """All stretches go through one search, so that context and n-best lists span them."""
    require_letters(tokenizer)
    seconds = 0.0

    def parts() -> Iterator[LogProbs]:
        nonlocal seconds
        for log_probs, read in heard:
            seconds = read
            yield log_probs

    found = search(parts(), len(tokenizer.symbols))
    texts = [transcript_of(each.tokens, tokenizer, frame_seconds, seconds, name) for each in found]
    if search.config.n_best is None:
        return texts[0]
    ranked = [Alternative(own.text, round(each.score, 4), own.words) for own, each in zip(texts, found, strict=True)]
    return RankedTranscript(name, texts[0].text, texts[0].words, ranked)
