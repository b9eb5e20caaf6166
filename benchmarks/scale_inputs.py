"""What a plan for many machines is worked from: how fast one thread reads audio, and the bytes that a step exchanges.

python benchmarks/scale_inputs.py RECIPE MANIFEST
"""

import json
import sys
import tempfile
import time

import torch.distributed as dist

import sayhear
from sayhear.data.readers import read_corpus


def read_rate(manifest):
    corpus, started = read_corpus(manifest), time.process_time()
    seconds = sum(len(corpus[row].load(16000)) for row in range(len(corpus))) / 16000
    return round(seconds / (time.process_time() - started))


def exchanges(recipe, manifest, steps):
    """The sizes of the tensors that the first of two processes hands to sums, in a run of so many steps."""
    real, sizes = dist.all_reduce, []
    dist.all_reduce = lambda tensor, *more, **named: sizes.append(tensor.nbytes) or real(tensor, *more, **named)
    keys = ["trainer.devices=2", "trainer.replicas=2", "data.batch_seconds=8", "hold_out.share=0"]
    with tempfile.TemporaryDirectory() as scratch:
        sayhear.train(recipe, manifest, out=scratch, steps=steps, overrides=keys)
    dist.all_reduce = real
    return sizes


def main(recipe, manifest):
    shorter, longer = (exchanges(recipe, manifest, steps) for steps in (2, 3))
    found = {"bytes_in_a_step": sum(longer) - sum(shorter), "sums_in_a_step": len(longer) - len(shorter)}
    print(json.dumps(found | {"audio_seconds_read_in_a_second": read_rate(manifest)}))


if __name__ == "__main__":
    main(*sys.argv[1:])
