"""Restore exported `.nemo` files in NeMo itself, and compare what it hears with what sayhear does.

    python benchmarks/nemo_restore.py NEMO_PYTHON AUDIO MODEL...

NEMO_PYTHON is the interpreter of an environment with `nemo_toolkit[asr]`. AUDIO is a mono clip at the models' rate.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np


def in_nemo(audio: str, *files: str) -> None:
    import soundfile
    import torch
    from nemo.collections.asr.models import ASRModel

    samples = torch.from_numpy(soundfile.read(audio, dtype="float32")[0])
    for file in files:
        model = ASRModel.restore_from(file, map_location="cpu").eval()
        with torch.no_grad():
            log_probs, [frames], _ = model(input_signal=samples[None], input_signal_length=torch.tensor([len(samples)]))
        [heard] = model.transcribe([audio], verbose=False)
        np.savez(Path(file).with_suffix(".npz"), log_probs=log_probs[0, :frames], text=heard.text)


def main(python: str, audio: str, *models: str) -> None:
    import sayhear

    with tempfile.TemporaryDirectory() as scratch:
        folders = [sayhear.export(model, "nemo", Path(scratch, str(index))) for index, model in enumerate(models)]
        subprocess.run([python, __file__, "--in-nemo", audio, *(own / "model.nemo" for own in folders)], check=True)
        for model, folder in zip(models, folders, strict=True):
            ours, theirs = sayhear.load(model, device="cpu"), np.load(folder / "model.npz")
            blank_last = np.argsort([symbol == "" for symbol in ours.symbols], kind="stable")
            log_probs = ours.log_probs(audio)[:, blank_last]
            difference = float(np.abs(log_probs - theirs["log_probs"][: len(log_probs)]).max())
            texts = {"sayhear": ours.transcribe(audio).text, "nemo": str(theirs["text"])}
            print(json.dumps({"model": model, "largest_difference": difference, **texts}))


if __name__ == "__main__":
    in_nemo(*sys.argv[2:]) if sys.argv[1] == "--in-nemo" else main(*sys.argv[1:])
