"""Text to speech for any family.

A family writes a `Synthesizer`, which turns one utterance's tokens into audio and durations. `Voice` adds what all
families share: the text front end, splitting into sentences, pauses and word times.
"""

from __future__ import annotations

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from pathlib import Path

import numpy as np
import numpy.typing as npt
import torch

from sayhear.audio import Samples, audio_writer, write_audio
from sayhear.base import console
from sayhear.base.arguments import PathLike
from sayhear.base.errors import SayhearError
from sayhear.base.results import SpokenFile, SpokenWord
from sayhear.text.frontend import ReadingConfig, TextFrontend, Tokens, describe
from sayhear.text.passages import LONGEST, halved_until, sentences

Speaker = str | npt.ArrayLike | None  # a name or a vector
Mel = npt.NDArray[np.float32]  # (frames, bands)

UNNAMED = "unnamed"  # the speaker of clips that name none
_PAUSE_SECONDS = 0.3  # between sentences
_MAX_SYMBOLS = 2 * LONGEST  # in an utterance as it is said, where one digit may take a dozen
_MIN_SPEED, _MAX_SPEED = 0.1, 10.0
_MAX_TEMPERATURE = 10.0


@dataclass(frozen=True)
class SynthesisOptions:
    """The settings of one call. Its generators carry on from each sentence to the next."""

    speaker: Speaker
    temperature: float
    speed: float
    latent_noise: torch.Generator
    waveform_noise: torch.Generator  # separate, so that `mel` and `speak` draw the same latent noise from a seed


class Synthesizer(ABC):
    """A speech synthesis model, from the tokens of one utterance to its audio."""

    sample_rate: int
    speakers: tuple[str, ...]
    default_temperature: float

    @property
    def speaker_aliases(self) -> dict[str, str]:
        """Other names that a corpus may have for the speakers."""
        return {}

    @abstractmethod
    def check_speaker(self, speaker: Speaker) -> None:
        """Raise `SayhearError` for a speaker that the model does not have."""

    @abstractmethod
    def synthesize(self, tokens: Sequence[int], options: SynthesisOptions) -> tuple[Samples, list[int]]:
        """The audio, and the duration of each token in samples."""

    def mel(self, tokens: Sequence[int], options: SynthesisOptions) -> tuple[Mel, list[int]]:
        """The mel spectrogram, and the duration of each token in frames. Only some models make one."""
        raise SayhearError("this voice makes its audio without a mel spectrogram; use speak")


@dataclass(frozen=True, eq=False)
class Speech:
    samples: Samples
    sample_rate: int
    words: list[SpokenWord]
    warnings: list[str]

    @property
    def seconds(self) -> float:
        return len(self.samples) / self.sample_rate

    def save(self, path: PathLike) -> Path:
        """Write WAV, FLAC, MP3, Ogg or Opus, as the extension says."""
        write_audio(Path(path), self.samples, self.sample_rate, marked=True)
        return Path(path)


class Voice:
    """A loaded voice; get one from `sayhear.load_voice`.

    `speed` 2 is twice as fast, and `temperature` 0 is the most even delivery.
    """

    def __init__(
        self, synthesizer: Synthesizer, reading: ReadingConfig, *, quiet: bool = False, history_file: Path | None = None
    ) -> None:
        self._synthesizer = synthesizer
        self._frontend = TextFrontend(reading)
        self._quiet = quiet  # warnings are returned, but not printed
        self.history_file = history_file  # lists the clips that the model was trained on

    @property
    def sample_rate(self) -> int:
        return self._synthesizer.sample_rate

    @property
    def speakers(self) -> list[str]:
        return list(self._synthesizer.speakers)

    @property
    def speaker_aliases(self) -> dict[str, str]:
        """Each name that a corpus may give a speaker, with the name that is in `speakers`."""
        return self._synthesizer.speaker_aliases | {name: name for name in self.speakers}

    @property
    def language(self) -> str | None:
        return self._frontend.config.language

    def phonemes(self, text: str) -> str:
        """The symbols that the voice reads `text` as: IPA, or letters for a voice trained on characters."""
        return self._frontend.symbols("".join(_chunks(text)))

    def tokenize(self, text: str) -> Tokens:
        """The tokens of `text` as one utterance, with the symbols that the voice has not learned."""
        return self._frontend(text)

    def mel(
        self, text: str, *, speed: float = 1.0, temperature: float | None = None, speaker: Speaker = None, seed: int = 0
    ) -> Mel:
        """(frames, bands) in the voice's own scale. A short text is one utterance, however many sentences it has."""
        return self.aligned_mel(text, speed=speed, temperature=temperature, speaker=speaker, seed=seed)[0]

    def aligned_mel(
        self, text: str, *, speed: float = 1.0, temperature: float | None = None, speaker: Speaker = None, seed: int = 0
    ) -> tuple[Mel, list[int]]:
        """The result of `mel`, and how many frames each token lasts."""
        options = self._options(speed, temperature, speaker, seed)
        is_short = isinstance(text, str) and len(text) <= 2 * LONGEST and self._fits(text, 2 * _MAX_SYMBOLS)
        utterances = self._tokenized([text] if is_short else self._utterances(text))
        parts = [self._synthesizer.mel(tokens.ids, options) for _, tokens, _ in utterances if tokens.speakable]
        return np.concatenate([mel for mel, _ in parts]), [frames for _, durations in parts for frames in durations]

    def stream(
        self,
        text: str | Iterable[str],
        *,
        speed: float = 1.0,
        temperature: float | None = None,
        speaker: Speaker = None,
        seed: int = 0,
    ) -> Iterator[Speech]:
        """Speak sentence by sentence. `text` may be an open file. Word times count from the very start.

        Wrong settings are refused by this call, before anything is spoken.
        """
        return self._speak_each(self._utterances(text), self._options(speed, temperature, speaker, seed))

    def speak(
        self,
        text: str | Iterable[str],
        *,
        speed: float = 1.0,
        temperature: float | None = None,
        speaker: Speaker = None,
        seed: int = 0,
    ) -> Speech:
        parts = list(self.stream(text, speed=speed, temperature=temperature, speaker=speaker, seed=seed))
        return Speech(
            samples=np.concatenate([part.samples for part in parts]),
            sample_rate=self.sample_rate,
            words=[word for part in parts for word in part.words],
            warnings=[warning for part in parts for warning in part.warnings],
        )

    def speak_to(
        self,
        path: PathLike,
        text: str | Iterable[str],
        *,
        speed: float = 1.0,
        temperature: float | None = None,
        speaker: Speaker = None,
        seed: int = 0,
    ) -> SpokenFile:
        """Like `speak(text).save(path)`, but with only one sentence's audio in memory at a time."""
        parts = self.stream(text, speed=speed, temperature=temperature, speaker=speaker, seed=seed)
        words: list[SpokenWord] = []
        warnings: list[str] = []
        written = 0
        with audio_writer(Path(path), self.sample_rate, marked=True) as write:
            for part in parts:
                write(part.samples)
                written += len(part.samples)
                words += part.words
                warnings += part.warnings
        return SpokenFile(Path(path).absolute(), written / self.sample_rate, self.sample_rate, words, warnings)

    def _options(self, speed: float, temperature: float | None, speaker: Speaker, seed: int) -> SynthesisOptions:
        if not isinstance(speed, Real) or not _MIN_SPEED <= speed <= _MAX_SPEED:
            raise SayhearError(f"the speed is {speed!r}; give {_MIN_SPEED:g} to {_MAX_SPEED:g}, where 1 is normal")
        if temperature is not None and not (isinstance(temperature, Real) and 0 <= temperature <= _MAX_TEMPERATURE):
            raise SayhearError(f"the temperature is {temperature!r}; give 0 to {_MAX_TEMPERATURE:g}, such as 0.3")
        if not isinstance(seed, Integral):
            raise SayhearError(f"the seed is {seed!r}; give a whole number")
        self._synthesizer.check_speaker(speaker)
        return SynthesisOptions(
            speaker=speaker,
            temperature=self._synthesizer.default_temperature if temperature is None else float(temperature),
            speed=float(speed),
            latent_noise=torch.Generator().manual_seed(2 * int(seed) % 2**63),
            waveform_noise=torch.Generator().manual_seed((2 * int(seed) + 1) % 2**63),
        )

    def _fits(self, text: str, max_symbols: int = _MAX_SYMBOLS) -> bool:
        return len(self._frontend.symbols(text)) <= max_symbols

    def _utterances(self, text: str | Iterable[str]) -> Iterator[str]:
        return (part for sentence in sentences(_chunks(text)) for part in halved_until(self._fits, sentence))

    def _tokenized(self, utterances: Iterable[str]) -> Iterator[tuple[str, Tokens, list[str]]]:
        """Each utterance with its tokens and any new warning. A text with nothing at all to say is an error."""
        reported: set[str] = set()
        any_speakable = False
        for utterance in utterances:
            tokens = self._frontend(utterance)
            unknown = {symbol: stand_in for symbol, stand_in in tokens.unknown.items() if symbol not in reported}
            warnings = []
            if unknown:
                reported.update(unknown)
                listed = ", ".join(self._describe_unknown(symbol, stand_in) for symbol, stand_in in unknown.items())
                warnings.append(f"the voice has not learned {listed}, first met in '{utterance[:60]}'")
                if not self._quiet:
                    console.warn(warnings[0])
            any_speakable |= tokens.speakable
            yield utterance, tokens, warnings
        if not any_speakable and any(map(str.isalnum, reported)):
            raise SayhearError(
                "the voice has learned none of the text's symbols; write in the language it was trained on"
            )
        if not any_speakable:
            raise SayhearError("the text is empty or only punctuation, so there is nothing to say; give some words")

    def _describe_unknown(self, symbol: str, stand_in: str) -> str:
        if stand_in:
            outcome = f"read as {describe(stand_in)}"
        elif self._frontend.config.mode == "literal" and self._frontend.unspoken(symbol):
            outcome = "left out, or said by its name"
        else:
            outcome = "left out"
        return f"{describe(symbol)} ({outcome})"

    def _speak_each(self, utterances: Iterable[str], options: SynthesisOptions) -> Iterator[Speech]:
        rate = self.sample_rate
        done = 0  # samples
        for utterance, tokens, warnings in self._tokenized(utterances):
            if not tokens.speakable:
                yield Speech(np.zeros(0, np.float32), rate, [], warnings)
                continue
            samples, durations = self._synthesizer.synthesize(tokens.ids, options)
            pause = math.ceil(_PAUSE_SECONDS / options.speed * rate) if done else 0
            times = [(done + pause + edge) / rate for edge in itertools.accumulate(durations, initial=0)]
            yield Speech(np.pad(samples, (pause, 0)), rate, self._timed(utterance.split(), tokens, times), warnings)
            done += pause + len(samples)

    def _timed(self, words: Sequence[str], tokens: Tokens, times: Sequence[float]) -> list[SpokenWord]:
        """`times` has the start of each token, and the end of the last."""
        return [
            SpokenWord(word, math.floor(times[span.start] * 1000) / 1000, math.floor(times[span.stop] * 1000) / 1000)
            for word, span in zip(words, self._frontend.spans(words, tokens), strict=True)
            if span
        ]


def _chunks(text: str | Iterable[str]) -> Iterator[str]:
    """The items of a list are lines, and get a line end. The items of a file or a generator are joined as they are."""
    for chunk in [text] if isinstance(text, str) or not isinstance(text, Iterable) else text:
        if not isinstance(chunk, str):
            raise SayhearError(f"the text is of the type {type(chunk).__name__}; give a string or a file open as text")
        line_end = "\n" if isinstance(text, list | tuple) and not chunk.endswith("\n") else ""
        yield chunk.replace("\ufeff", "") + line_end
