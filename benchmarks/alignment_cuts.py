"""How near `sayhear align --cut` cuts to the true joins of a corpus that is joined into one file.

    python benchmarks/alignment_cuts.py MODEL DATA [REPEATS]

The clips follow each other with nothing between them, REPEATS times over, and each one's text is a line. Without
REPEATS, three lines are then left out of the text, and three clips out of the audio: the first, the middle one and the
last. A cut is either end of a clip, other than the recording's own ends, and a clip that is set aside has missed both.
Memory is the command's peak resident size, on Linux.
"""

import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import soundfile

from sayhear.data.readers import read_corpus


def measure(model, clips, spoken, written):
    rate = clips[0].load_channels()[1]
    with tempfile.TemporaryDirectory() as folder:
        audio, text, truth = Path(folder, "joined.wav"), Path(folder, "text.txt"), {}
        with soundfile.SoundFile(audio, "w", rate, 1, "PCM_16") as file:
            for number in spoken:
                start = file.frames / rate
                file.write(clips[number].load(rate))
                truth[number] = (start, seconds := file.frames / rate)
        text.write_text("".join(f"{clips[number].text}\n" for number in written), encoding="utf-8")
        command = [sys.executable, "-m", "sayhear", "align", model, audio, text, "--cut", Path(folder, "out"), "--json"]
        began = time.perf_counter()
        result = json.loads(subprocess.run([*command, "--device", "cpu"], stdout=subprocess.PIPE, check=True).stdout)
        took = time.perf_counter() - began
    sentences = dict(zip(written, result["sentences"], strict=True))
    errors = [
        np.inf if own["problem"] else abs(own["clip"][edge] - true)
        for number, own in sentences.items()
        for edge, true in zip(("start", "end"), truth.get(number, ()), strict=False)
        if 0 < true < seconds
    ]
    return {
        "minutes": round(seconds / 60, 1),
        "cuts": len(errors),
        "within_200_ms": round(float(np.mean(np.array(errors) <= 0.2)), 4),
        "median_ms": round(1000 * float(np.median(errors))),
        "worst_kept_ms": round(1000 * max(error for error in errors if error < np.inf)),
        "set_aside": {number + 1: own["problem"] for number, own in sentences.items() if own["problem"]},
        "untranscribed": len(result["untranscribed"]),
        "wall_seconds": round(took),
        "peak_megabytes": round(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e6),
    }


def main(model, data, repeats=None):
    clips = list(read_corpus([data])) * int(repeats or 1)
    whole = range(len(clips))
    cases = {"whole": (whole, whole)}
    if not repeats:
        fewer = [number for number in whole[1:-1] if number != len(clips) // 2]
        cases |= {"missing from the text": (whole, fewer), "missing from the audio": (fewer, whole)}
    for name, (spoken, written) in cases.items():
        print(json.dumps({"case": name, **measure(model, clips, spoken, written)}), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
