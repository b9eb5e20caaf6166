"""Time and memory of one long stream, and how many live streams this machine holds.

    python benchmarks/streaming_speed.py MODEL MANIFEST [MINUTES]

MODEL may also be a preset's name, for a model of that shape after one step. The manifest's clips are played in a ring,
with a second of silence between them, one chunk at a time and as fast as they are taken.
"""

import json
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import sayhear
from sayhear.data.readers import read_corpus

STEPS_TIMED = 12


def resident_megabytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * 4096 / 1e6


def one_stream(asr, audio, minutes):
    stream, rows = asr.stream(), []
    size = round(stream.info.chunk_ms * asr.sample_rate / 1000)
    for step in range(round(minutes * 60_000 / stream.info.chunk_ms)):
        chunk = audio.take(range(step * size, (step + 1) * size), mode="wrap")
        started = time.perf_counter()
        result = stream.feed(chunk)
        rows.append((1000 * (time.perf_counter() - started), resident_megabytes()))
    sixths = np.array_split(np.array(rows), 6)
    return {
        "chunk_ms": stream.info.chunk_ms,
        "words": len(result.words),
        "median_and_99th_ms": np.percentile(np.array(rows)[:, 0], [50, 99]).round(1).tolist(),
        "median_ms_by_sixth": [round(float(np.median(own[:, 0])), 1) for own in sixths],
        "megabytes_by_sixth": [round(float(own[-1, 1])) for own in sixths],
    }


def keeps_up(asr, audio, count):
    """Whether every chunk of so many streams, fed together, is done before the next is due."""
    streams, times = [asr.stream() for _ in range(count)], []
    chunk_ms = streams[0].info.chunk_ms
    size, starts = round(chunk_ms * asr.sample_rate / 1000), np.linspace(0, len(audio) / 2, count).astype(int)
    for step in range(2 + STEPS_TIMED):
        chunks = [audio[start + step * size :][:size] for start in starts]
        started = time.perf_counter()
        asr.feed(streams, chunks)
        times.append(1000 * (time.perf_counter() - started))
    return max(times[2:]) < chunk_ms


def most_streams(asr, audio):
    held, too_many = 0, 1
    while keeps_up(asr, audio, too_many):
        held, too_many = too_many, 4 * too_many
    while too_many - held > max(held / 10, 1):
        middle = (held + too_many) // 2
        held, too_many = (middle, too_many) if keeps_up(asr, audio, middle) else (held, middle)
    return held


def main(model, manifest, minutes=60):
    with tempfile.TemporaryDirectory() as scratch:
        if not Path(model).exists():
            quick = ["data.batch_seconds=4", "hold_out.share=0"]
            model = sayhear.train(model, manifest, out=scratch, steps=1, overrides=quick).model
        asr = sayhear.load(model)
    corpus, pause = read_corpus(manifest), np.zeros(asr.sample_rate, np.float32)
    audio = np.concatenate([part for row in range(len(corpus)) for part in (corpus[row].load(asr.sample_rate), pause)])
    print(json.dumps(one_stream(asr, audio, float(minutes)) | {"streams": most_streams(asr, audio)}))


if __name__ == "__main__":
    main(*sys.argv[1:])
