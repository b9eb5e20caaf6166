"""Word errors and speed of greedy decoding, a beam search, and one with a language model.

    python benchmarks/search_speed.py MODEL DATA ARPA

Speeds are seconds of audio for each second of wall time, the median of three passes. `search` is that of decoding the
network's stored output, and `whole` that of transcribing the samples. Neither counts loading or reading files, and each
pass starts with empty caches.
"""

import json
import statistics
import sys
import time

import sayhear
from sayhear.data.readers import read_corpus
from sayhear.runtime.clips import as_recording
from sayhear.text.metrics import ErrorCounts, count_errors

PASSES = 3


def timed(load, work):
    seconds = []
    for _ in range(PASSES):
        asr = load()
        started = time.perf_counter()
        result = work(asr)
        seconds.append(time.perf_counter() - started)
    return result, statistics.median(seconds)


def main(model, data, arpa):
    plain, corpus = sayhear.load(model, device="cpu"), read_corpus(data)
    sounds = [clip.load(plain.sample_rate) for clip in corpus]
    frames = [clip._replace(segments=list(clip.segments)) for clip in plain._emissions(map(as_recording, sounds))]
    audio_seconds = sum(map(len, sounds)) / plain.sample_rate
    searches = {"greedy": {}, "beam": {"decoding": {"beam": 16}}, "lm": {"lm": arpa}}
    for name, options in (searches | {"lm, 5 best": {"lm": arpa, "decoding": {"n_best": 5}}}).items():

        def load(options=options):
            return sayhear.load(model, device="cpu", **options)

        _, search = timed(load, lambda asr: list(map(asr._decode, frames)))
        heard, whole = timed(load, lambda asr: asr.transcribe(sounds))
        counts = sum(map(count_errors, corpus.texts, (own.text for own in heard)), ErrorCounts())
        speeds = {"search": round(audio_seconds / search, 1), "whole": round(audio_seconds / whole, 1)}
        print(json.dumps({"decoding": name, "errors": counts.errors, "words": counts.words, **speeds}), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
