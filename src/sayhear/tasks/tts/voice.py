"""Text to speech: a trained Glow-TTS with its way of reading, and Griffin-Lim or a vocoder for the sound."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from numbers import Integral, Real
from pathlib import Path

import numpy as np
import numpy.typing as npt
import torch
import torch.nn.functional as F
from torch import Tensor

from sayhear.audio import Samples, audio_writer, write_audio
from sayhear.base import console
from sayhear.base.arguments import PathLike
from sayhear.base.errors import SayhearError
from sayhear.base.results import SpokenFile, SpokenWord
from sayhear.models.voice import Speaker, StoredVoice, speaker_vector
from sayhear.tasks.tts.exported import ExportedVoice
from sayhear.tasks.tts.waveform import Vocoder, WaveformGenerator
from sayhear.text.frontend import TextFrontend, Tokens, describe
from sayhear.text.passages import LONGEST, halved_until, sentences

_PAUSE_SECONDS = 0.3  # between sentences
_MOST_SYMBOLS = 2 * LONGEST  # of an utterance as it is said, in which a digit may take a dozen
_SPEEDS, _HOTTEST = (0.1, 10.0), 10.0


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


@dataclass
class _Delivery:
    """The settings of one call, and the unknown symbols that it has reported."""

    speaker: Tensor | None
    temperature: float
    speed: float
    noise: torch.Generator
    phases: torch.Generator
    reported: set[str] = field(default_factory=set)


class Voice:
    """Speaks any text. `speed` 2 is twice as fast, and `temperature` 0 is the most even delivery."""

    def __init__(
        self, stored: StoredVoice | ExportedVoice, vocoder: Vocoder | None = None, *, quiet: bool = False
    ) -> None:
        self._stored, self._quiet = stored, quiet
        self._history_file: Path | None = None  # lists the clips that it was trained on
        self._model = stored.model if isinstance(stored, StoredVoice) else stored
        self._names = stored.speakers if isinstance(stored, StoredVoice) else stored.names
        self._reader = TextFrontend(stored.reading)
        self._sounder = WaveformGenerator(self._model.config, vocoder)

    @property
    def sample_rate(self) -> int:
        return self._model.sample_rate

    @property
    def speakers(self) -> list[str]:
        return list(self._names)

    @property
    def language(self) -> str | None:
        return self._stored.reading.language

    def phonemes(self, text: str) -> str:
        """The symbols that the voice reads `text` as: IPA, or letters for a voice trained on characters."""
        return self._reader.symbols("".join(_chunks(text)))

    def mel(
        self, text: str, *, speed: float = 1.0, temperature: float | None = None, speaker: Speaker = None, seed: int = 0
    ) -> npt.NDArray[np.float32]:
        """(frames, bands) in the voice's own scale. A short text is one utterance, however many sentences it has."""
        return self.aligned_mel(text, speed=speed, temperature=temperature, speaker=speaker, seed=seed)[0]

    def aligned_mel(
        self, text: str, *, speed: float = 1.0, temperature: float | None = None, speaker: Speaker = None, seed: int = 0
    ) -> tuple[npt.NDArray[np.float32], list[int]]:
        """`mel`, and how many frames each token lasts."""
        delivery = self._delivery(speed, temperature, speaker, seed)
        is_short = isinstance(text, str) and len(text) <= 2 * LONGEST and self._fits(text, 2 * _MOST_SYMBOLS)
        pieces = [text] if is_short else self._utterances(text)
        said = [self._say(tokens, delivery) for _, tokens, _ in self._read(pieces, delivery) if tokens.speakable]
        mels, durations = zip(*said, strict=True)
        return torch.cat(mels).cpu().numpy(), torch.cat(durations).tolist()

    def stream(
        self,
        text: str | Iterable[str],
        *,
        speed: float = 1.0,
        temperature: float | None = None,
        speaker: Speaker = None,
        seed: int = 0,
    ) -> Iterator[Speech]:
        """Speak sentence by sentence. `text` may be an open file. Word times count from the very start."""
        return self._stream(self._utterances(text), self._delivery(speed, temperature, speaker, seed))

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
        words, warnings = [w for part in parts for w in part.words], [w for part in parts for w in part.warnings]
        return Speech(np.concatenate([part.samples for part in parts]), self.sample_rate, words, warnings)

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
        """`speak(text).save(path)`, holding the sound of only one sentence at a time."""
        parts = self.stream(text, speed=speed, temperature=temperature, speaker=speaker, seed=seed)
        words, warnings, written = list[SpokenWord](), list[str](), 0
        with audio_writer(Path(path), self.sample_rate, marked=True) as write:
            for part in parts:
                write(part.samples)
                written += len(part.samples)
                words += part.words
                warnings += part.warnings
        return SpokenFile(Path(path).absolute(), written / self.sample_rate, self.sample_rate, words, warnings)

    def _delivery(self, speed: float, temperature: float | None, speaker: Speaker, seed: int) -> _Delivery:
        defaults = self._model.config.speech
        if not isinstance(speed, Real) or not _SPEEDS[0] <= speed <= _SPEEDS[1]:
            raise SayhearError(f"the speed is {speed!r}; give {_SPEEDS[0]:g} to {_SPEEDS[1]:g}, where 1 is normal")
        if temperature is not None and not (isinstance(temperature, Real) and 0 <= temperature <= _HOTTEST):
            raise SayhearError(f"the temperature is {temperature!r}; give 0 to {_HOTTEST:g}, such as 0.3")
        if not isinstance(seed, Integral):
            raise SayhearError(f"the seed is {seed!r}; give a whole number")
        noise, phases = (torch.Generator().manual_seed((2 * int(seed) + use) % 2**63) for use in (0, 1))
        temperature = defaults.temperature if temperature is None else float(temperature)
        vector = speaker_vector(self._model.speakers, self._names, speaker)
        return _Delivery(vector, temperature, float(speed), noise, phases)

    def _fits(self, text: str, most: int = _MOST_SYMBOLS) -> bool:
        return len(self._reader.symbols(text)) <= most

    def _utterances(self, text: str | Iterable[str]) -> Iterator[str]:
        return (part for sentence in sentences(_chunks(text)) for part in halved_until(self._fits, sentence))

    def _read(self, pieces: Iterable[str], delivery: _Delivery) -> Iterator[tuple[str, Tokens, list[str]]]:
        """Each piece with its tokens and new warnings. Text with nothing at all to say is an error."""
        spoken = False
        for piece in pieces:
            tokens, warnings = self._reader(piece), []
            if new := {symbol: other for symbol, other in tokens.unknown.items() if symbol not in delivery.reported}:
                delivery.reported.update(new)
                outcomes = (f"{describe(symbol)} ({self._outcome(symbol, other)})" for symbol, other in new.items())
                warnings.append(f"the voice has not learned {', '.join(outcomes)}, first met in '{piece[:60]}'")
                if not self._quiet:
                    console.warn(warnings[0])
            spoken |= tokens.speakable
            yield piece, tokens, warnings
        if not spoken and any(map(str.isalnum, delivery.reported)):
            raise SayhearError(
                "the voice has learned none of the text's symbols; write in the language it was trained on"
            )
        if not spoken:
            raise SayhearError("the text is empty or only punctuation, so there is nothing to say; give some words")

    def _outcome(self, symbol: str, stand_in: str) -> str:
        if stand_in:
            return f"read as {describe(stand_in)}"
        may_be_named = self._stored.reading.mode == "literal" and self._reader.unspoken(symbol)
        return "left out, or said by its name" if may_be_named else "left out"

    def _say(self, tokens: Tokens, delivery: _Delivery) -> tuple[Tensor, Tensor]:
        ids = torch.tensor(tokens.ids, device=self._model.device)
        with torch.autocast(ids.device.type, enabled=False):
            mel, durations = self._model.synthesize(
                ids, delivery.speaker, delivery.temperature, delivery.speed, delivery.noise
            )
        if not mel.isfinite().all():
            raise SayhearError("the voice gave values that are not finite; lower the temperature, or train it longer")
        return mel, durations

    def _stream(self, pieces: Iterable[str], delivery: _Delivery) -> Iterator[Speech]:
        audio, done = self._model.config.audio, 0
        for piece, tokens, warnings in self._read(pieces, delivery):
            if not tokens.speakable:
                yield Speech(np.zeros(0, np.float32), self.sample_rate, [], warnings)
                continue
            mel, durations = self._say(tokens, delivery)
            pause = math.ceil(_PAUSE_SECONDS / delivery.speed * self.sample_rate) if done else 0
            samples = F.pad(self._sounder(mel, delivery.phases), (pause, 0)).cpu().numpy()
            edges = [min(edge, len(mel)) for edge in itertools.accumulate(durations.tolist(), initial=0)]
            times = [(done + pause + edge * audio.hop_samples) / self.sample_rate for edge in edges]
            yield Speech(samples, self.sample_rate, self._timed(piece.split(), tokens, times), warnings)
            done += len(samples)

    def _timed(self, words: Sequence[str], tokens: Tokens, times: Sequence[float]) -> list[SpokenWord]:
        return [
            SpokenWord(word, math.floor(times[span.start] * 1000) / 1000, math.floor(times[span.stop] * 1000) / 1000)
            for word, span in zip(words, self._reader.spans(words, tokens), strict=True)
            if span
        ]


def _chunks(text: str | Iterable[str]) -> Iterator[str]:
    """The items of a list are lines. Those of a file or a generator simply follow one another."""
    for chunk in [text] if isinstance(text, str) or not isinstance(text, Iterable) else text:
        if not isinstance(chunk, str):
            raise SayhearError(f"the text is of the type {type(chunk).__name__}; give a string or a file open as text")
        yield chunk.replace("\ufeff", "") + "\n" * (isinstance(text, list | tuple) and not chunk.endswith("\n"))
