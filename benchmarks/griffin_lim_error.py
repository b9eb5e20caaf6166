"""The spectral error of Coqui's Griffin-Lim and of sayhear's, for the mels of the same recordings.

First in Coqui's environment, which writes a checkpoint and the mels, and then in sayhear's:

    python benchmarks/griffin_lim_error.py coqui CONFIG WAV_FOLDER SCRATCH
    python benchmarks/griffin_lim_error.py sayhear CONFIG WAV_FOLDER SCRATCH
"""

import json
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

CLIPS = 8
Invert = Callable[[np.ndarray], np.ndarray]


def coqui(config_path: Path, wavs: Path, scratch: Path) -> Invert:
    from side_by_side.runners.coqui_model import untrained_voice

    audio = untrained_voice(str(config_path), str(scratch / "glow.pth")).ap
    mels = [audio.melspectrogram(audio.load_wav(str(path))) for path in sorted(wavs.glob("*"))[:CLIPS]]
    wanted = [np.linalg.pinv(audio.mel_basis) @ 10 ** (audio.denormalize(mel) / 20) for mel in mels]
    wanted = [np.maximum(magnitudes, 1e-10) ** audio.power for magnitudes in wanted]
    torch.save(
        [[torch.tensor(array) for array in pair] for pair in zip(mels, wanted, strict=True)], scratch / "mels.pt"
    )
    return audio.inv_melspectrogram


def sayhear(config_path: Path, wavs: Path, scratch: Path) -> Invert:
    from sayhear import load

    voice = load(scratch / "glow.pth", device="cpu")
    return lambda mel: voice._synthesizer.waveform(
        torch.from_numpy(mel.T).float(), torch.Generator().manual_seed(0)
    ).numpy()


def spectral_error(samples: np.ndarray, wanted: torch.Tensor, audio: dict[str, int]) -> float:
    """The distance to the wanted magnitudes against their size, at the best overall gain."""
    size, hop, window = audio["fft_size"], audio["hop_length"], torch.hann_window(audio["win_length"])
    signal = torch.from_numpy(samples[: (wanted.shape[1] - 1) * hop]).float()
    found = torch.stft(signal, size, hop, len(window), window, return_complex=True).abs()
    return float((found * (found * wanted).sum() / found.square().sum() - wanted).norm() / wanted.norm())


def main(tool: str, config_path: Path, wavs: Path, scratch: Path) -> None:
    audio = json.loads(config_path.read_text("utf-8"))["audio"]
    invert = {"coqui": coqui, "sayhear": sayhear}[tool](config_path, wavs, scratch)
    errors = [spectral_error(invert(mel.numpy()), wanted, audio) for mel, wanted in torch.load(scratch / "mels.pt")]
    print(json.dumps({"spectral_error": np.mean(errors)}))


if __name__ == "__main__":
    main(sys.argv[1], *map(Path, sys.argv[2:5]))
