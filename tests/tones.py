"""A language that a tiny model learns in seconds: each letter is a tone, and a space is a hiss."""

import json
import random

import numpy as np
import soundfile

from sayhear.audio import AudioSource
from sayhear.data.corpus import Clip, Corpus

RATE = 16000
TINY = [
    "model.features.bands=24",
    "model.encoder.stem_channels=[4,8]",
    "model.encoder.width=32",
    "model.encoder.inner_width=32",
    "model.encoder.layers=2",
    "model.encoder.kernel=5",
    "tokenizer.kind=characters",
    "data.batch_seconds=8",
    "spec_augment.freq_masks=0",
    "spec_augment.time_width=2",
    "trainer.tensorboard=false",
]
PITCHES = {"a": 300, "b": 700, "c": 1400, "d": 2600, "ž": 4500}


def say(text, seed=0):
    rng = np.random.default_rng(seed)
    time = np.arange(int(0.1 * RATE)) / RATE
    parts = [np.zeros(800)]
    for letter in text.lower():
        sound = np.sin(2 * np.pi * PITCHES[letter] * time) if letter in PITCHES else rng.normal(0, 0.3, len(time))
        parts += [0.4 * sound * np.hanning(len(time)), np.zeros(400)]
    samples = np.concatenate(parts)
    return (samples + rng.normal(0, 0.002, len(samples))).astype(np.float32)


def write_corpus(folder, clips=40, letters="abcd", seed=0, texts=None):
    choice = random.Random(seed)
    folder.mkdir(parents=True, exist_ok=True)

    def sentence():
        return " ".join("".join(choice.choices(letters, k=choice.randint(1, 3))) for _ in range(choice.randint(1, 3)))

    lines = []
    for number, text in enumerate(texts or [sentence() for _ in range(clips)]):
        samples = say(text, seed * 1000 + number)
        soundfile.write(folder / f"{number}.wav", samples, RATE)
        lines.append(json.dumps({"audio_filepath": f"{number}.wav", "duration": len(samples) / RATE, "text": text}))
    (folder / "list.jsonl").write_text("\n".join(lines) + "\n")
    return folder / "list.jsonl"


def edit_rows(manifest, changes):
    rows = [json.loads(line) for line in manifest.read_text().splitlines()]
    manifest.write_text("".join(json.dumps(row | changes.get(index, {})) + "\n" for index, row in enumerate(rows)))


def corpus_saying(texts):
    """A corpus of these transcripts, whose audio is never read."""
    return Corpus([Clip(str(row), text, 1.0, AudioSource("none.wav")) for row, text in enumerate(texts)])
