"""Where the results of `transcribe` go: to standard output, or into a file each."""

from __future__ import annotations

import os
import sys
from argparse import Namespace
from collections.abc import Callable, Sequence
from pathlib import Path

from sayhear.audio import Selection
from sayhear.base import console
from sayhear.base.errors import SayhearError
from sayhear.base.files import output_file, require_replaceable
from sayhear.base.results import Transcript
from sayhear.cli.pipes import reader_has_gone
from sayhear.commands.transcribe import Input, find_inputs, transcribe_each
from sayhear.data.readers.paths import folded
from sayhear.runtime.transcripts import SUFFIXES, ctm_id, write_json, write_transcript
from sayhear.tasks.ctc.recognizer import Recognizer
from sayhear.tasks.hybrid.recognizer import HybridRecognizer


def settle_format(options: Namespace) -> None:
    """Refuse what cannot go together. `options.json` then tells whether JSON is printed."""
    if options.stream and (options.out is not None or options.format in ("srt", "vtt", "ctm")):
        given = f"--format {options.format}" if options.out is None else "--out"
        raise SayhearError(f"{given} is for whole recordings; leave it or --stream out")
    if options.n_best is not None and options.format in ("srt", "vtt", "ctm"):
        raise SayhearError(f"--format {options.format} holds one text; leave --n-best out, or use --format json")
    if options.out is None:
        if options.force:
            raise SayhearError("--force is for the files of --out; leave it out, or add --out DIR")
        if options.json and options.format not in (None, "json"):
            raise SayhearError(f"--json and --format {options.format} are two forms of output; give one")
        options.json |= options.format == "json"
    elif not options.out or (os.path.lexists(options.out) and not Path(options.out).is_dir()):
        raise SayhearError(f"--out: '{options.out}' is no folder; name one, in which each recording gets a file")
    elif options.out.lower().endswith(tuple(SUFFIXES.values())) and not Path(options.out).is_dir():
        raise SayhearError(
            f"--out names a folder, in which each recording gets a file; for the one file {options.out}, "
            "leave it out and redirect the output with >"
        )
    options.format = options.format or "text"


def _require_distinct(inputs: Sequence[Input], key: Callable[[str], str]) -> None:
    seen: dict[str, Input] = {}
    for item in inputs:
        if item.name is not None and (other := seen.setdefault(key(item.name), item)) is not item:
            raise SayhearError(
                f"{other.path} and {item.path} would both be filed as '{item.name}'; "
                "rename one, name a folder above both, or transcribe them apart"
            )


class _Folder:
    """A file for each transcript. Only with `force` does it replace one that is the user's."""

    def __init__(self, folder: Path, form: str, force: bool, failures: list[str]) -> None:
        self._folder, self._form, self._force, self._failures = folder, form, force, failures
        folder.mkdir(parents=True, exist_ok=True)

    def _path(self, name: str) -> Path:
        """An utterance's id may look like any path, and its file still lies inside."""
        parts = Path((name + SUFFIXES[self._form]).lstrip("/")).parts
        return self._folder.joinpath(*("__" if part == ".." else part for part in parts))

    def is_free(self, name: str) -> bool:
        try:
            require_replaceable(self._path(name), self._force)
        except (SayhearError, OSError) as error:
            self._failures.append(str(error))
            return False
        return True

    def write(self, name: str, transcript: Transcript) -> Path | None:
        path = self._path(name)
        try:
            with output_file(path, self._force) as partial, partial.open("w", encoding="utf-8", newline="\n") as file:
                write_transcript(transcript, self._form, name, file)
        except (SayhearError, OSError) as error:
            self._failures.append(str(error))
            return None
        return path


def transcribe(options: Namespace, recognizer: Recognizer | HybridRecognizer, selection: Selection) -> int:
    failures, form = list[str](), options.format
    inputs = find_inputs(options.audio, isinstance(recognizer, HybridRecognizer), failures)
    if options.out is not None:
        _require_distinct(inputs, folded)
    elif form == "ctm":
        _require_distinct(inputs, ctm_id)
    elif form in ("srt", "vtt") and (len(inputs) > 1 or any(item.name is None for item in inputs)):
        raise SayhearError(f"--format {form} holds one recording, and there are several; add --out DIR")
    folder = None if options.out is None else _Folder(Path(options.out), form, options.force, failures)
    results, done = list[object](), 0
    admit = folder.is_free if folder else lambda _: True
    for name, transcript in transcribe_each(recognizer, inputs, failures, admit, selection):
        path = None
        if folder and not (path := folder.write(name, transcript)):
            continue
        done += 1
        if options.json:
            results.append(vars(transcript) | ({"file": str(path)} if path else {}))
        elif path:
            print(console.printable(console.one_line(str(path))))
        else:
            prefix = "" if [transcript.audio] == options.audio else f"{transcript.audio}\t"
            write_transcript(transcript, form, name, sys.stdout, prefix)
        sys.stdout.flush()
        if reader_has_gone() and not folder:
            break
    if not done:
        raise SayhearError("\n".join(failures))
    for failure in failures:
        console.say(f"error: {failure}")
    if options.json:
        write_json(results, sys.stdout)
    return int(bool(failures))
