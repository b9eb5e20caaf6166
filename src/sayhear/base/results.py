"""What the public calls return. Rates are fractions and times are seconds, unless a name gives the unit."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import numpy as np
    import numpy.typing as npt


class _Result:
    def to_json(self) -> dict[str, Any]:
        """The value that the command prints with `--json`."""
        assert dataclasses.is_dataclass(self)
        return {k: str(v) if isinstance(v, Path) else v for k, v in dataclasses.asdict(self).items()}


@dataclass(frozen=True)
class Word:
    word: str
    start: float
    end: float
    confidence: float


@dataclass(frozen=True)
class Transcript(_Result):
    audio: str | None
    text: str
    words: list[Word]


@dataclass(frozen=True)
class Alternative:
    text: str
    score: float  # a natural logarithm: the acoustic score with that of the language model and boosted phrases
    words: list[Word]


@dataclass(frozen=True)
class RankedTranscript(Transcript):
    alternatives: list[Alternative]  # best first, so the first is the transcript itself


@dataclass(frozen=True)
class StreamResult(Transcript):
    """`text` and `words` are those of the whole stream so far."""

    partial: str  # the utterance that is under way
    ended: list[Transcript]  # the utterances that have ended since the result before
    log_probs: npt.NDArray[np.float32] = dataclasses.field(repr=False, compare=False)  # of the frames since then

    def to_json(self) -> dict[str, Any]:
        return {name: value for name, value in super().to_json().items() if name != "log_probs"}


@dataclass(frozen=True)
class StreamInfo(_Result):
    exact: bool  # it gives the frames that the whole recording would
    reason: str | None  # why not
    look_ahead_ms: float  # the most audio after a frame that it is computed from
    chunk_ms: float  # how often frames come
    latency_ms: float  # the longest that a sound waits for its frame, with resampling but without computing
    history_ms: float | None  # what attention, or a window, sees before a chunk; None: all
    cache_aware: dict[str, int | list[int]] | None  # NeMo's CacheAwareStreamingConfig


@dataclass(frozen=True)
class SpokenWord:
    word: str
    start: float
    end: float


@dataclass(frozen=True)
class SpokenFile(_Result):
    audio: Path
    seconds: float
    sample_rate: int
    words: list[SpokenWord]
    warnings: list[str]


@dataclass(frozen=True)
class SpokenCorpus(_Result):
    folder: Path
    clips: int
    seconds: float
    problems: list[dict[str, Any]]  # the lines that were left out, as `check` gives problems
    warnings: list[str]


@dataclass(frozen=True)
class AlignedSentence:
    """A line or sentence of the text. One that was not found has no times."""

    line: int
    text: str
    start: float | None
    end: float | None
    score: float
    heard: str
    problem: str | None  # why it is set aside
    clip: AlignedClip | None


@dataclass(frozen=True)
class AlignedClip:
    start: float  # in the recording, with a part of the pause at each end
    end: float
    file: str | None  # below the corpus's folder, if one was written


@dataclass(frozen=True)
class Untranscribed:
    start: float
    end: float
    heard: str


@dataclass(frozen=True)
class Alignment(Transcript):
    """`text` and `words` are those of the sentences that were found, as they were written."""

    sentences: list[AlignedSentence]
    untranscribed: list[Untranscribed]  # speech that the text lacks
    folder: Path | None
    warnings: list[str]


@dataclass(frozen=True)
class TranscriptMatch:
    file: str
    line: int
    id: str
    text: str
    heard: str
    score: float


@dataclass(frozen=True)
class ScoredUtterance:
    id: str
    audio: str
    reference: str
    hypothesis: str
    errors: int
    words: int


@dataclass(frozen=True)
class Evaluation(_Result):
    wer: float
    cer: float
    errors: int
    substitutions: int
    deletions: int
    insertions: int
    words: int
    utterances: int
    worst: list[ScoredUtterance]
    left_out: list[dict[str, Any]]
    read: list[dict[str, Any]]  # each listing or folder, with its split, as `check` gives them
    trained_on: int  # clips that the model was trained on; they are scored only if that was asked for


@dataclass(frozen=True)
class VoiceEvaluation(Evaluation):
    """What the judge heard of the voice, and beside it of the real recordings of the same texts."""

    recordings: Evaluation


@dataclass(frozen=True)
class Tuning:
    weights: dict[str, float]  # as `decoding` takes them
    options: str  # the same for the command line
    wer: float  # this and the rest are of the dev set
    wer_before: float
    trials: int
    left_out: list[dict[str, Any]]


@dataclass(frozen=True)
class TunedEvaluation(Evaluation):
    tuning: Tuning


@dataclass(frozen=True)
class LanguageModelResult(_Result):
    lm: Path
    sentences: int
    words: int
    vocabulary: int
    ngrams: list[int]  # of each order
    warnings: list[str]


@dataclass(frozen=True)
class TrainResult(_Result):
    model: Path
    run: Path
    steps: int
    audio_seconds: float
    train_seconds: float
    metrics: dict[str, float]
    warnings: list[str]


@dataclass(frozen=True)
class DemoResult(TrainResult):
    example: Transcript


@dataclass(frozen=True)
class DryRun(_Result):
    parameters: int
    symbols: int
    utterances: int
    train_utterances: int
    valid_utterances: int
    seconds: float
    steps: int
    epochs: float
    padding: float
    peak_lr: float
    warmup_share: float
    device: str
    precision: str
    warnings: list[str]
    ignored: dict[str, str]
