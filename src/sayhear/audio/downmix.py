"""From several channels to one."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import numpy as np

from sayhear.audio.source import AudioError, Samples

_WINDOW_SAMPLES = 1 << 14  # a second at 16 kHz
_LEAST_SAMPLES = 256
_CANCELLING = 0.3  # independent sounds are less correlated than this over a window


class Downmix:
    """The mean of the channels, with a channel inverted for as long as it would cancel those before it.

    Polarity is judged from the latest window of samples, so nothing is held back from a live stream.
    """

    def __init__(self) -> None:
        self._latest = np.zeros((0, 0), np.float32)  # (channels, samples)
        self._signs = np.ones(0, np.float32)

    def _judge_polarity(self) -> None:
        centred = self._latest - self._latest.mean(axis=1, keepdims=True)
        mix = centred[0]
        for channel, samples in enumerate(centred[1:], 1):
            agreement = self._signs[channel] * (mix @ samples)
            if agreement < -_CANCELLING * np.linalg.norm(mix) * np.linalg.norm(samples):
                self._signs[channel] *= -1
            mix += self._signs[channel] * samples

    def __call__(self, block: Samples) -> Samples:
        """The next (samples, channels) as (samples,)."""
        channels = block.shape[1]
        if channels == 1:
            return np.ascontiguousarray(block[:, 0])
        if channels != len(self._signs):
            self._latest, self._signs = np.zeros((channels, 0), np.float32), np.ones(channels, np.float32)
        mixed = np.empty(len(block), np.float32)
        for start in range(0, len(block), _WINDOW_SAMPLES):
            window = np.ascontiguousarray(block[start : start + _WINDOW_SAMPLES].T)
            earlier = self._latest[:, max(self._latest.shape[1] + window.shape[1] - _WINDOW_SAMPLES, 0) :]
            self._latest = np.concatenate([earlier, window], axis=1)
            if self._latest.shape[1] >= _LEAST_SAMPLES:
                self._judge_polarity()
            mixed[start : start + _WINDOW_SAMPLES] = np.dot(self._signs, window) / channels
        return mixed


def to_mono(samples: Samples, channel: int | None, source: object) -> Samples:
    """One channel of (samples, channels), counted from 0, or else their downmix."""
    if channel is None:
        return Downmix()(samples)
    channels = samples.shape[1]
    if not 0 <= channel < channels:
        message = f"{source}: has no channel {channel}; choose one from 0 to {channels - 1}"
        raise AudioError(message, "out-of-range")
    return np.ascontiguousarray(samples[:, channel])


def mono_blocks(blocks: Iterable[Samples], channel: int | None, source: object) -> Iterator[Samples]:
    """Joined, they are what `to_mono` gives for the whole."""
    downmix, held, held_samples = Downmix(), [], 0
    for block in blocks:
        if channel is not None or block.shape[1] == 1:
            yield to_mono(block, channel, source)
            continue
        held.append(block)
        if (held_samples := held_samples + len(block)) >= _WINDOW_SAMPLES:
            joined, held_samples = np.concatenate(held), held_samples % _WINDOW_SAMPLES
            whole_windows = len(joined) - held_samples
            held = [joined[whole_windows:]]
            yield downmix(joined[:whole_windows])
    if held_samples:
        yield downmix(np.concatenate(held))
