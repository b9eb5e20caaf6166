"""The `sayhear` command: results on standard output, all else on standard error."""

from __future__ import annotations

import io
import signal
import sys
from collections.abc import Sequence

from sayhear.base import console
from sayhear.base.errors import Interrupted, OptionError, SayhearError
from sayhear.cli.arguments import parse
from sayhear.cli.pipes import outliving_readers

_MISTAKE, _KILLED_BY_SIGNAL = 2, 128


def main(arguments: Sequence[str] | None = None) -> int:
    """Exit 0 is success, 1 is problems found or some inputs failed, 2 is a mistake in the input or the call."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a narrow locale must not lose a transcript
    try:
        with outliving_readers():
            command, options = parse(sys.argv[1:] if arguments is None else arguments)
            return command(options)
    except OptionError as error:
        console.say(f"error: {error.flag}: {error.problem}")
    except SayhearError as error:
        console.say(f"error: {error}")
    except OSError as error:
        where = f"{error.filename}: " if error.filename else ""
        console.say(f"error: {where}{error.strerror or error}; check the path, its permissions and the free space")
    except Interrupted as stop:
        console.say(str(stop))
        return _KILLED_BY_SIGNAL + stop.signal_number
    except KeyboardInterrupt:
        return _KILLED_BY_SIGNAL + signal.SIGINT
    return _MISTAKE
