"""Comparing an exported model with its original, on inputs that played no part in writing it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from sayhear.audio import Samples, resample
from sayhear.models.ctc import CtcModel
from sayhear.models.glow_tts import GlowConfig
from sayhear.models.hifigan import HifiGan
from sayhear.models.hybrid import HybridModel
from sayhear.models.voice import StoredVoice
from sayhear.nn.spectrogram import Spectrogram, SpectrogramConfig, from_scale
from sayhear.runtime.onnx_session import Array, Session
from sayhear.tasks.ctc.exported import ExportedCtc
from sayhear.tasks.ctc.networks import hear
from sayhear.tasks.ctc.streaming.engines import cached_engine
from sayhear.tasks.ctc.streaming.track import Track, padded
from sayhear.tasks.hybrid.exported import ExportedHybrid
from sayhear.tasks.tts.exported import SOUND, ExportedVocoder, ExportedVoice
from sayhear.tasks.tts.waveform import WaveformGenerator
from sayhear.text.espeak import espeak

TOLERANCE = 1e-3
# A model may be unsure of synthetic speech, and then moves far more than on its own data. So some doubt is left to
# the user, who has that data.
INT8_DOUBT, INT8_TOLERANCE = 0.05, 0.15

_SENTENCES = {"Seven yellow birds sang near the old bridge.": "en-us+f3", "Call four, please.": "en", "No.": "en-us"}
_ROUNDINGS = 5  # a difference of so many times the original's own rounding is not the export's

Outputs = Sequence[Array]


@dataclass(frozen=True)
class Check:
    what: str
    measure: str
    value: float
    limit: float

    @property
    def passed(self) -> bool:
        return self.value <= self.limit

    def __str__(self) -> str:
        return f"{self.what}: {self.measure} {self.value:.2g} (limit {self.limit:.2g})"


def spoken_clips(rate: int) -> list[Samples]:
    """Synthetic speech of three lengths, with a pause at each end and faint noise, as a recording has."""
    engine, noise = espeak(), np.random.default_rng(0)
    spoken = (engine.speak(text, voice, 150, 45) for text, voice in _SENTENCES.items())
    clips = (np.pad(resample(own, engine.sample_rate, rate), rate // 5) for own in spoken)
    return [0.5 * clip + 0.001 * noise.standard_normal(len(clip), np.float32) for clip in clips]


def _distance(found: Outputs, wanted: Outputs, measure: Callable[[Array, Array], object]) -> float:
    if [own.shape for own in found] != [own.shape for own in wanted]:
        return float("inf")
    return float(np.asarray(measure(np.concatenate(found), np.concatenate(wanted))))


def _largest(found: Outputs, wanted: Outputs) -> float:
    return _distance(found, wanted, lambda ours, theirs: np.abs(ours - theirs).max())


def _moved(found: Array, wanted: Array) -> Array:
    """For each frame, the share of its probability that went to other classes."""
    ours, theirs = (torch.from_numpy(own).softmax(1) for own in (found, wanted))
    return ((ours - theirs).abs().sum(1) / 2).numpy()


def _relative(found: Outputs, wanted: Outputs) -> float:
    return _distance(found, wanted, lambda ours, theirs: np.sqrt(np.mean((ours - theirs) ** 2)) / (theirs.std() + 1e-9))


def close(what: str, found: Outputs, wanted: Outputs) -> Check:
    return Check(what, "largest difference", _largest(found, wanted), TOLERANCE)


def alike_scores(what: str, found: Outputs, wanted: Outputs, int8: bool, rounding: float = 0.0) -> list[Check]:
    """For (frames, classes) scores. `rounding` is how far the original is from itself."""
    if int8:
        moved = _distance(found, wanted, lambda ours, theirs: _moved(ours, theirs).mean())
        return [Check(what, "mean share of a frame's probability that moved", moved, INT8_TOLERANCE)]
    if (check := close(what, found, wanted)).passed or _ROUNDINGS * rounding <= TOLERANCE:
        return [check]
    measure = f"float32's rounding alone moves the original by {rounding:.2g}; largest difference"
    in_probability = _largest(list(map(np.exp, found)), list(map(np.exp, wanted)))
    return [
        Check(what, measure, check.value, _ROUNDINGS * rounding),
        Check(what, "largest difference in a probability", in_probability, TOLERANCE),
    ]


def _streamed(exported: ExportedCtc, context: int, clips: list[Samples]) -> list[Array]:
    """Each stream starts a round after the one before, so that streams of several ages share steps."""
    engine, tracks, frames = cached_engine(exported, context), [Track() for _ in clips], [list[Array]() for _ in clips]
    size = exported.sample_rate // 3 + 1
    for turn in range(max(map(len, clips)) // size + len(clips) + 1):
        for age, (track, clip) in enumerate(zip(tracks, clips, strict=True)):
            if turn >= age:
                track.add(clip[track.samples : track.samples + size])
                track.ended = track.samples == len(clip)
        while rows := [row for row, track in enumerate(tracks) if engine.ready(track)]:
            for row, own in zip(rows, engine.step([tracks[row] for row in rows]), strict=True):
                frames[row].append(own)
    return [np.concatenate(own) for own in frames]


def check_recogniser(folder: Path, model: CtcModel, int8: bool) -> list[Check]:
    exported, clips, checks = ExportedCtc(folder), spoken_clips(model.sample_rate), list[Check]()
    audio, lengths = padded(clips[1:], torch.device("cpu"))
    for context, look_ahead in enumerate(model.look_aheads_ms or [None]):
        chosen = context if model.look_aheads_ms else None
        wanted = [hear(model, [clip], chosen)[0] for clip in clips]
        together, counts = exported.wholes[context](audio=audio.numpy(), lengths=lengths.numpy())
        batched = [exported.blank_last(row[:count]) for row, count in zip(together, counts, strict=True)]
        found, rounding = [*exported.hear(clips, context), *batched], 0.0
        if not int8 and _largest(found, [*wanted, *wanted[1:]]) > TOLERANCE:
            # A very sure model magnifies rounding in its least likely classes. The next float up shows how much.
            rounding = _largest([hear(model, [np.nextafter(clip, np.float32(1))], chosen)[0] for clip in clips], wanted)
        setting = f" with {look_ahead:g} ms of look-ahead" if look_ahead is not None else ""
        what = f"log-probabilities of {len(clips)} clips, alone and batched{setting}"
        checks += alike_scores(what, found, [*wanted, *wanted[1:]], int8, rounding)
        if context in exported.steps:
            checks += alike_scores("the same, streamed", _streamed(exported, context, clips), wanted, int8, rounding)
    return checks


@torch.inference_mode()
def check_hybrid(folder: Path, model: HybridModel, int8: bool) -> list[Check]:
    exported, noise, found, wanted = ExportedHybrid(folder), torch.Generator().manual_seed(0), [], []
    for frames, chunk, extra in ((1, None, (0, 0)), (83, None, (0, 0)), (50, 12, (4, 2))):
        inputs, width = torch.randn(frames, model.network.inputs, generator=noise), model.network.ivector_width
        ivectors = torch.randn(frames, width, generator=noise) if width else None
        found.append(exported(inputs, chunk, extra, ivectors).numpy())
        wanted.append(model(inputs, chunk, extra, ivectors).numpy())
    return alike_scores("outputs for 3 runs of random frames, whole and in batched chunks", found, wanted, int8)


def _spoken_mels(config: SpectrogramConfig) -> list[torch.Tensor]:
    clips = (padded([clip], torch.device("cpu")) for clip in spoken_clips(config.sample_rate)[1:])
    return [Spectrogram(config).eval()(*clip)[0][0] for clip in clips]


def _check_griffin_lim(folder: Path, config: GlowConfig) -> Check:
    """Its phases are chaotic, so sounds are compared by how well they have the magnitudes that were asked for."""
    analysis, mel = Spectrogram(config.audio).eval().mel, _spoken_mels(config.audio)[0]
    asked = from_scale(mel, config.audio)

    def error(samples: Samples) -> float:
        magnitudes = analysis(*padded([samples], mel.device))[0][0, : len(mel)].float() ** (1 / config.speech.power)
        return float((magnitudes / magnitudes.norm() - asked / asked.norm()).norm())

    original = error(WaveformGenerator(config, None)(mel, torch.Generator().manual_seed(0)).numpy())
    exported = error(Session(folder / SOUND)(magnitudes=asked.numpy())[0])
    return Check("Griffin-Lim", f"the original's spectral error is {original:.2g}, and its", exported, original + 0.1)


@torch.inference_mode()
def check_voice(folder: Path, voice: StoredVoice, int8: bool) -> list[Check]:
    exported, table, draws = ExportedVoice(folder), voice.model.speakers, torch.Generator().manual_seed(0)
    said: dict[object, list[tuple[torch.Tensor, torch.Tensor]]] = {exported: [], voice.model: []}
    for index, (tokens, temperature, speed) in enumerate(((1, 0.0, 1.0), (17, 0.3, 1.5), (60, 0.3, 0.8))):
        ids, speaker = torch.randint(len(voice.reading.symbols), (tokens,), generator=draws), None
        if table is not None:
            speaker = table[index % len(table)][None] if len(table) else torch.randn(1, table.shape[1], generator=draws)
        for model in (exported, voice.model):
            said[model].append(model.synthesize(ids, speaker, temperature, speed, torch.Generator().manual_seed(index)))
    (mels, durations), (own_mels, own_durations) = (
        [[tensor.numpy() for tensor in column] for column in zip(*own, strict=True)] for own in said.values()
    )
    what = "mels of 3 texts at several speeds"
    return [
        Check(what, "error as a share of their deviation", _relative(mels, own_mels), INT8_TOLERANCE)
        if int8
        else close(what, mels, own_mels),
        close("their tokens' durations", durations, own_durations),
        _check_griffin_lim(folder, voice.model.config),
    ]


def check_vocoder(folder: Path, vocoder: HifiGan) -> list[Check]:
    mels = _spoken_mels(vocoder.config.audio)
    found, wanted = ([own.sound(mel).numpy() for mel in mels] for own in (ExportedVocoder(folder), vocoder))
    return [close(f"samples for {len(mels)} mels", found, wanted)]


def check_same_recogniser(what: str, restored: CtcModel, model: CtcModel) -> list[Check]:
    clips = spoken_clips(model.sample_rate)
    return [
        close(
            f"log-probabilities of {len(clips)} clips, {what}", *(hear(own, clips, None) for own in (restored, model))
        )
    ]
