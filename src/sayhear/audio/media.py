"""FFmpeg, through the optional `av` package: decoding m4a, video and shorten-compressed SPHERE, and encoding AAC."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import av
import numpy as np

from sayhear.audio.source import AudioError, AudioSource, DamagedAudio, Samples, Window, cropped, no_such_track

# Only containers that hold their own audio. Playlists and concat scripts would open other files or URLs.
_FORMATS = (
    "mov,matroska,avi,asf,flv,mpeg,mpegts,mxf,rm,ogg,wav,w64,aiff,au,caf,nistsphere,shn,"
    "aac,ac3,eac3,dts,amr,amrnb,amrwb,mp3,flac,wv,ape,tta,dss"
)
_SEEKABLE = ("mov", "matroska", "mp3", "ogg")
# These store no times. FFmpeg makes them up from the first frame's rate, which is wrong once the rate changes.
_UNTIMED = ("aac", "ac3", "eac3", "dts")
_SEEK_FROM_SECONDS = 10
_RUN_UP_SECONDS = 1
_JITTER_SECONDS = 0.1  # timestamps are rounded, and a smaller gap is left until it has added up
_LONGEST_GAP_SECONDS = 24 * 3600
# In these formats the clock jumps where recordings were joined, and a longer gap is such a jump.
_BROADCASTS = ("mpegts", "mpeg", "ogg")
_LONGEST_BROADCAST_GAP_SECONDS = 600
_CLOCK_RESET_SECONDS = 1
_SILENCE_SAMPLES = 1 << 16
_PACKET_HEADER_BYTES = 64  # at most, in Matroska and FLV


def _seconds(packet: av.Packet[Any], ticks: int | None) -> float:
    return (ticks or 0) * packet.time_base.numerator / packet.time_base.denominator


def _label(stream: av.AudioStream) -> str:
    language = None if stream.language == "und" else stream.language
    return ", ".join(filter(None, (language, stream.metadata.get("title"))))


class MediaDecoder:
    """Sample 0 is the start of the file's timeline, as in a player. Where the track has no sound, it is silent."""

    suffix: str | None = None

    def __init__(self, source: AudioSource, window: Window, track: int | None) -> None:
        """Raises `av.FFmpegError` for content that FFmpeg does not know or may not open."""
        self._source = source
        window.seek(0)
        options = {"format_whitelist": _FORMATS, "protocol_whitelist": "none"}
        self._container = av.open(window, "r", container_options=options, metadata_errors="replace")
        try:
            self._stream = self._choose(track)
        except AudioError:
            self.close()
            raise
        self._stream.codec_context.thread_count = 1
        self.format = self._container.format.name.split(",")[0]
        self.sample_rate: int = self._stream.sample_rate
        self.channels: int = self._stream.channels
        self._layout = self._stream.layout
        self._tick = float(self._stream.time_base or 0)
        self._track_start = (self._stream.start_time or 0) * self._tick
        self._origin = self._track_start
        if len(self._container.streams) > 1 and self._container.start_time is not None:
            self._origin = min(self._origin, self._container.start_time / av.time_base)
        self._lost_data = False
        self.samples: int | None = None
        # Other containers only estimate a track's length from its bit rate.
        if self.format == "mov" and self._stream.duration:
            seconds = self._track_start - self._origin + self._stream.duration * self._tick
            self.samples = round(seconds * self.sample_rate)

    def _choose(self, track: int | None) -> av.AudioStream:
        streams = self._container.streams.audio
        self.tracks: Sequence[str] = [_label(stream) for stream in streams]
        usable = [number for number, stream in enumerate(streams) if stream.codec_context and stream.sample_rate]
        if not usable:
            raise AudioError(f"{self._source}: has no sound track that can be decoded; export it again with sound")
        defaults = [number for number in usable if streams[number].disposition & av.stream.Disposition.default]
        self.track: int = (defaults or usable)[0] if track is None else track
        if self.track >= len(streams):
            raise no_such_track(self._source, self.track, self.tracks)
        if self.track not in usable:
            raise AudioError(f"{self._source}: sound track {track} cannot be decoded; choose another")
        return streams[self.track]

    def _require_stated_length(self, track_end: float, file_end: float) -> None:
        """FFmpeg takes the end of the bytes for the end of the recording."""
        if self.samples is not None:
            stated, found, slack = self.samples / self.sample_rate, track_end - self._origin, _JITTER_SECONDS
        elif self._stream.duration is None and self._container.duration:  # so it is stated, not estimated
            # The last picture of a film may not say how long it shows.
            slack = 2 if self._container.streams.video else 2 * _JITTER_SECONDS
            stated, found = self._container.duration / av.time_base, file_end
        else:
            return
        if found + slack < stated:
            raise DamagedAudio(self._source, f"it states {stated:.2f} s, and ends after {found:.2f} s")

    def _packets(self) -> Iterator[av.Packet[Any]]:
        """The track's packets. Those of all streams are looked at, to tell whether bytes are missing."""
        track_end = file_end = 0.0
        next_byte: int | None = None
        for packet in self._container.demux():
            is_ours = packet.stream_index == self._stream.index
            if is_ours and not packet.size and packet.dts is None:  # the last, which empties the decoder
                break
            end = _seconds(packet, packet.pts) + _seconds(packet, packet.duration)
            file_end = max(file_end, end)
            if packet.pos is not None and self.format in ("matroska", "flv"):
                self._lost_data |= next_byte is not None and packet.pos > next_byte + _PACKET_HEADER_BYTES
                next_byte = max(packet.pos, next_byte or 0) + packet.size
            if is_ours:
                track_end = max(track_end, end)
                self._lost_data |= packet.is_corrupt
                yield packet
        self._require_stated_length(track_end, file_end)

    def _frames(self) -> Iterator[av.AudioFrame]:
        for packet in self._packets():
            yield from self._stream.decode(packet)
        yield from self._stream.decode(None)

    def _timed_blocks(self) -> Iterator[tuple[float | None, Samples]]:
        """Each frame's timestamp, and its samples at the track's first rate and channels."""
        shape, resampler = None, None
        for frame in self._frames():
            # A broadcast may change its rate or channels midway.
            if resampler is None or shape != (frame.format.name, frame.layout.name, frame.sample_rate):
                shape = (frame.format.name, frame.layout.name, frame.sample_rate)
                self._layout = frame.layout if frame.layout.nb_channels == self.channels else self._layout
                resampler = av.AudioResampler("flt", self._layout, self.sample_rate)
            timestamp = None if frame.pts is None or self.format in _UNTIMED else frame.pts * self._tick
            for converted in resampler.resample(frame):
                yield timestamp, np.array(converted.to_ndarray(), np.float32).reshape(-1, self.channels)
                timestamp = None

    def _placed_blocks(self, first_sample: int) -> Iterator[tuple[int, Samples]]:
        """Blocks that follow each other from somewhere before `first_sample`, each with its position."""
        rate, origin = self.sample_rate, self._origin
        seek_to = origin + first_sample / rate - _RUN_UP_SECONDS
        seeks = self._tick and self.format in _SEEKABLE and seek_to > self._track_start + _SEEK_FROM_SECONDS
        if seeks:
            self._container.seek(int(seek_to / self._tick), stream=self._stream)
        position = first_sample if seeks else 0
        is_first = True
        clock_may_jump = self.format in _BROADCASTS
        for timestamp, block in self._timed_blocks():
            gap = 0.0 if timestamp is None else timestamp - origin - position / rate
            if is_first and seeks and gap < 0:
                position += round(gap * rate)
            elif gap < -_CLOCK_RESET_SECONDS or (clock_may_jump and gap > _LONGEST_BROADCAST_GAP_SECONDS):
                origin += gap
            elif gap > _LONGEST_GAP_SECONDS or (gap > _JITTER_SECONDS and self._lost_data and not is_first):
                raise DamagedAudio(self._source, f"{gap:.2f} s are missing after {position / rate:.2f} s")
            elif gap > _JITTER_SECONDS or (is_first and (seeks or origin < self._track_start)):
                resumes = position + round(gap * rate)
                for start in range(position, resumes, _SILENCE_SAMPLES):
                    yield start, np.zeros((min(resumes - start, _SILENCE_SAMPLES), self.channels), np.float32)
                position = max(position, resumes)
            yield position, block
            position += len(block)
            is_first = self._lost_data = False

    def blocks(self, first_sample: int = 0, samples: int | None = None) -> Iterator[Samples]:
        end = 1 << 62 if samples is None else first_sample + samples
        # AAC pads its last frame, and the container knows where the sound ends.
        end = end if self.samples is None else min(end, self.samples)
        if first_sample >= end:
            return
        try:
            yield from cropped(self._placed_blocks(first_sample), first_sample, end)
        except (av.FFmpegError, ValueError) as error:
            raise DamagedAudio(self._source, str(getattr(error, "strerror", error))) from None

    def close(self) -> None:
        self._container.close()


@contextmanager
def aac_writer(path: Path, rate: int) -> Iterator[Callable[[Samples], None]]:
    """Yield a function that appends mono samples, as ADTS frames."""
    with path.open("wb") as file, av.open(file, "w", format="adts") as container:
        stream = container.add_stream("aac", rate, layout="mono")

        def write(samples: Samples) -> None:
            if len(samples):
                frame = av.AudioFrame.from_ndarray(np.clip(samples, -1, 1)[None], "fltp", "mono")
                frame.sample_rate = rate
                container.mux(stream.encode(frame))

        yield write
        container.mux(stream.encode(None))
