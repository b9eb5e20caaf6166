"""Small files of settings: `--name=value` options, as in `cmvn_opts` and `conf/mfcc.conf`, or one number."""

from __future__ import annotations

import math
import re
from contextlib import suppress
from pathlib import Path

from sayhear.base.errors import SayhearError, error_list
from sayhear.base.yaml_config import decode
from sayhear.formats.keys import Findings, Section


def read_options(path: Path) -> Section:
    """An absent file has no options."""
    return parse_options(decode(path.read_bytes(), path) if path.is_file() else "", path)


def parse_options(text: str, source: object) -> Section:
    """A name alone means true."""
    values = {}
    for number, line in enumerate(text.splitlines(), 1):
        for word in line.partition("#")[0].split():
            if not (option := re.fullmatch(r"--([\w-]+)(?:=(.*))?", word)):
                raise SayhearError(
                    f"{source}{f':{number}' * isinstance(source, Path)}: '{word[:40]}' is no option; write --name=value"
                )
            values[option[1].replace("_", "-").lower()] = "true" if option[2] is None else option[2]
    return Section(values, "", Findings())


def finish(options: Section, source: object) -> None:
    options.finish()
    if options.findings.errors:
        raise error_list(source, options.findings.errors)


def read_number(path: Path, default: float | None = None) -> float:
    """A file that holds one positive number, such as `frame_shift`."""
    if not path.is_file() and default is not None:
        return default
    with suppress(OSError, ValueError):
        if 0 < (number := float(decode(path.read_bytes(), path))) < math.inf:
            return number
    raise SayhearError(f"{path}: should hold one number above 0; write it, or give the folder that Kaldi made")
