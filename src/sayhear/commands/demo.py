"""`demo`: speak a small corpus with espeak-ng, train on it, and score voices that the model has not heard."""

from __future__ import annotations

import dataclasses
import json
import random
import time
from pathlib import Path

import numpy as np

from sayhear.audio import resample, write_audio
from sayhear.base import console
from sayhear.base.files import new_folder
from sayhear.base.results import DemoResult
from sayhear.commands.recipes import Options, load_recipe
from sayhear.commands.train import train
from sayhear.data.readers import read_corpus
from sayhear.nn.device import choose_device
from sayhear.runtime.scoring import EvalSet, Scores
from sayhear.tasks.ctc.folder import open_model
from sayhear.tasks.ctc.networks import TorchCtc
from sayhear.tasks.ctc.recognizer import CtcRecognizer
from sayhear.text.espeak import espeak

_MINUTES, _SAMPLE_RATE = 1.0, 16000
_NOTICE = "SYNTHETIC.txt"
_WORDS = (
    *("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"),
    *("open", "close", "left", "right", "stop", "music", "window", "kitchen", "red", "yellow"),
)
_ACCENTS = ("en-us", "en", "en-gb-x-rp", "en-us-nyc")
# Each split's variants of espeak-ng's voice, and how many clips each speaks.
_SPLITS = {
    "train": (
        (
            *("m1", "m2", "m4", "m5", "m6", "m8", "f1", "f2", "f4", "f5", "Alex", "Andy", "Denis", "Diogo"),
            *("Gene", "Hugo", "Lee", "Mario", "Mike", "Annie", "Andrea", "belinda", "linda", "steph", "aunty"),
            *("klatt", "klatt3", "john", "max", "paul", "rob", "zac"),
        ),
        25,
    ),
    "valid": (("Michael", "steph2", "quincy"), 10),
    "test": (("m3", "m7", "f3", "Alicia", "Henrique", "travis"), 15),
}


def _speak_corpus(folder: Path) -> None:
    engine, choice, noise = espeak(), random.Random(0), np.random.default_rng(0)
    (folder / "audio").mkdir(parents=True)
    for split, (voices, clips) in _SPLITS.items():
        lines = []
        for voice in voices:
            for number in range(clips):
                text = " ".join(choice.choices(_WORDS, k=choice.randint(1, 5)))
                accent, speed, pitch = (choice.choice(_ACCENTS), choice.randint(140, 190), choice.randint(30, 70))
                spoken = resample(
                    engine.speak(text, f"{accent}+{voice}", speed, pitch), engine.sample_rate, _SAMPLE_RATE
                )
                samples = np.pad(spoken, [choice.randint(800, 2400) for _ in range(2)]) * 0.8
                samples += noise.standard_normal(len(samples), np.float32) * 0.001
                name = f"audio/{voice}-{number:02}.wav"
                write_audio(folder / name, samples, _SAMPLE_RATE)
                row = {"audio_filepath": name, "duration": len(samples) / _SAMPLE_RATE, "text": text, "speaker": voice}
                lines.append(json.dumps(row) + "\n")
        (folder / f"{split}.jsonl").write_text("".join(lines))
    (folder / _NOTICE).write_text("These clips are synthetic. `sayhear demo` spoke them with espeak-ng.\n")


def run_demo(out: Path, minutes: float | None, device: str | None) -> DemoResult:
    corpus = out / "corpus"
    options = Options(
        data=corpus / "train.jsonl",
        valid=corpus / "valid.jsonl",
        out=out / "run",
        minutes=_MINUTES if minutes is None else minutes,
        device=device,
    )
    loaded, chosen = load_recipe("asr-small", options, ["name=demo", "data.batch_seconds=30"]), choose_device(device)
    heard, unheard = len(_SPLITS["train"][0]), len(_SPLITS["test"][0])
    console.say(
        f"The demo's speech is synthetic: espeak-ng speaks in {heard} voices to train on and {unheard} others to score."
    )
    if not (corpus / _NOTICE).exists():
        with new_folder(out) as scratch:
            _speak_corpus(scratch / "corpus")

    result = train(loaded, time.monotonic())
    network, tokenizer = open_model(result.model)
    recognizer, test = CtcRecognizer(TorchCtc(network.to(chosen)), tokenizer), read_corpus(corpus / "test.jsonl")
    scores = recognizer.score(EvalSet(corpus / "test.jsonl"), Scores(case=False, punctuation=False, worst=0))
    metrics = {"wer": scores.wer, "cer": scores.cer, "train_loss": result.metrics["train_loss"]}
    example = recognizer.transcribe(next(clip.audio for clip in test if (clip.text or "").count(" ") >= 3))
    return DemoResult(**vars(dataclasses.replace(result, metrics=metrics)), example=example)
