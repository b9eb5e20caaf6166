"""A command's result, as text or JSON."""

from __future__ import annotations

import json
from argparse import Namespace
from collections.abc import Mapping
from typing import Any

from sayhear.base import console
from sayhear.base.results import DryRun, TrainResult

SOME_FAILED = 1


def show(options: Namespace, value: Any, *lines: str) -> None:
    if options.json:
        print(json.dumps(value, indent=2))
    else:
        print(console.printable("\n".join(lines)))


def rates(metrics: Mapping[str, float], prefix: str = "") -> str:
    return f"WER {metrics[f'{prefix}wer']:.1%}, CER {metrics[f'{prefix}cer']:.1%}"


def trained(result: TrainResult) -> str:
    speed = result.audio_seconds / max(result.train_seconds, 1e-9)
    took = console.clock(result.train_seconds)
    return f"Trained {result.steps:,} steps in {took}, at {speed:.1f} s of audio per second."


def _plan_lines(plan: DryRun) -> list[str]:
    symbols = f" ({plan.symbols} symbols)" if plan.symbols else ""
    return [
        f"parameters  {plan.parameters:,}{symbols}, on {plan.device} in {plan.precision}",
        f"utterances  {plan.utterances:,} usable; {plan.train_utterances:,} to train on "
        f"({console.clock(plan.seconds)}), {plan.valid_utterances:,} to validate",
        f"steps       {plan.steps:,} ({plan.epochs:,.1f} epochs, {plan.padding:.1%} padding)",
        f"peak rate   {plan.peak_lr:.4g}",
        f"warm-up     {plan.warmup_share:.1%} of the run",
        f"warnings    {len(plan.warnings)}",
        *(f"no effect   {key}: {reason}" for key, reason in plan.ignored.items()),
    ]


def show_run(options: Namespace, result: TrainResult | DryRun) -> int:
    from sayhear.training.distributed.launch import launched

    if (place := launched()) and place[0]:  # the first process speaks for all
        return 0
    if isinstance(result, DryRun):
        show(options, result.to_json(), *_plan_lines(result))
        return 0
    splits = {"Validation": "", "Test": "test_"}
    scores = [f"{name}: {rates(result.metrics, key)}." for name, key in splits.items() if f"{key}wer" in result.metrics]
    if "seen_loss" in (metrics := result.metrics) and "loss" in metrics:
        accuracy = f", frame accuracy {metrics['accuracy']:.1%}" if "accuracy" in metrics else ""
        scores.append(f"Validation: loss {metrics['loss']:.3f}{accuracy}.")
    if "chance" in metrics:
        scores.append(
            f"Validation: accuracy {metrics['accuracy']:.1%} (chance {metrics['chance']:.1%}), "
            f"codebook perplexity {metrics['perplexity']:.0f}."
        )
    if "likelihood_loss" in metrics:
        scores.append(f"Validation: loss {metrics['loss']:.3f}. Samples: {result.run / 'samples'}")
    show(options, result.to_json(), trained(result), *scores, f"Model: {result.model}")
    return 0
