"""Write tiny models, unfinished runs and shards in the present formats, with what they give.

    python tests/released/make.py v2

A release that changes a format adds a folder. The folders of earlier releases are never made again, as users still have
such files. All audio and features are synthetic.
"""

import contextlib
import json
import shutil
import signal
import sys
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import soundfile
import yaml

import sayhear

HERE, RATE = Path(__file__).parent, 8000
TEXTS = ("ab c", "cad", "d b", "bca", "a d", "dab", "c ba", "bd", "ac b", "dc a", "b ad", "cb")
STEPS, STOPPED_AT = {"ctc": 160, "voice": 120, "hybrid": 60}, {"ctc": 150, "voice": 110, "hybrid": 40}

_MEL = {"sample_rate": RATE, "bands": 8, "window_samples": 128, "hop_samples": 128, "fft_samples": 128}
_CLIPS = {"data": {"sources": "shards", "batch_seconds": 4}, "hold_out": {"share": 0.2}}
_TRAINER = {"validations": 4, "log_every_steps": 20, "tensorboard": False, "precision": "float32"}
_GATED = {"kind": "gated_conv", "stem_channels": [2, 4], "width": 12, "inner_width": 12, "layers": 1, "kernel": 5}
_XCONFIG = """input name=input
fixed-affine-layer name=lda input=Append(-1,0,1) affine-transform-file=lda.mat
relu-batchnorm-layer name=tdnn dim=8
output-layer name=output
"""
# These draw nothing at random but the order of their data, so that a later release can be held to their course.
RUNS = {
    "ctc": _CLIPS
    | {
        "model": {"features": _MEL | {"normalize": "clip"}, "encoder": _GATED},
        "optimizer": {"name": "muon", "lr": 0.02},
        "schedule": {"shape": "linear", "warmup_share": 0.05, "hold_share": 0.5},
    },
    "voice": _CLIPS
    | {
        "task": "tts",
        "model": {
            "audio": _MEL | {"window_samples": 256, "fft_samples": 256},
            "encoder": {
                "kind": "transformer",
                "width": 4,
                "inner_width": 4,
                "layers": 1,
                "dropout": 0,
                "prenet": False,
            },
            "durations": {"width": 4, "dropout": 0},
            "decoder": {"blocks": 1, "width": 4, "layers": 1, "kernel": 3, "dropout": 0},
        },
        "text": {"units": "characters", "language": "en"},
        "samples": {"after_epochs": 1000},
        "optimizer": {"name": "adamw", "lr": 0.01},
    },
    "hybrid": {
        "task": "hybrid",
        "data": {"sources": "data", "alignments": "ali"},
        "network": {"xconfig": _XCONFIG},
        "chunks": {"batch_labels": 16},
        "optimizer": {"name": "summed_sgd", "lr": 0.002},
        "trainer": {"averaging": {"jobs_final": 2, "processes": 1}, "combine": {"max_models": 2}, "keep_best": 0},
    },
}
_CONFORMER = {"kind": "conformer", "width": 8, "inner_width": 8, "layers": 1, "heads": 2, "subsampling_channels": 2}
_CONFORMER |= {"kernel": 3, "causal_subsampling": True, "conv_look_ahead": 0, "chunked": True, "contexts": [[4, 1]]}
_JASPER = [{"channels": 8, "kernel": 3}, {"channels": 8, "kernel": 5, "separable": True, "residual": "input"}]
_WAVEFORM = {"kind": "waveform", "sample_rate": RATE, "channels": [4, 4], "kernels": [16, 8], "strides": [16, 8]}
_TRANSFORMER = {"kind": "transformer", "inner_width": 8, "layers": 1, "heads": 2, "position_kernel": 4}
# The other families and tokenizers, of which only a model is kept.
MODELS = {
    "conformer": {
        "model": {"features": _MEL | {"hop_samples": 64, "normalize": "none"}, "encoder": _CONFORMER},
        "tokenizer": {"kind": "bpe", "size": 9},
    },
    "jasper": {
        "model": {"features": _MEL, "encoder": {"kind": "jasper", "blocks": _JASPER}},
        "tokenizer": {"kind": "wordpiece", "size": 16},
    },
    "wav2vec2": {
        "model": {"features": _WAVEFORM | {"width": 8}, "encoder": _TRANSFORMER | {"width": 8, "position_groups": 2}}
    },
}
EXPORTS = {f"{name}-onnx": name for name in ("conformer", "voice")}


def outputs(model):
    """What a model gives, through the public calls alone. The working folder is the release's."""
    loaded = sayhear.load(model, device="cpu")
    if isinstance(loaded, sayhear.Voice):
        speaker = loaded.speakers[-1]
        mel, durations = loaded.aligned_mel("Bad cab", temperature=0, speaker=speaker)
        words = [word.word for word in loaded.speak("Bad cab", speaker=speaker).words]
        return mel, {"speakers": loaded.speakers, "durations": durations, "words": words}
    if isinstance(loaded, sayhear.HybridRecognizer):
        return loaded.outputs(np.sin(np.arange(100)).reshape(20, 5)), {}
    return loaded.log_probs("clip.wav"), {"symbols": list(loaded.symbols), "text": loaded.transcribe("clip.wav").text}


def streamed(model):
    stream = sayhear.load(model, device="cpu").stream()
    results = stream.feed(soundfile.read("clip.wav", dtype="float32")[0]), stream.finish()
    return np.concatenate([result.log_probs for result in results])


def clips(shards):
    return sayhear.check(shards).to_json(listing=True)["utterances"]


def resume(run):
    return sayhear.train(f"{run}/recipe.yaml", out=run, device="cpu")


def _write_data():
    import small_hybrid
    import tones

    with tempfile.TemporaryDirectory() as folder:
        with (listing := Path(folder, "list.jsonl")).open("w") as file:
            for number, text in enumerate(TEXTS):
                soundfile.write(f"{folder}/{number}.wav", tones.say(text, number)[::2], RATE, "ULAW")
                row = {"audio_filepath": f"{number}.wav", "text": text, "speaker": ("low", "high")[number % 2]}
                print(json.dumps(row), file=file)
        sayhear.pack(listing, "shards", shards=1)
    soundfile.write("clip.wav", tones.say("bad ca")[::2], RATE, "ULAW")
    small_hybrid.write_recipe(utterances=12)
    shutil.rmtree("exp")


def _train(name, recipe, out, steps):
    recipe = recipe | {"name": name, "trainer": _TRAINER | recipe.get("trainer", {})}
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "recipe.yaml")).write_text(yaml.safe_dump(recipe))
        return sayhear.train(path, out=out, steps=steps, device="cpu")


def _write_unfinished(name):
    from sayhear.training import step as stepping

    def update(task, rules, batches, position, *settings, real=stepping.update):
        if position.step + 1 == STOPPED_AT[name]:
            signal.raise_signal(signal.SIGTERM)
        return real(task, rules, batches, position, *settings)

    with mock.patch.object(stepping, "update", update), contextlib.suppress(KeyboardInterrupt):
        _train(name, RUNS[name], name, STEPS[name])
    for spare in ("report.html", ".lock"):
        Path(name, spare).unlink()
    notes = Path(name, "notes.json")  # which names the clips by their places here
    notes.write_text(notes.read_text().replace(f"{Path.cwd()}/", ""))


def main(release):
    from sayhear.base.files import new_folder

    sys.path.insert(0, str(HERE.parent))
    with new_folder(HERE / release) as folder, contextlib.chdir(folder), tempfile.TemporaryDirectory() as scratch:
        _write_data()
        for name in RUNS:
            _write_unfinished(name)
        for name, recipe in MODELS.items():
            shutil.copytree(_train(name, _CLIPS | recipe, Path(scratch, name), 3).model, name)
        for name, source in EXPORTS.items():
            sayhear.export(source, "onnx", name)
        found = {name: outputs(name) for name in (*RUNS, *MODELS)}
        np.savez("expected.npz", **{name: array for name, (array, _) in found.items()})
        with contextlib.chdir(shutil.copytree(folder, Path(scratch, "copy"))):
            ends = {name: resume(name) for name in RUNS}
        expected = {
            "models": {name: facts for name, (_, facts) in found.items()},
            "exports": EXPORTS,
            "runs": {name: {"steps": end.steps, "loss": end.metrics["loss"]} for name, end in ends.items()},
            "shards": clips("shards"),
        }
        Path("expected.json").write_text(json.dumps(expected, indent=1) + "\n")
        for path in folder.rglob("*"):
            places = (str(place).encode() for place in (HERE.resolve(), tempfile.gettempdir()))
            assert not path.is_file() or not any(place in path.read_bytes() for place in places), path


if __name__ == "__main__":
    main(*sys.argv[1:])
