"""From a CTC model's frames to text with timed words: for a whole clip, and for a stream as its frames arrive."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator

from sayhear.base.errors import SayhearError
from sayhear.base.results import Alternative, RankedTranscript, Transcript, Word
from sayhear.decode.ctc import Tokens, greedy_tokens
from sayhear.decode.search import Search
from sayhear.runtime.recognizer import LogProbs
from sayhear.tasks.ctc.emissions import Emissions
from sayhear.text.spelling import word_spans
from sayhear.text.tokenizers import Tokenizer

_NAMELESS = re.compile(r"<\d+>")  # the name of an imported class whose letter is not known
_MAX_UTTERANCE_SECONDS = 30.0  # a longer utterance without a pause ends before its next word


def decode_greedy(emissions: Emissions, tokenizer: Tokenizer, frame_seconds: float) -> Transcript:
    transcript = GrowingTranscript(tokenizer, frame_seconds)
    frames = 0
    for log_probs, seconds in emissions.segments:
        transcript.add(greedy_tokens(log_probs, len(tokenizer.symbols), frames), seconds)
        frames += len(log_probs)
    return Transcript(emissions.name, transcript.text, transcript.words)


def decode_beam(search: Search, emissions: Emissions, tokenizer: Tokenizer, frame_seconds: float) -> Transcript:
    """All segments go through one search, so that the language model's context and the n-best list span them."""
    _require_letters(tokenizer)
    seconds = 0.0

    def frames() -> Iterator[LogProbs]:
        nonlocal seconds
        for segment in emissions.segments:
            seconds = segment.seconds_read
            yield segment.log_probs

    alternatives = []
    for hypothesis in search(frames(), len(tokenizer.symbols)):
        transcript = transcript_of(hypothesis.tokens, tokenizer, frame_seconds, seconds)
        alternatives.append(Alternative(transcript.text, round(hypothesis.score, 4), transcript.words))
    best = alternatives[0]
    if search.config.n_best is None:
        return Transcript(emissions.name, best.text, best.words)
    return RankedTranscript(emissions.name, best.text, best.words, alternatives)


def _require_letters(tokenizer: Tokenizer) -> None:
    """A model without letters still gives log-probabilities and can be fine-tuned, but its text would be numbers."""
    if 2 * sum(_NAMELESS.fullmatch(symbol) is not None for symbol in tokenizer.symbols) > len(tokenizer.symbols):
        raise SayhearError(
            "the model cannot write text, as its classes have no names; put the dict.ltr.txt (fairseq) or the "
            "vocab.json (Hugging Face) that it was trained with beside the original model, and use that"
        )


def transcript_of(tokens: Tokens, tokenizer: Tokenizer, frame_seconds: float, seconds: float) -> Transcript:
    """The text and words of `tokens`. No time is later than `seconds`, the length of the audio."""

    def time(frame: int) -> float:
        return round(min(frame * frame_seconds, seconds), 3)

    words = [
        Word(
            word,
            time(tokens.starts[first]),
            time(tokens.ends[last]),
            round(min(tokens.probabilities[first : last + 1]), 4),
        )
        for word, first, last in tokenizer.words(tokens.ids)
    ]
    return Transcript(None, tokenizer.decode(tokens.ids), words)


class GrowingTranscript:
    """The transcript of tokens that arrive in parts. Only the tokens of its last words are kept."""

    def __init__(self, tokenizer: Tokenizer, frame_seconds: float) -> None:
        _require_letters(tokenizer)
        self._tokenizer, self._frame_seconds = tokenizer, frame_seconds
        self._settled_text = ""
        self._settled_words: list[Word] = []
        self._tail = Tokens()  # the last words, which may still change
        self.text = ""
        self.words: list[Word] = []

    def add(self, tokens: Tokens, seconds: float) -> None:
        """Take the next tokens. `seconds` is the length of the audio so far."""
        self._tail.extend(tokens)
        tail = transcript_of(self._tail, self._tokenizer, self._frame_seconds, seconds)
        tail_text = tail.text.lstrip() if self._settled_text else tail.text
        self.text = self._settled_text + tail_text
        self.words = self._settled_words + tail.words
        # What comes before the last two words is settled, if no token spans the cut.
        spans = self._tokenizer.words(self._tail.ids)
        if len(spans) > 2 and spans[-3][2] < spans[-2][1]:
            self._settled_text += tail_text[: word_spans(tail_text)[-2][0]]
            self._settled_words += tail.words[:-2]
            self._tail = self._tail[spans[-2][1] :]


class StreamDecoder:
    """Greedy decoding and endpointing of a stream. The work for a chunk does not grow with the stream."""

    def __init__(self, tokenizer: Tokenizer, frame_seconds: float, end_silence_seconds: float) -> None:
        self._tokenizer, self._frame_seconds = tokenizer, frame_seconds
        self._silence_frames = max(math.ceil(end_silence_seconds / frame_seconds - 1e-9), 1)
        self._max_frames = _MAX_UTTERANCE_SECONDS / frame_seconds
        self._frames = 0
        self._whole = GrowingTranscript(tokenizer, frame_seconds)
        self._utterance = Tokens()
        self._speech_start: int | None = None  # the frame of the utterance's first token that is not a space
        self._speech_end = 0
        self.partial = ""  # the utterance that is under way

    @property
    def text(self) -> str:
        return self._whole.text

    @property
    def words(self) -> list[Word]:
        return self._whole.words

    def add(self, log_probs: LogProbs, seconds: float, last: bool) -> list[Transcript]:
        """Take the next frames, and return the utterances that have ended. `seconds` is the stream's length so far."""
        tokens = greedy_tokens(log_probs, len(self._tokenizer.symbols), self._frames) if len(log_probs) else Tokens()
        self._frames += len(log_probs)
        ended = self._find_endpoints(tokens, seconds)
        if last:
            ended += self._end_utterance(seconds)
        if tokens.ids or last:
            self._whole.add(tokens, seconds)
        if tokens.ids or ended:
            self.partial = self._tokenizer.decode(self._utterance.ids).strip()
        return ended

    def _find_endpoints(self, tokens: Tokens, seconds: float) -> list[Transcript]:
        """Go token by token, so that where utterances end does not depend on how the audio was cut into chunks."""
        ended = []
        for index, start in enumerate(tokens.starts):
            if start - self._speech_end >= self._silence_frames and self._utterance.ids:
                ended += self._end_utterance(seconds)
            count_before = len(self._utterance.ids)
            self._utterance.extend(tokens[index : index + 1])
            if not self._tokenizer.decode(tokens.ids[index : index + 1]).strip():
                continue
            is_new_token = len(self._utterance.ids) > count_before
            if self._speech_start is not None and is_new_token and self._too_long(start - self._speech_start):
                ended += self._end_utterance(seconds, keep=1)
            if self._speech_start is None:
                self._speech_start = start
            self._speech_end = tokens.ends[index]
        if self._frames - self._speech_end >= self._silence_frames:
            ended += self._end_utterance(seconds)
        return ended

    def _too_long(self, frames: int) -> bool:
        """Whether the utterance must end before its last token. An endless word is cut too, but later."""
        if frames <= self._max_frames:
            return False
        words = self._tokenizer.words(self._utterance.ids)
        begins_word = len(words) > 1 and words[-1][1] == len(self._utterance.ids) - 1
        return begins_word or frames > 2 * self._max_frames

    def _end_utterance(self, seconds: float, keep: int = 0) -> list[Transcript]:
        """End the utterance before its last `keep` tokens. It is returned only if it has words."""
        cut = len(self._utterance.ids) - keep
        ended = transcript_of(self._utterance[:cut], self._tokenizer, self._frame_seconds, seconds)
        self._utterance = self._utterance[cut:]
        self._speech_start = None
        return [Transcript(None, ended.text.strip(), ended.words)] if ended.words else []
