"""`report`: write a run's report.html again."""

from __future__ import annotations

from pathlib import Path

from sayhear.base.arguments import PathLike
from sayhear.base.errors import SayhearError


def report(run: PathLike, *, force: bool = False) -> Path:
    """Write the one page that shows a run, from its folder alone, and return its path.

    A page that was edited is replaced only with `force`.
    """
    from sayhear.base.schema import read_versioned
    from sayhear.training.report.page import write_report
    from sayhear.training.run_folder import FORMAT_VERSION, MARKER

    for folder in (Path(run), Path(run, "run")):  # the demo's folder has its run in `run`
        if (folder / MARKER).is_file():
            read_versioned(folder / MARKER, FORMAT_VERSION)
            return write_report(folder, force).absolute()
    raise SayhearError(f"{Path(run)}: is no run's folder; give the one that `sayhear train` named")
