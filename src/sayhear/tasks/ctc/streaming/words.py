"""A stream's text, from its frames as they come. The work for a chunk does not grow with the stream."""

from __future__ import annotations

import math

from sayhear.base.results import Transcript, Word
from sayhear.decode.ctc import Tokens, greedy_tokens
from sayhear.tasks.ctc.streaming.track import LogProbs
from sayhear.tasks.ctc.transcripts import GrowingTranscript, transcript_of
from sayhear.text.tokenizers import Tokenizer

_LONGEST_UTTERANCE_SECONDS = 30.0  # one that has no pause ends before the next word


class RunningText:
    def __init__(self, tokenizer: Tokenizer, frame_seconds: float, end_silence_seconds: float) -> None:
        self._tokenizer, self._frame_seconds, self._frames = tokenizer, frame_seconds, 0
        self._silence = max(math.ceil(end_silence_seconds / frame_seconds - 1e-9), 1)
        self._longest = _LONGEST_UTTERANCE_SECONDS / frame_seconds
        self._whole = GrowingTranscript(tokenizer, frame_seconds)
        self._utterance, self._spoken_until = Tokens(), 0
        self._began: int | None = None  # the frame of the utterance's first token that is no space
        self.text, self.words, self.partial = "", list[Word](), ""

    def _transcript(self, tokens: Tokens, seconds: float) -> Transcript:
        return transcript_of(tokens, self._tokenizer, self._frame_seconds, seconds)

    def _end_utterance(self, seconds: float, keep: int = 0) -> list[Transcript]:
        """All of it but its last `keep` tokens."""
        cut, self._began = len(self._utterance.ids) - keep, None
        ended, self._utterance = self._transcript(self._utterance[:cut], seconds), self._utterance[cut:]
        return [Transcript(None, ended.text.strip(), ended.words)] if ended.words else []

    def _too_long(self, frames: int) -> bool:
        """Whether the utterance is to end before its last token. An endless word is cut too, but later."""
        if frames <= self._longest:
            return False
        words = self._tokenizer.words(self._utterance.ids)
        return (len(words) > 1 and words[-1][1] == len(self._utterance.ids) - 1) or frames > 2 * self._longest

    def _follow_utterances(self, new: Tokens, seconds: float) -> list[Transcript]:
        """Token by token, so that where utterances end does not depend on how the audio was cut."""
        ended = []
        for index, start in enumerate(new.starts):
            if start - self._spoken_until >= self._silence and self._utterance.ids:
                ended += self._end_utterance(seconds)
            before = len(self._utterance.ids)
            self._utterance.extend(new[index : index + 1])
            if not self._tokenizer.decode(new.ids[index : index + 1]).strip():
                continue
            if self._began is not None and len(self._utterance.ids) > before and self._too_long(start - self._began):
                ended += self._end_utterance(seconds, keep=1)
            self._began, self._spoken_until = start if self._began is None else self._began, new.ends[index]
        if self._frames - self._spoken_until >= self._silence:
            ended += self._end_utterance(seconds)
        return ended

    def add(self, log_probs: LogProbs, seconds: float, last: bool) -> list[Transcript]:
        """Take the next frames of a stream that has lasted so long. Returns the utterances that have ended."""
        new = greedy_tokens(log_probs, len(self._tokenizer.symbols), self._frames) if len(log_probs) else Tokens()
        self._frames += len(log_probs)
        ended = self._follow_utterances(new, seconds) + (self._end_utterance(seconds) if last else [])
        if new.ids or last:
            self._whole.add(new, seconds)
            self.text, self.words = self._whole.text, self._whole.words
        if new.ids or ended:
            self.partial = self._tokenizer.decode(self._utterance.ids).strip()
        return ended
