"""The augmentors: level, position, tempo, codecs, recorded noise and reverberation."""

from __future__ import annotations

import io
from typing import Annotated, Literal, Self

import numpy as np
import numpy.typing as npt
import soundfile
import soxr
from numpy.lib.stride_tricks import sliding_window_view
from pydantic import Field, model_validator

from sayhear.audio import Samples, resample
from sayhear.data.augment.base import RANGE, DecibelRange, Decibels, Probability, Step, StepContext, amplitude, rms
from sayhear.data.listing import Listing


class Gain(Step):
    name: Literal["gain"] = "gain"
    """Changes the loudness."""
    db: DecibelRange = (-10.0, 10.0)
    """The range of gains."""

    def apply(self, samples: Samples, context: StepContext) -> Samples:
        return samples * amplitude(context.rng.uniform(*self.db))


class WhiteNoise(Step):
    name: Literal["white_noise"] = "white_noise"
    """Adds white noise."""
    db: DecibelRange = (-90.0, -46.0)
    """The range of levels, relative to full scale."""

    def apply(self, samples: Samples, context: StepContext) -> Samples:
        level = amplitude(context.rng.uniform(*self.db))
        return samples + context.rng.standard_normal(len(samples), np.float32) * level


_Offset = Annotated[float, Field(ge=-600, le=600)]
_Pause = Annotated[float, Field(ge=0, le=600)]


class Shift(Step):
    """Delays the sound (or, below zero, advances it) within the clip's length."""

    name: Literal["shift"] = "shift"
    """Moves the sound within the clip."""
    seconds: Annotated[tuple[_Offset, _Offset], *RANGE] = (-0.005, 0.005)
    """The range of delays."""

    def apply(self, samples: Samples, context: StepContext) -> Samples:
        delay = round(context.rng.uniform(*self.seconds) * context.sample_rate)
        if not 0 < abs(delay) < len(samples):  # never shift all of the speech away
            return samples
        return np.pad(samples[:-delay], (delay, 0)) if delay > 0 else np.pad(samples[-delay:], (0, -delay))


class Silence(Step):
    name: Literal["silence"] = "silence"
    """Pads the clip."""
    before_seconds: Annotated[tuple[_Pause, _Pause], *RANGE] = (0.0, 0.0)
    """The range of padding at the start."""
    after_seconds: Annotated[tuple[_Pause, _Pause], *RANGE] = (0.0, 0.0)
    """The range of padding at the end."""
    value: float = Field(0.0, ge=-1, le=1)
    """The padding's sample value."""

    def apply(self, samples: Samples, context: StepContext) -> Samples:
        before, after = (
            round(context.rng.uniform(*seconds) * context.sample_rate)
            for seconds in (self.before_seconds, self.after_seconds)
        )
        return np.pad(samples, (before, after), constant_values=self.value)


class RandomSegment(Step):
    """Keeps a random stretch. The transcript is not cut, so this is for training without one."""

    name: Literal["random_segment"] = "random_segment"
    """Keeps a random stretch, without cutting the transcript."""
    seconds: float = Field(32.0, gt=0, le=3600)
    """The stretch's length."""
    pad: bool = False
    """Pad shorter clips with zeros."""
    min_db: Decibels | None = None
    """Draw again if the stretch is quieter than this."""
    retries: int = Field(10, ge=0, le=1000)
    """The most times to draw again."""

    def apply(self, samples: Samples, context: StepContext) -> Samples:
        length = max(1, round(self.seconds * context.sample_rate))
        if len(samples) <= length:
            return np.pad(samples, (0, length - len(samples))) if self.pad else samples
        segments = []
        for start in context.rng.integers(len(samples) - length + 1, size=self.retries + 1):
            segments.append(samples[start : start + length])
            if self.min_db is None or rms(segments[-1]) >= amplitude(self.min_db):
                return segments[-1]
        return max(segments, key=rms)

    def planned_seconds(self, seconds: npt.NDArray[np.float64]) -> npt.NDArray[np.float64]:
        longest = np.minimum(seconds, self.seconds) if self.prob == 1 else seconds
        return np.maximum(longest, self.seconds) if self.pad and self.prob > 0 else longest


class _Tempo(Step):
    rates: tuple[Annotated[float, Field(ge=0.1, le=10)], ...] = Field((0.9, 1.0, 1.1), min_length=1)
    """The speed factors to choose from."""
    continuous: bool = False
    """Draw from the whole range of `rates`."""
    per_batch: bool = True
    """Use one rate per batch, which adds no padding."""

    def _rate(self, context: StepContext) -> float:
        draw = context.draw_for_batch() if self.per_batch else context.rng.random()
        if self.continuous:
            return min(self.rates) + draw * (max(self.rates) - min(self.rates))
        return self.rates[int(draw * len(self.rates))]


class Speed(_Tempo):
    """Plays the clip `rate` times as fast, like a tape."""

    name: Literal["speed"] = "speed"
    """Changes the speed and the pitch together."""

    def apply(self, samples: Samples, context: StepContext) -> Samples:
        rate = self._rate(context)
        if rate == 1:
            return samples

        def resampled(quality: str) -> Samples:
            result: Samples = soxr.resample(samples, rate, 1.0, quality)
            return result

        # Few rates can be kept in memory; a new rate every time has to be cheap, so it is interpolated.
        return resampled("QQ") if self.continuous else context.remember(rate, lambda: resampled("MQ"))


class TimeStretch(_Tempo):
    """Plays the clip `rate` times as fast at the same pitch, by overlapping similar stretches (WSOLA)."""

    name: Literal["time_stretch"] = "time_stretch"
    """Changes the speed but keeps the pitch."""
    window_samples: int = Field(512, ge=16, le=1 << 16)
    """The length of the overlapped stretches."""

    def apply(self, samples: Samples, context: StepContext) -> Samples:
        rate = self._rate(context)
        if rate == 1:
            return samples
        if self.continuous:
            return self._stretch(samples, rate)
        return context.remember((rate, self.window_samples), lambda: self._stretch(samples, rate))

    def _stretch(self, samples: Samples, rate: float) -> Samples:
        hop = self.window_samples // 2
        slack, length = hop // 2, round(len(samples) / rate)
        count = length // hop + 2
        planned = np.rint(np.arange(count) * hop * rate).astype(np.int64) + slack
        padded = np.pad(samples, (hop + slack, max(0, planned[-1] + 3 * hop - len(samples))))
        # Each frame starts near its planned place, where it best continues the frame before it.
        starts = planned.tolist()
        for index in range(1, count):
            natural = padded[starts[index - 1] + hop : starts[index - 1] + 3 * hop]
            earliest = starts[index] - slack
            likeness = np.correlate(padded[earliest : earliest + 2 * slack + 2 * hop], natural)
            if likeness.any():
                starts[index] = earliest + int(likeness.argmax())
        window = np.hanning(2 * hop + 1)[:-1].astype(np.float32)
        frames = sliding_window_view(padded, 2 * hop)[starts] * window
        stretched: Samples = (frames[:-1, hop:] + frames[1:, :hop]).ravel()[:length]
        return stretched


_HEADROOM = 0.8
_TELEPHONE_RATE = 8000
_BLOCK_SAMPLES = 1 << 15  # the Vorbis encoder takes its input on the stack


def _encoded_and_decoded(samples: Samples, rate: int, container: str, codec: str, compression: float | None) -> Samples:
    content = io.BytesIO()
    with soundfile.SoundFile(content, "w", rate, 1, codec, format=container, compression_level=compression) as file:
        for start in range(0, len(samples), _BLOCK_SAMPLES):
            file.write(np.clip(samples[start : start + _BLOCK_SAMPLES], -1, 1))
    content.seek(0)
    with soundfile.SoundFile(content) as file:
        decoded: Samples = file.read(len(samples), dtype="float32")
    return decoded


def _telephone_band(samples: Samples) -> Samples:
    """Second-order slopes below 300 Hz and above 3400 Hz."""
    size = 1 << (len(samples) + 256).bit_length()
    hertz = np.fft.rfftfreq(size, 1 / _TELEPHONE_RATE)
    low, high = (hertz / 300) ** 4, (hertz / 3400) ** 4
    spectrum = np.fft.rfft(samples, size) * np.sqrt(low / (1 + low) / (1 + high))
    return np.fft.irfft(spectrum, size)[: len(samples)].astype(np.float32)


class Transcode(Step):
    """Encodes and decodes the clip: g711 is a landline (A-law), gsm a mobile phone, ogg is Vorbis."""

    name: Literal["transcode_aug"] = "transcode_aug"
    """Passes the clip through a lossy codec."""
    codecs: tuple[Literal["g711", "gsm", "ogg"], ...] = Field(("g711", "gsm", "ogg"), min_length=1)
    """`g711` is a landline and `gsm` a mobile phone."""

    def apply(self, samples: Samples, context: StepContext) -> Samples:
        codec, rate = self.codecs[context.rng.integers(len(self.codecs))], context.sample_rate
        scaled = samples * (_HEADROOM / max(float(np.abs(samples).max()), _HEADROOM))
        if codec == "ogg":
            coded = _encoded_and_decoded(scaled, rate, "OGG", "VORBIS", context.rng.uniform(0.3, 1.0))
        else:
            narrow = resample(scaled, rate, _TELEPHONE_RATE)
            if codec == "g711":
                narrow = _encoded_and_decoded(_telephone_band(narrow), _TELEPHONE_RATE, "WAV", "ALAW", None)
            else:
                narrow = _encoded_and_decoded(narrow, _TELEPHONE_RATE, "WAV", "GSM610", None)
            coded = resample(narrow, _TELEPHONE_RATE, rate)[: len(samples)]
        return np.pad(coded, (0, len(samples) - len(coded)))


_GAP_SECONDS = 0.25  # between the repeats of a short noise


def _gain_for(noise: Samples, speech_rms: float, snr_db: float, max_gain_db: float = 300.0) -> float:
    noise_rms = rms(noise)
    return min(speech_rms / noise_rms / amplitude(snr_db), amplitude(max_gain_db)) if noise_rms else 0.0


def _add_somewhere(samples: Samples, noise: Samples, rng: np.random.Generator) -> Samples:
    start = rng.integers(len(samples) - len(noise) + 1)
    mixed = samples.copy()
    mixed[start : start + len(noise)] += noise
    return mixed


def _reverberate(samples: Samples, response: Samples, align: bool) -> Samples:
    """The clip in that room, at its own length and a peak of 1."""
    delay = int(np.abs(response).argmax()) if align else 0
    response = response[: delay + len(samples)]
    if not samples.any() or not response.any():
        return samples
    size = 1 << (len(samples) + len(response) - 1).bit_length()
    wet = np.fft.irfft(np.fft.rfft(samples, size) * np.fft.rfft(response, size), size)
    wet = wet[delay : delay + len(samples)]
    scaled: Samples = (wet / np.abs(wet).max()).astype(np.float32)
    return scaled


class Noise(Step):
    """Adds one noise. One that is shorter than the clip sounds once, at a random place."""

    name: Literal["noise"] = "noise"
    """Adds one noise, without repeating it."""
    sounds: Listing
    """The corpus of noises."""
    snr_db: DecibelRange = (10.0, 50.0)
    """The range of signal-to-noise ratios."""
    max_gain_db: Decibels = 300.0
    """The most that a noise is amplified."""

    def listings(self) -> list[Listing]:
        return [self.sounds]

    def apply(self, samples: Samples, context: StepContext) -> Samples:
        noise = context.banks[self.sounds].draw(context.rng, len(samples))
        gain = _gain_for(noise, rms(samples), context.rng.uniform(*self.snr_db), self.max_gain_db)
        return _add_somewhere(samples, noise * gain, context.rng)


class NoiseAtLevel(Step):
    """Brings the speech to a set level and adds one noise, repeated to cover the clip."""

    name: Literal["noise_norm"] = "noise_norm"
    """Adds one noise, repeated to cover the clip."""
    sounds: Listing
    """The corpus of noises."""
    snr_db: DecibelRange = (10.0, 50.0)
    """The range of signal-to-noise ratios."""
    snr_choices_db: tuple[Decibels, ...] = ()
    """Ratios to choose from, instead of the range."""
    speech_db: Decibels | None = None
    """Bring the speech to this level first."""

    def listings(self) -> list[Listing]:
        return [self.sounds]

    def apply(self, samples: Samples, context: StepContext) -> Samples:
        rng = context.rng
        noise = context.banks[self.sounds].draw(rng, len(samples))
        noise = np.resize(np.pad(noise, (0, round(_GAP_SECONDS * context.sample_rate))), len(samples))
        snr_db = float(rng.choice(self.snr_choices_db)) if self.snr_choices_db else rng.uniform(*self.snr_db)
        clip_level = rms(samples)
        level = clip_level if self.speech_db is None else amplitude(self.speech_db)
        return samples * (level / clip_level if clip_level else 1.0) + noise * _gain_for(noise, level, snr_db)


class Impulse(Step):
    """Convolves the clip with a room's impulse response."""

    name: Literal["impulse"] = "impulse"
    """Convolves the clip with an impulse response."""
    sounds: Listing
    """The corpus of impulse responses."""
    remove_offset: bool = False
    """Subtract the response's mean."""
    align: bool = True
    """Remove the response's delay."""

    def listings(self) -> list[Listing]:
        return [self.sounds]

    def apply(self, samples: Samples, context: StepContext) -> Samples:
        response = context.banks[self.sounds].draw(context.rng)
        return _reverberate(samples, response - response.mean() if self.remove_offset else response, self.align)


class NoiseSet(Listing):
    snr_db: DecibelRange = (10.0, 50.0)
    """The range of signal-to-noise ratios."""
    recorded_rate: int = Field(16000, gt=0)
    """A clip uses the corpus that has its sample rate, or else the highest."""


class Room(Step):
    """Reverberation, then bursts of foreground noise, then background noise, each by its own chance."""

    name: Literal["rir_noise_aug"] = "rir_noise_aug"
    """Adds reverberation, bursts of noise and then steady noise."""
    impulses: Listing | None = None
    """The corpus of impulse responses."""
    impulse_prob: Probability = 0.5
    """The probability of reverberation."""
    foreground: tuple[NoiseSet, ...] = ()
    """The corpora of noises for bursts."""
    foreground_prob: Probability = 1.0
    """The probability of bursts."""
    reverberate_foreground: bool = False
    """Reverberate the bursts too."""
    max_bursts: int = Field(5, ge=1, le=1000)
    """The most bursts in a clip."""
    max_burst_seconds: float = Field(2.0, gt=0, le=3600)
    """The longest burst."""
    background: tuple[NoiseSet, ...] = ()
    """The corpora of steady noises."""
    background_prob: Probability = 1.0
    """The probability of steady noise."""

    @model_validator(mode="after")
    def _check_sounds(self) -> Self:
        if not self.listings():
            raise ValueError("has no sounds; give impulse responses, foreground noise or background noise")
        if self.reverberate_foreground and not self.impulses:
            raise ValueError("the noise cannot reverberate without impulse responses; give some")
        return self

    def listings(self) -> list[Listing]:
        return [*([self.impulses] if self.impulses else []), *self.foreground, *self.background]

    def apply(self, samples: Samples, context: StepContext) -> Samples:
        rng = context.rng
        if self.impulses and rng.random() < self.impulse_prob:
            samples = _reverberate(samples, context.banks[self.impulses].draw(rng), align=True)
        level = rms(samples)
        if self.foreground and rng.random() < self.foreground_prob:
            samples = self._add_bursts(samples, level, _set_for(self.foreground, context), context)
        if self.background and rng.random() < self.background_prob:
            chosen = _set_for(self.background, context)
            noise = context.banks[chosen].draw(rng, len(samples))
            samples = _add_somewhere(samples, noise * _gain_for(noise, level, rng.uniform(*chosen.snr_db)), rng)
        return samples

    def _add_bursts(self, samples: Samples, level: float, chosen: NoiseSet, context: StepContext) -> Samples:
        rng, longest = context.rng, max(1, round(self.max_burst_seconds * context.sample_rate))
        noise = context.banks[chosen].draw(rng, longest * self.max_bursts)
        if self.impulses and self.reverberate_foreground:
            noise = _reverberate(noise, context.banks[self.impulses].draw(rng), align=True)
        gain = _gain_for(noise, level, rng.uniform(*chosen.snr_db))
        for _ in range(rng.integers(self.max_bursts) + 1):
            burst = noise[rng.integers(len(noise)) :][: min(rng.integers(longest) + 1, len(samples))]
            samples = _add_somewhere(samples, burst * gain, rng)
        return samples


def _set_for(sets: tuple[NoiseSet, ...], context: StepContext) -> NoiseSet:
    """A set for the clip's own sample rate, else for the highest: a phone call has no wide-band noise."""
    rates = {noises.recorded_rate for noises in sets}
    rate = context.clip_context.recorded_rate() if len(rates) > 1 else None
    fitting = [noises for noises in sets if noises.recorded_rate == (rate if rate in rates else max(rates))]
    return fitting[context.rng.integers(len(fitting))]
