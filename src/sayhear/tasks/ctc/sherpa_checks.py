"""Comparing the graphs for sherpa-onnx with the model, given the features that they take for the model's own."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import torch

from sayhear.audio import Samples
from sayhear.models.ctc import CtcModel
from sayhear.models.framing import step_layout
from sayhear.nn.mel import MelConfig, MelFeatures
from sayhear.runtime.exported_folder import graph_file
from sayhear.runtime.onnx_session import Array, Session
from sayhear.tasks.ctc.networks import TorchCtc, padded
from sayhear.tasks.ctc.sherpa import gains, streaming_contexts
from sayhear.tasks.export_checks import Check, alike_scores, spoken_clips

# Only a loud clip has no energy below the floor, from which the graphs could not get the model's features back.
_LOUDER = 1000


def _as_theirs(model: CtcModel, clip: Samples) -> Array:
    """(bands, frames) from which the graphs get exactly the model's own energies."""
    config = model.config.features
    assert isinstance(config, MelConfig)
    plain = MelFeatures(config.model_copy(update={"log": "none", "normalize": "none", "copies": 1})).eval()
    plain.load_state_dict(model.features.state_dict())
    energies, [count] = plain(*padded([clip], torch.device("cpu")))
    every = 100 * config.hop_samples // config.sample_rate
    frames = (np.arange(every * (int(count) - 1) + 1) + every - 1) // every
    scaled = energies[0].numpy()[frames] / np.maximum(gains(model, config), 1e-20)
    return np.asarray(np.log(np.maximum(scaled, 1e-20)).T, np.float32)


def _streamed(step: Session, features: Array) -> Array:
    sizes, frames = step.load().get_modelmeta().custom_metadata_map, []
    channel, time = (
        np.zeros((1, *(int(sizes[f"cache_last_{name}_dim{axis}"]) for axis in (1, 2, 3))), np.float32)
        for name in ("channel", "time")
    )
    start, size = np.zeros(1, np.int64), int(sizes["window_size"])
    for first in range(0, features.shape[1] - size + 1, size):
        log_probs, _, channel, time, start = step(
            audio_signal=features[None, :, first : first + size],
            length=np.array([size]),
            cache_last_channel=channel,
            cache_last_time=time,
            cache_last_channel_len=start,
        )
        frames.append(log_probs[0])
    return np.concatenate(frames)


def check_sherpa(folder: Path, model: CtcModel, int8: bool) -> list[Check]:
    clips = [_LOUDER * clip for clip in spoken_clips(model.sample_rate)]
    given, wanted = [_as_theirs(model, clip) for clip in clips], TorchCtc(model).log_probs(clips, None)
    whole, lengths = Session(folder / graph_file("model")), np.array([own.shape[1] for own in given])
    batch = np.stack([np.pad(own, ((0, 0), (0, lengths.max() - own.shape[1]))) for own in given])
    rows = [*whole(audio_signal=batch, length=lengths)[0], *whole(audio_signal=given[-1][None], length=lengths[-1:])[0]]
    wanted.append(wanted[-1])
    found = [row[: len(own)] for row, own in zip(rows, wanted, strict=True)]
    checks = alike_scores(f"log-probabilities for the features of {len(clips)} clips", found, wanted, int8)
    for context in streaming_contexts(model):
        layout = step_layout(model.config, context)
        # A stream has no end there, so the clip is repeated until frames come that do not depend on one.
        needed = (layout.delay_frames + 2 * layout.chunk_frames) * layout.frame_samples
        clip = np.tile(clips[0], needed // len(clips[0]) + 1)
        frames = _streamed(Session(folder / graph_file("streaming", context)), _as_theirs(model, clip))
        frames, what = (
            frames[layout.delay_frames :],
            f"streamed with {model.look_aheads_ms[context]:g} ms of look-ahead",
        )
        checks += alike_scores(what, [frames], [TorchCtc(model).log_probs([clip], context)[0][: len(frames)]], int8)
    return checks
