"""Transcribing clip by clip with wav2vec 2.0, in transformers or in sayhear, with the errors and the peak memory.

    python benchmarks/transcribing_speed.py transformers facebook/wav2vec2-base-960h MANIFEST [CLIPS]
    python benchmarks/transcribing_speed.py sayhear MODEL MANIFEST [CLIPS]

The first runs in an environment of its own. MODEL may be a folder from `sayhear export --to onnx --int8`. The manifest
lists 16 kHz clips, which are read before the clock starts.
"""

import json
import resource
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import soundfile

RATE = 16000
Hear = Callable[[np.ndarray], str]


def transformers(name: str) -> Hear:
    import torch
    from transformers import Wav2Vec2ForCTC, Wav2Vec2Processor

    processor, model = Wav2Vec2Processor.from_pretrained(name), Wav2Vec2ForCTC.from_pretrained(name).eval()

    @torch.inference_mode()
    def hear(samples: np.ndarray) -> str:
        logits = model(processor(samples, sampling_rate=RATE, return_tensors="pt").input_values).logits
        return processor.batch_decode(logits.argmax(2))[0]

    return hear


def sayhear(name: str) -> Hear:
    from sayhear import load

    recognizer = load(name, device="cpu")
    return lambda samples: recognizer.transcribe(samples).text


def word_errors(heard: list[str], said: list[str]) -> int:
    """Its own, as the peer's environment need not have a library for it."""
    row = list(range(len(said) + 1))
    for word in heard:
        before, row = row, [row[0] + 1]
        for index, other in enumerate(said):
            row.append(min(before[index] + (word != other), before[index + 1] + 1, row[-1] + 1))
    return row[-1]


def main(tool: str, name: str, manifest: str, count: str | None = None) -> None:
    rows = [json.loads(line) for line in Path(manifest).read_text("utf-8").splitlines()][: count and int(count)]
    clips = [soundfile.read(Path(manifest).parent / row["audio_filepath"], dtype="float32")[0] for row in rows]
    hear = {"transformers": transformers, "sayhear": sayhear}[tool](name)
    hear(clips[0])
    started, cpu_started = time.monotonic(), time.process_time()
    texts = [hear(clip) for clip in clips]
    took, cpu, seconds = time.monotonic() - started, time.process_time() - cpu_started, sum(map(len, clips)) / RATE
    pairs = [(text.lower().split(), row["text"].lower().split()) for text, row in zip(texts, rows, strict=True)]
    figures = {"audio_seconds": seconds, "times_real_time": seconds / took, "per_cpu_second": seconds / cpu}
    figures |= {"errors": sum(word_errors(*pair) for pair in pairs), "words": sum(len(said) for _, said in pairs)}
    print(json.dumps(figures | {"peak_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024}))


if __name__ == "__main__":
    main(*sys.argv[1:])
