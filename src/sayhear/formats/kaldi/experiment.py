"""The files that Kaldi's scripts and its users expect in an experiment's folder, beside the run's own."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Container
from contextlib import suppress
from pathlib import Path

from sayhear.errors import SayhearError
from sayhear.files import write_bytes
from sayhear.formats.kaldi.model import FINAL_MODELS

REPORT = "accuracy.report"


class Experiment:
    def __init__(self, folder: Path, raw: bool) -> None:
        self.folder, self.final = folder, folder / FINAL_MODELS[raw]

    def model(self, rounds: int) -> Path:
        return self.final.with_stem(str(rounds))

    def models(self) -> list[int]:
        found = self.folder.glob(f"*{self.final.suffix}")
        return sorted(int(path.stem) for path in found if re.fullmatch(r"0|[1-9]\d{0,8}", path.stem))

    def require_untrained(self, going_on: bool) -> None:
        """Refuse to overwrite what Kaldi has trained here. A run that is `going_on` takes its numbered models over."""
        if self.final.exists():
            raise SayhearError(f"{self.final}: is another run's model; move it away, or give --out a new folder")
        if not going_on and (last := max(self.models(), default=0)):
            fix = f"go on from it with `sayhear nnet3 --stage {last}`, or give --out a new folder"
            raise SayhearError(f"{self.model(last)}: is another run's model; {fix}")

    def remove_models(self, below: int, keep_every: int, needed: Container[int] = ()) -> None:
        for rounds in self.models():
            if rounds < below and rounds not in needed and not (keep_every and rounds % keep_every == 0):
                self.model(rounds).unlink()

    def copy_from(self, alignments: Path) -> None:
        """What `mkgraph.sh` reads."""
        for name in ("tree", "phones.txt"):
            if (alignments / name).is_file():
                write_bytes(self.folder / name, (alignments / name).read_bytes())

    def write_report(self) -> str:
        """Each iteration's seconds, with the accuracy of the model that it started from. Returns the text."""
        rows, total = ["%Iter\tduration\ttrain_objective\tvalid_objective\tdifference"], 0.0
        train = valid = math.nan
        metrics = self.folder / "metrics.jsonl"
        for text in metrics.read_bytes().splitlines() if metrics.is_file() else ():
            with suppress(ValueError):  # a line that a crash cut short
                if "iteration" in (line := json.loads(text)):
                    total += (seconds := line["iteration_seconds"])
                    rows.append(f"{line['iteration']}\t{seconds:.1f}\t{train:.6g}\t{valid:.6g}\t{valid - train:.6g}")
                    train = valid = math.nan
                elif "seen_loss" in line:  # a network that gives no classes is scored by its objective
                    train = line.get("seen_accuracy", -line["seen_loss"])
                    valid = line.get("valid_accuracy", -line.get("valid_loss", math.nan))
        minutes, second = divmod(round(total), 60)
        rows.append(f"Total training time is {minutes // 60}:{minutes % 60:02}:{second:02}\n")
        write_bytes(self.folder / REPORT, (report := "\n".join(rows)).encode())
        return report
