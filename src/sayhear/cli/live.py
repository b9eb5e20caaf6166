"""Printing what `transcribe --stream` hears, while it hears it."""

from __future__ import annotations

import dataclasses
import json
from argparse import Namespace

from sayhear.audio import Selection
from sayhear.audio.pipe import ENCODINGS
from sayhear.base import console
from sayhear.base.errors import SayhearError, flag, suggest
from sayhear.base.results import StreamInfo, StreamResult, Transcript
from sayhear.cli.pipes import reader_has_gone
from sayhear.commands.live import STANDARD_INPUT, LiveOptions, stream_audio
from sayhear.commands.live_stop import Stop
from sayhear.commands.load import LoadOptions, load_recognizer
from sayhear.commands.transcribe import find_inputs
from sayhear.tasks.ctc.recognizer import Recognizer

_LIVE_ONLY = ("end_silence", "rate", "encoding")


def _describe(info: StreamInfo, before: StreamInfo | None) -> None:
    """What has not been said of the stream `before`."""
    if info != before:
        console.say(
            f"Streaming with {info.look_ahead_ms:g} ms of look-ahead, in chunks of {info.chunk_ms:g} ms. "
            f"Latency: {info.latency_ms:.0f} ms at most."
        )
    if info.cache_aware and not before:
        settings = (f"{name}={json.dumps(value)}" for name, value in info.cache_aware.items())
        console.say(f"As NeMo's CacheAwareStreamingConfig: {', '.join(settings)}")


class _Lines:
    """A line for each utterance, to which words are added as they come."""

    def __init__(self, prefix: str) -> None:
        self._prefix, self._shown = prefix, ""

    def _extend(self, text: str, end: str) -> None:
        if len(text) > len(self._shown) or end:
            new = (self._prefix if not self._shown else "") + text[len(self._shown) :]
            print(console.printable(console.one_line(new)), end=end, flush=True)
            self._shown = "" if end else text

    def show(self, result: StreamResult) -> None:
        for utterance in result.ended:
            self._extend(utterance.text, "\n")
        self._extend(result.partial.rstrip("\ufffd"), "")  # the rest of that character's bytes may yet come


class _Events:
    """A line of JSON whenever the utterance under way changes, and one with its words when it ends."""

    def __init__(self, audio: str) -> None:
        self._audio, self._partial = audio, ""

    def show(self, result: StreamResult) -> None:
        events = [dataclasses.asdict(utterance) | {"audio": self._audio, "final": True} for utterance in result.ended]
        if result.partial and (result.partial != self._partial or events):
            events.append({"audio": self._audio, "text": result.partial, "final": False})
        self._partial = result.partial
        for event in events:
            print(json.dumps(event), flush=True)


def refuse_without_stream(options: Namespace) -> None:
    if options.channels is not None:
        raise SayhearError("--channels describes raw live audio; add --stream, or hear one channel with --channel")
    given = [flag(name) for name in _LIVE_ONLY if getattr(options, name) is not None]
    given += ["--format jsonl"] * (options.format == "jsonl") + ["standard input"] * (STANDARD_INPUT in options.audio)
    if given:
        raise SayhearError(f"{given[0]} is for live audio; add --stream")
    if not options.audio:
        raise SayhearError("there is no AUDIO; name a file, or add --stream to read standard input")


def transcribe(options: Namespace, companions: LoadOptions, selection: Selection) -> int:
    """Ctrl-C ends the stream as the end of its audio would, so that its last words are not lost."""
    if options.encoding not in (None, *ENCODINGS):
        raise SayhearError(f"--encoding: '{options.encoding}' is unknown; {suggest(options.encoding, ENCODINGS)}")
    if not isinstance(recognizer := load_recognizer(options.model, options.device, companions), Recognizer):
        raise SayhearError(f"{options.model}: is a Kaldi model, which does not stream here; leave --stream out")
    settings = LiveOptions(
        options.look_ahead, options.end_silence, options.rate, options.channels, options.encoding, selection
    )
    recognizer.stream(look_ahead_ms=options.look_ahead, end_silence_ms=options.end_silence)  # to refuse them at once
    given, results, failures = options.audio or [STANDARD_INPUT], [], list[str]()
    paths = [item.path for item in find_inputs(given, False, failures)]
    infos, stop = list[StreamInfo](), Stop()

    def started(info: StreamInfo) -> None:
        _describe(info, infos[-1] if infos else None)
        infos.append(info)

    with stop.on_signals():
        for path in paths:
            prefix, last = f"{path}\t" * ([path] != given), None
            printer = _Events(path) if options.format == "jsonl" else _Lines(prefix)
            try:
                for last in stream_audio(recognizer, path, settings, stop, started):
                    if not options.json:
                        printer.show(last)
                    if reader_has_gone():
                        break
            except SayhearError as error:
                failures.append(str(error))
                last = last if last and last.words else None
            if last:
                results.append(Transcript(path, last.text, last.words).to_json() | {"stream": infos[-1].to_json()})
            if last and not last.words and options.format == "text" and not options.json:
                print(console.printable(prefix))
            if stop or reader_has_gone():
                break
    if failures and not results:
        raise SayhearError("\n".join(failures))
    for failure in failures:
        console.say(f"error: {failure}")
    if options.json:
        print(json.dumps(results, indent=2))
    return 128 + stop.signal_number if stop else int(bool(failures))
