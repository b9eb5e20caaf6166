"""The files that Kaldi's scripts and its users expect in an experiment's folder, beside the run's own."""

from __future__ import annotations

import itertools
import math
import re
import shutil
from collections.abc import Container, Sequence
from pathlib import Path

from sayhear.base.errors import SayhearError
from sayhear.base.files import write_bytes
from sayhear.formats.kaldi.model import FINAL_MODELS
from sayhear.training.logs import METRICS, read_log, rewrite_log

REPORT, POSTERIORS = "accuracy.report", "post.final.vec"
PROJECTION = ("final.mat", "splice_opts")
_FOR_DECODING = ("cmvn_opts", *PROJECTION, "frame_subsampling_factor", "tree", "phones.txt")
_FOR_DECODING_AUDIO = "conf/*.conf"


class Experiment:
    def __init__(self, folder: Path, raw: bool) -> None:
        self.folder, self.raw, self.final = folder, raw, folder / FINAL_MODELS[raw]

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
        return [self.model(own) for own in self.models() if own > rounds]

    def set_aside(self, moved: Sequence[Path], copied: Sequence[Path] = ()) -> Path:
        """Move them into a new folder, which also gets copies of what its models need for decoding."""
        place = next(path for n in itertools.count(1) if not (path := self.folder / f"earlier-{n}").exists())
        place.mkdir()
        for path in (*copied, *map(self.folder.joinpath, _FOR_DECODING), *self.folder.glob(_FOR_DECODING_AUDIO)):
            if path.is_file() and path not in moved:
                (target := place / path.relative_to(self.folder)).parent.mkdir(exist_ok=True)
                shutil.copyfile(path, target)
        # What a link points to may stay behind, and be overwritten there.
        for path in (links := [path for path in moved if path.is_symlink() and path.is_file()]):
            shutil.copyfile(path, place / path.name)
        for path in moved:
            if path in links:
                path.unlink()
            else:
                path.rename(place / path.name)
        return place

    def forget_iterations(self, first: int) -> None:
        """Cut the figures off before that one. Under other settings, their steps no longer tell where that is."""
        lines = list(read_log(path := self.folder / METRICS))
        rewrite_log(path, itertools.takewhile(lambda line: line.get("iteration", -1) < first, lines))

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
        for line in read_log(self.folder / METRICS):
            if "iteration" in line:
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
