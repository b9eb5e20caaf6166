"""From a CTC model's tokens to text with timed words."""

from __future__ import annotations

import re

from sayhear.base.errors import SayhearError
from sayhear.base.results import Transcript, Word
from sayhear.decode.ctc import Tokens
from sayhear.text.spelling import word_spans
from sayhear.text.tokenizers import Tokenizer

_NAMELESS = re.compile(r"<\d+>")  # as an imported class is called whose letter is not known


def require_letters(tokenizer: Tokenizer) -> None:
    """A model without them still gives log-probabilities and can be fine-tuned, but its text would be numbers."""
    if 2 * sum(_NAMELESS.fullmatch(symbol) is not None for symbol in tokenizer.symbols) > len(tokenizer.symbols):
        raise SayhearError(
            "the model cannot write text, as its classes have no names; put the dict.ltr.txt (fairseq) or the "
            "vocab.json (Hugging Face) that it was trained with beside the original model, and use that"
        )


def transcript_of(
    tokens: Tokens, tokenizer: Tokenizer, frame_seconds: float, seconds: float, name: str | None = None
) -> Transcript:
    """No time is later than the audio's `seconds`."""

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
    return Transcript(name, tokenizer.decode(tokens.ids), words)


class GrowingTranscript:
    """The transcript of tokens that come in parts. Only those of its last words are kept."""

    def __init__(self, tokenizer: Tokenizer, frame_seconds: float) -> None:
        require_letters(tokenizer)
        self._tokenizer, self._frame_seconds = tokenizer, frame_seconds
        self._settled_text, self._settled_words = "", list[Word]()
        self._tail = Tokens()  # the last words, which may still change
        self.text, self.words = "", list[Word]()

    def add(self, tokens: Tokens, seconds: float) -> None:
        """Take the next tokens of audio that has lasted so long."""
        self._tail.extend(tokens)
        tail = transcript_of(self._tail, self._tokenizer, self._frame_seconds, seconds)
        text, spans = tail.text.lstrip() if self._settled_text else tail.text, self._tokenizer.words(self._tail.ids)
        self.text, self.words = self._settled_text + text, self._settled_words + tail.words
        # What comes before the last two words is settled, if no token spans the cut.
        if len(spans) > 2 and spans[-3][2] < spans[-2][1]:
            self._settled_text += text[: word_spans(text)[-2][0]]
            self._settled_words += tail.words[:-2]
            self._tail = self._tail[spans[-2][1] :]
