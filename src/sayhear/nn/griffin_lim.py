"""Sound from magnitudes alone, by Griffin-Lim with two momentum terms (after Nenov et al., 2023)."""

from __future__ import annotations

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from sayhear.nn.spectrogram import SpectrogramConfig

_MOMENTUM, _ANCHOR_MOMENTUM, _RELAXATION = 1.05, 1.35, 1.25


class _Transform:
    """The short-time Fourier transform and its inverse for a fixed count of centred frames."""

    def __init__(self, config: SpectrogramConfig, frames: int, device: torch.device) -> None:
        self._size, self._hop = config.fft_samples, config.hop_samples
        spare = config.fft_samples - config.window_samples
        self._window = F.pad(torch.hann_window(config.window_samples, device=device), (spare // 2, spare - spare // 2))
        cover = self._overlap(self._window.square().expand(frames, -1))
        self._uncover = 1 / cover.clamp(min=1e-3 * float(cover.max()))
        self._length = (frames - 1) * self._hop + self._size

    def _overlap(self, pieces: Tensor) -> Tensor:
        frames, parts = len(pieces), math.ceil(self._size / self._hop)
        total = pieces.new_zeros(frames + parts - 1, self._hop)
        for index, part in enumerate(pieces.split(self._hop, dim=1)):
            total[index : index + frames, : part.shape[1]] += part
        return total.flatten()

    def samples(self, spectrum: Tensor) -> Tensor:
        """The closest signal, with the half frame that lies before the first centre and after the last."""
        pieces = torch.fft.irfft(spectrum, self._size).mul_(self._window)
        return self._overlap(pieces).mul_(self._uncover)[: self._length]

    def spectrum(self, samples: Tensor) -> Tensor:
        spectrum: Tensor = torch.fft.rfft(samples.unfold(0, self._size, self._hop) * self._window)
        return spectrum


def _impose(magnitudes: Tensor, spectrum: Tensor) -> None:
    # Several times quicker than dividing by `abs`, which guards against an overflow that cannot happen here.
    real, imaginary = spectrum.real, spectrum.imag
    factor = real.square().addcmul_(imaginary, imaginary).add_(1e-24).rsqrt_().mul_(magnitudes)
    real.mul_(factor)
    imaginary.mul_(factor)


def _without_preemphasis(samples: Tensor, amount: float) -> Tensor:
    """y[n] = x[n] + amount * y[n - 1], by doubling the reach of the sum until the rest is too small to hear."""
    reach = 1
    while amount > 1e-7 and reach < len(samples):
        samples = samples.add(F.pad(samples[:-reach], (reach, 0)), alpha=amount)
        amount, reach = amount * amount, 2 * reach
    return samples


def griffin_lim(magnitudes: Tensor, config: SpectrogramConfig, iterations: int, phases: Tensor) -> Tensor:
    """A hop of samples for each of the (frames, FFT bins) `magnitudes`, starting from `phases` in radians."""
    transform = _Transform(config, len(magnitudes), magnitudes.device)
    scale = magnitudes.max().clamp(min=1e-20)
    magnitudes = magnitudes / scale
    spectrum = torch.complex(magnitudes * phases.cos(), magnitudes * phases.sin()).contiguous()
    # Spectra are added as pairs of real numbers, which is far quicker than as complex ones.
    estimate = torch.view_as_real(transform.spectrum(transform.samples(spectrum)))
    anchor = estimate.clone()
    torch.view_as_real(spectrum).copy_(estimate)
    for _ in range(iterations - 1):
        _impose(magnitudes, spectrum)
        previous, estimate = estimate, torch.view_as_real(transform.spectrum(transform.samples(spectrum)))
        step = previous.sub_(estimate.mul_(_RELAXATION).add_(anchor, alpha=1 - _RELAXATION))  # backwards
        torch.sub(estimate, step, alpha=_MOMENTUM, out=torch.view_as_real(spectrum))
        torch.sub(estimate, step, alpha=_ANCHOR_MOMENTUM, out=anchor)
    torch.view_as_real(spectrum).copy_(estimate)
    _impose(magnitudes, spectrum)
    wanted = len(magnitudes) * config.hop_samples
    samples = transform.samples(spectrum)[config.fft_samples // 2 :][:wanted] * scale
    return _without_preemphasis(F.pad(samples, (0, wanted - len(samples))), config.preemphasis)
