"""The files that Kaldi's scripts and users expect in an experiment's folder, beside sayhear's files for the run."""

from __future__ import annotations

import itertools
import math
import re
import shutil
from collections.abc import Container, Sequence
from pathlib import Path

from sayhear.base.errors import SayhearError
from sayhear.base.files import write_bytes
from sayhear.formats.kaldi.model import final_model_name
from sayhear.training.metrics import METRICS, read_log, rewrite_log

REPORT, POSTERIORS = "accuracy.report", "post.final.vec"
PROJECTION = ("final.mat", "splice_opts")
_FOR_DECODING = ("cmvn_opts", *PROJECTION, "frame_subsampling_factor", "tree", "phones.txt")
_FOR_DECODING_AUDIO = "conf/*.conf"


class Experiment:
    def __init__(self, folder: Path, raw: bool) -> None:
        self.folder, self.raw = folder, raw
        self.final = folder / final_model_name(raw)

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

    def results(self) -> list[Path]:
        """The final model and what belongs to it, if it is there."""
        paths = self.final, self.final.with_stem("combined"), self.folder / POSTERIORS
        return [path for path in paths if path.exists()] if self.final.exists() else []

    def models_after(self, rounds: int) -> list[Path]:
        return [self.model(number) for number in self.models() if number > rounds]

    def set_aside(self, moved: Sequence[Path], copied: Sequence[Path] = ()) -> Path:
        """Move files into a new folder, together with copies of what their models need for decoding."""
        candidates = (self.folder / f"earlier-{number}" for number in itertools.count(1))
        place = next(path for path in candidates if not path.exists())
        place.mkdir()
        for path in (*copied, *map(self.folder.joinpath, _FOR_DECODING), *self.folder.glob(_FOR_DECODING_AUDIO)):
            if path.is_file() and path not in moved:
                target = place / path.relative_to(self.folder)
                target.parent.mkdir(exist_ok=True)
                shutil.copyfile(path, target)
        # A link is replaced by a copy, because its target may stay behind and be overwritten.
        links = [path for path in moved if path.is_symlink() and path.is_file()]
        for path in links:
            shutil.copyfile(path, place / path.name)
        for path in moved:
            if path in links:
                path.unlink()
            else:
                path.rename(place / path.name)
        return place

    def forget_iterations(self, first: int) -> None:
        """Drop the metrics from iteration `first` on. Step numbers cannot find that point once settings change."""
        path = self.folder / METRICS
        lines = list(read_log(path))
        rewrite_log(path, itertools.takewhile(lambda line: line.get("iteration", -1) < first, lines))

    def remove_models(self, below: int, keep_every: int, needed: Container[int] = ()) -> None:
        for rounds in self.models():
            if rounds < below and rounds not in needed and not (keep_every and rounds % keep_every == 0):
                self.model(rounds).unlink()

    def copy_from(self, alignments: Path) -> None:
        """Copy the files that `mkgraph.sh` reads from the alignments' folder."""
        for name in ("tree", "phones.txt"):
            if (alignments / name).is_file():
                write_bytes(self.folder / name, (alignments / name).read_bytes())

    def write_report(self) -> str:
        """Write and return `accuracy.report`: each iteration's duration, and the accuracy that it started from."""
        rows = ["%Iter\tduration\ttrain_objective\tvalid_objective\tdifference"]
        total = 0.0
        train = valid = math.nan
        for line in read_log(self.folder / METRICS):
            if "iteration" in line:
                seconds = line["iteration_seconds"]
                total += seconds
                rows.append(f"{line['iteration']}\t{seconds:.1f}\t{train:.6g}\t{valid:.6g}\t{valid - train:.6g}")
                train = valid = math.nan
            elif "seen_loss" in line:  # a network that gives no classes is scored by its objective
                train = line.get("seen_accuracy", -line["seen_loss"])
                valid = line.get("valid_accuracy", -line.get("valid_loss", math.nan))
        minutes, second = divmod(round(total), 60)
        rows.append(f"Total training time is {minutes // 60}:{minutes % 60:02}:{second:02}\n")
        report = "\n".join(rows)
        write_bytes(self.folder / REPORT, report.encode())
        return report
