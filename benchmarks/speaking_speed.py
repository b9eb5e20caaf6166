"""Text to sound in Coqui and in sayhear, with the same Glow-TTS, and the spectral error of each one's Griffin-Lim.

First in an environment of its own that has `coqui-tts` and the espeak-ng program, which writes the checkpoint:

    python benchmarks/speaking_speed.py coqui CONFIG WAV_FOLDER SCRATCH
    python benchmarks/speaking_speed.py sayhear CONFIG WAV_FOLDER SCRATCH

The weights are random, with durations set to the pace of speech. The texts are the config's test sentences.
"""

import json
import math
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

FRAMES_PER_TOKEN, ROUNDS, CLIPS = 5, 3, 8
Speak = Callable[[str], np.ndarray]
Invert = Callable[[np.ndarray], np.ndarray]


def coqui(config_path: Path, wavs: Path, scratch: Path) -> tuple[Speak, Invert]:
    from TTS.config import load_config
    from TTS.tts.models.glow_tts import GlowTTS

    config = load_config(str(config_path))
    config.d_vector_file = None
    model = GlowTTS(config).eval()
    model.encoder.duration_predictor.proj.bias.data.fill_(math.log(FRAMES_PER_TOKEN + 0.5))
    torch.save(
        {"config": json.loads(config_path.read_text("utf-8")), "model": model.state_dict()}, scratch / "glow.pth"
    )
    model.store_inverse()
    mels = [model.ap.melspectrogram(model.ap.load_wav(str(path))) for path in sorted(wavs.glob("*"))[:CLIPS]]
    wanted = [np.linalg.pinv(model.ap.mel_basis) @ 10 ** (model.ap.denormalize(mel) / 20) for mel in mels]
    wanted = [np.maximum(magnitudes, 1e-10) ** config.audio.power for magnitudes in wanted]
    torch.save(
        [[torch.tensor(array) for array in pair] for pair in zip(mels, wanted, strict=True)], scratch / "mels.pt"
    )

    def speak(text: str) -> np.ndarray:
        ids = torch.tensor([model.tokenizer.text_to_ids(text)])
        mel = model.inference(ids, {"x_lengths": torch.tensor([ids.shape[1]])})["model_outputs"][0]
        return model.ap.inv_melspectrogram(mel.numpy().T)

    return speak, model.ap.inv_melspectrogram


def sayhear(config_path: Path, wavs: Path, scratch: Path) -> tuple[Speak, Invert]:
    from sayhear import load

    voice = load(scratch / "glow.pth", device="cpu")
    return (
        lambda text: voice.speak(text).samples,
        lambda mel: voice._sounder(torch.from_numpy(mel.T).float(), torch.Generator().manual_seed(0)).numpy(),
    )


def spectral_error(samples: np.ndarray, wanted: torch.Tensor, audio: dict[str, int]) -> float:
    """The distance to the wanted magnitudes against their size, at the best overall gain."""
    size, hop, window = audio["fft_size"], audio["hop_length"], torch.hann_window(audio["win_length"])
    signal = torch.from_numpy(samples[: (wanted.shape[1] - 1) * hop]).float()
    found = torch.stft(signal, size, hop, len(window), window, return_complex=True).abs()
    return float((found * (found * wanted).sum() / found.square().sum() - wanted).norm() / wanted.norm())


def main(tool: str, config_path: Path, wavs: Path, scratch: Path) -> None:
    config = json.loads(config_path.read_text("utf-8"))
    speak, invert = {"coqui": coqui, "sayhear": sayhear}[tool](config_path, wavs, scratch)
    speak(config["test_sentences"][0])
    started = time.monotonic()
    samples = sum(len(speak(text)) for text in config["test_sentences"] * ROUNDS)
    seconds, took = samples / config["audio"]["sample_rate"], time.monotonic() - started
    errors = [
        spectral_error(invert(mel.numpy()), wanted, config["audio"]) for mel, wanted in torch.load(scratch / "mels.pt")
    ]
    print(json.dumps({"audio_seconds": seconds, "times_real_time": seconds / took, "spectral_error": np.mean(errors)}))


if __name__ == "__main__":
    main(sys.argv[1], *map(Path, sys.argv[2:5]))
