"""A voice as two graphs: from tokens to each frame's prior, and from a draw of that to the mel."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import torch

from sayhear.audio import Samples
from sayhear.models.glow_tts import _LONGEST_TOKEN_SECONDS, GlowConfig, GlowTts
from sayhear.models.glow_tts.flow import FlowConfig
from sayhear.models.glow_tts.onnx import encode_text, same_length
from sayhear.models.hifigan import HifiGan
from sayhear.models.voice import StoredVoice
from sayhear.nn.onnx.graph import Graph, Value, WeightsFile, concat
from sayhear.nn.onnx.layers import Part, relu
from sayhear.nn.spectrogram import Spectrogram, SpectrogramConfig, from_scale
from sayhear.runtime.exported_folder import WEIGHTS_FILE
from sayhear.runtime.onnx_session import Session
from sayhear.tasks.ctc.networks import padded
from sayhear.tasks.export_checks import (
    INT8_TOLERANCE,
    Check,
    close,
    relative_error,
    spoken_clips,
)
from sayhear.tasks.tts.export_waveform import magnitudes_of, write_griffin_lim
from sayhear.tasks.tts.exported import DECODER, ENCODER, SOUND, ExportedVocoder, ExportedVoice, describe_voice
from sayhear.tasks.tts.synthesizer import WaveformGenerator


def _speaker(graph: Graph, model: GlowTts) -> Value | None:
    if model.speakers is None:
        return None
    vector = graph.input("speaker", (model.speakers.shape[1],))[None, None]
    return vector / vector.reduce("L2", 2).at_least(1e-12)


def _token_ends(part: Part, config: GlowConfig, encoded: Value, speaker: Value | None, speed: Value) -> Value:
    x = encoded if speaker is None else concat([encoded, speaker.expand(1, encoded.size(1), 1)], 2)
    for index in range(2):
        x = (part / "norms" / index).layer_norm(relu(same_length(part / "convs" / index, x)), 1e-4)
    # In float32, taking one from the exponential would lose the digits that decide which way a duration is rounded.
    frames = (same_length(part / "out", x).reshape(-1).to(np.float64).op("Exp") - 1).to()
    frames = frames.at_most(_LONGEST_TOKEN_SECONDS / config.audio.frame_seconds) * config.speech.length_scale
    totals = frames.op("Ceil").at_least(1).to(np.float64).op("CumSum", x.graph.constant(np.array(0)))
    ends = (totals / speed).op("Round").to(np.int64)
    return concat([ends[:-1], ends[-1:].at_least(config.decoder.squeeze)], 0)


def _encoder(graph: Graph, part: Part, model: GlowTts) -> None:
    config, ids, speaker = model.config, graph.input("ids", ("tokens",), np.int64), _speaker(graph, model)
    encoded = encode_text(part / "encoder", config.encoder, ids)
    speed = graph.input("speed", (1,), np.float64)
    ends = _token_ends(part / "durations", config, encoded, speaker, speed)
    path = (ends <= graph.arange(ends[-1:])[:, None]).to(np.int64).reduce("Sum", 1).squeeze(1)
    mean = same_length(part / "mean", encoded)
    deviation = mean * 0 + 1 if config.mean_only else same_length(part / "log_deviation", encoded).op("Exp")
    for name, value in (("mean", mean), ("deviation", deviation)):
        graph.output(name, value.squeeze(0).take(path, 0), ("frames", config.audio.bands))
    graph.output("durations", ends - ends[:-1].pad((1, 0)), ("tokens",))


def _coupling(part: Part, config: FlowConfig, x: Value, speaker: Value | None) -> list[Value]:
    voicing = None if speaker is None else same_length(part.in_float / "speaker", speaker).split(config.layers)
    x, skips = same_length(part.in_float / "start", x), list[Value]()
    for index in range(config.layers):
        inner = same_length(part / "gates" / index, x, config.dilation**index)
        signal, opening = (inner + voicing[index] if voicing else inner).split(2)
        skip = same_length(part / "outputs" / index, signal.op("Tanh") * opening.op("Sigmoid"))
        if index < config.layers - 1:
            residual, skip = skip.split(2)
            x = x + residual
        skips.append(skip)
    return same_length(part.in_float / "end", skips[0].op("Sum", *skips[1:])).split(2)


def _decoder(graph: Graph, part: Part, model: GlowTts) -> None:
    config, bands = model.config.decoder, model.config.audio.bands
    z, speaker, channels = graph.input("z", ("frames", bands)), _speaker(graph, model), bands * config.squeeze
    x = z[: z.size(0) // config.squeeze * config.squeeze].reshape(1, -1, channels)
    half, same_group = config.splits // 2, np.eye(channels // config.splits)[None, :, None, None, :, None]
    for block in (part / "decoder" / "blocks" / index for index in reversed(range(config.blocks))):
        kept, changed = x.split(2)
        shift, log_scale = _coupling(block / "coupling", config, kept, speaker)
        scale = (log_scale + 2).op("Sigmoid") + 1e-6 if config.sigmoid_scale else log_scale.op("Exp")
        unmixing = np.linalg.inv(block["mixing"].astype(np.float64)).reshape(2, 1, half, 2, 1, half) * same_group
        x = concat([kept, (changed - shift) / scale], 2) @ unmixing.reshape(channels, -1).T
        x = (x - block["bias"]) * np.exp(-block["log_scale"])
    graph.output("mel", mel := x.reshape(-1, bands), ("mel_frames", bands))
    graph.output("magnitudes", magnitudes_of(mel, model.config.audio), ("mel_frames", bands))


def write_voice(folder: Path, voice: StoredVoice, int8: bool) -> None:
    """Only the decoder is quantised: it does most of the work, and words then keep their times."""
    part, weights = Part.of(voice.model, int8), WeightsFile(folder / WEIGHTS_FILE)
    _encoder(graph := Graph(weights), part.in_float, voice.model)
    graph.save(folder / ENCODER)
    _decoder(graph := Graph(weights), part, voice.model)
    graph.save(folder / DECODER)
    write_griffin_lim(folder / SOUND, weights, voice.model.config)
    describe_voice(folder, voice, int8)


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
        Check(what, "error as a share of their deviation", relative_error(mels, own_mels), INT8_TOLERANCE)
        if int8
        else close(what, mels, own_mels),
        close("their tokens' durations", durations, own_durations),
        _check_griffin_lim(folder, voice.model.config),
    ]


def check_vocoder(folder: Path, vocoder: HifiGan) -> list[Check]:
    mels = _spoken_mels(vocoder.config.audio)
    found, wanted = ([own.sound(mel).numpy() for mel in mels] for own in (ExportedVocoder(folder), vocoder))
    return [close(f"samples for {len(mels)} mels", found, wanted)]
