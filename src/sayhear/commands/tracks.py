"""Telling the user which of a film's sound tracks is heard."""

from __future__ import annotations

from sayhear.audio import Decoder, Selection
from sayhear.audio.source import numbered_tracks
from sayhear.base import console


def announce_track(path: str, decoder: Decoder, selection: Selection) -> None:
    if selection.track is None and len(decoder.tracks) > 1:
        names = numbered_tracks(decoder.tracks)
        heard = names.pop(decoder.track)
        console.say(f"{path}: reading sound track {heard}; --track chooses another: {', '.join(names)}.")
