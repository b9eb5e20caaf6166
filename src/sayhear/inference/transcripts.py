"""From a CTC model's tokens to text with timed words."""

from __future__ import annotations

from sayhear.decode.greedy import Tokens
from sayhear.results import Transcript, Word
from sayhear.text.tokenizers import Tokenizer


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
