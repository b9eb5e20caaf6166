"""Errors and peak memory of `sayhear transcribe` on a corpus that is joined into one file.

    python benchmarks/long_recording.py MODEL MANIFEST [REPEATS]

The clips follow each other with nothing between them, REPEATS times over. Compare the errors with those of
`sayhear evaluate MODEL MANIFEST`, which hears each clip alone. Memory is the command's peak resident size, on Linux.
"""

import json
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import soundfile

from sayhear.data.readers import read_corpus
from sayhear.text.metrics import count_errors

RATE = 16000


def main(model, manifest, repeats="1"):
    clips = list(read_corpus(Path(manifest))) * int(repeats)
    with tempfile.TemporaryDirectory() as folder:
        with soundfile.SoundFile(joined := Path(folder, "joined.wav"), "w", RATE, 1, "PCM_16") as file:
            for clip in clips:
                file.write(clip.load(RATE))
            minutes = file.frames / RATE / 60
        command = [sys.executable, "-m", "sayhear", "transcribe", model, joined, "--json", "--device", "cpu"]
        [heard] = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    counts = count_errors(" ".join(clip.text for clip in clips), heard["text"])
    figures = {"minutes": round(minutes, 1), "errors": counts.errors, "wer": round(counts.wer, 4), **vars(counts)}
    figures |= {
        "peak_megabytes": round(usage.ru_maxrss * 1024 / 1e6),
        "cpu_seconds": round(usage.ru_utime + usage.ru_stime),
    }
    print(json.dumps(figures))


if __name__ == "__main__":
    main(*sys.argv[1:])
