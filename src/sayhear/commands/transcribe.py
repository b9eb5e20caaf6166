"""`transcribe`: files and folders, where one that fails does not stop the rest."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from sayhear.audio import DEFAULT_SELECTION, Decoder, Selection, audio_seconds, open_audio
from sayhear.audio.source import numbered_tracks
from sayhear.base import console
from sayhear.base.errors import SayhearError
from sayhear.base.results import Transcript
from sayhear.data.readers.paths import names_audio, without_suffix
from sayhear.data.readers.trees import walk
from sayhear.runtime.recognizer import LONG_AUDIO_SECONDS, Recognizer


@dataclass(frozen=True)
class Input:
    path: str
    name: str | None  # what its results are filed under; None for a data folder, whose utterances have names


def find_inputs(paths: Iterable[str], data_folders: bool, failures: list[str]) -> list[Input]:
    """A folder stands for the audio files below it, unless the model reads `data_folders`."""
    inputs = []
    for path in paths:
        if not os.path.isdir(path):  # noqa: PTH112 (Path.is_dir raises for a name that is too long)
            inputs.append(Input(path, without_suffix(Path(path).name)))
        elif data_folders:
            inputs.append(Input(path, None))
        elif found := [file for file in walk(Path(path), failures) if names_audio(file.name)]:
            inputs += [Input(str(file), without_suffix(file.relative_to(path).as_posix())) for file in found]
        else:
            failures.append(f"{path}: holds no file with an audio extension, such as .wav or .mp3; name the files")
    return inputs


def transcribe_each(
    recognizer: Recognizer,
    inputs: Iterable[Input],
    failures: list[str],
    admit: Callable[[str], bool] = lambda name: True,
    selection: Selection = DEFAULT_SELECTION,
) -> Iterator[tuple[str, Transcript]]:
    """Each transcript with its name. A file whose name `admit` refuses is not read."""
    for item in inputs:
        try:
            if item.name is None:
                if selection != DEFAULT_SELECTION:
                    raise SayhearError(
                        f"{item.path}: a data folder names its own channels; leave --channel and --track out, "
                        "or name the audio files"
                    )
                for transcript in recognizer.transcribe_data_folder(Path(item.path), failures):
                    name = transcript.audio or ""
                    if admit(name):
                        yield name, transcript
            elif admit(item.name):
                yield item.name, _transcribe_file(recognizer, item.path, selection)
        except SayhearError as error:
            failures.append(str(error))


def _transcribe_file(recognizer: Recognizer, path: str, selection: Selection) -> Transcript:
    """A progress bar appears once the recording proves long."""
    with open_audio(path, selection.track) as decoder:
        announce_track(path, decoder, selection)
    with ExitStack() as stack:
        bar: console.Progress | None = None

        def show(seconds: float) -> None:
            nonlocal bar
            if seconds > LONG_AUDIO_SECONDS:
                if bar is None:
                    total = audio_seconds(path, selection.track)
                    bar = stack.enter_context(console.Progress(console.printable(path), total))
                bar.update(seconds)

        progress = show if recognizer.capabilities.long_audio else None
        return recognizer.transcribe(path, channel=selection.channel, track=selection.track, progress=progress)


def announce_track(path: str, decoder: Decoder, selection: Selection) -> None:
    """Tell the user which of a film's sound tracks is read, unless they chose it."""
    if selection.track is None and len(decoder.tracks) > 1:
        names = numbered_tracks(decoder.tracks)
        chosen = names.pop(decoder.track)
        console.say(f"{path}: reading sound track {chosen}; --track chooses another: {', '.join(names)}.")
