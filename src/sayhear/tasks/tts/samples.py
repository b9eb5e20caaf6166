"""What a person can hear and see of a voice while it trains: test sentences, and pictures of alignments."""

from __future__ import annotations

import re
import shutil
from pathlib import Path

import numpy as np
import numpy.typing as npt
from torch import Tensor

from sayhear.base import console
from sayhear.base.errors import SayhearError
from sayhear.models.voice import StoredVoice
from sayhear.runtime.voice import Voice
from sayhear.tasks.tts.recipe import SamplesConfig
from sayhear.tasks.tts.synthesizer import GlowSynthesizer


def draw_alignment(path: Path, mel: npt.NDArray[np.float32], durations: list[int], frame_seconds: float) -> None:
    """Which token each moment belongs to, above the spectrogram. A voice that has learned shows a steady slope."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 4.5), dpi=90)
    steps, spectrogram = figure.subplots(2, sharex=True)
    steps.stairs(np.arange(len(durations)), np.cumsum([0, *durations]) * frame_seconds, baseline=None)
    steps.set_ylabel("token")
    extent = (0, len(mel) * frame_seconds, 0, mel.shape[1])
    spectrogram.imshow(mel.T, origin="lower", aspect="auto", extent=extent, cmap="magma")
    spectrogram.set(xlabel="seconds", ylabel="mel band")
    figure.savefig(path)


class Samples:
    def __init__(self, voice: StoredVoice, config: SamplesConfig) -> None:
        self._voice, self._config = voice, config
        self.sentences = list(config.sentences or ())
        self._aligned: tuple[npt.NDArray[np.float32], list[int]] | None = None

    def note_alignment(self, mel: Tensor, durations: Tensor) -> None:
        """Keep the first recording that is validated, with the alignment that was found for it."""
        self._aligned = self._aligned or (mel.cpu().numpy(), durations.tolist())

    def write(self, root: Path, step: int, epochs: float) -> None:
        aligned, self._aligned = self._aligned, None
        if epochs < self._config.after_epochs or not (aligned or self.sentences):
            return
        (folder := root / f"step-{step:08}").mkdir(parents=True, exist_ok=True)
        model, speakers = self._voice.model, self._voice.speakers
        frame_seconds, was_training = model.config.audio.frame_seconds, model.training
        if aligned:
            draw_alignment(folder / "recording.png", *aligned, frame_seconds)
        (root / "sentences.txt").write_text(
            "".join(f"{number}\t{' '.join(text.split())}\n" for number, text in enumerate(self.sentences, 1)), "utf-8"
        )
        voice = Voice(GlowSynthesizer(model, speakers), self._voice.reading, quiet=True)
        model.eval()
        for number, text in enumerate(self.sentences, 1):
            speaker = speakers[(number - 1) % len(speakers)] if speakers else None
            try:
                voice.speak_to(folder / f"{number}.wav", text, speaker=speaker)
                draw_alignment(folder / f"{number}.png", *voice.aligned_mel(text, speaker=speaker), frame_seconds)
            except SayhearError as error:  # no reason to lose the run
                console.warn(f"step {step}: test sentence {number} was not spoken: {error}")
        model.train(was_training)
        written = sorted(path for path in root.iterdir() if re.fullmatch("step-[0-9]{8}", path.name) and path <= folder)
        for old in written[: -self._config.keep] if self._config.keep else ():
            shutil.rmtree(old, ignore_errors=True)
