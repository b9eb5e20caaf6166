"""Small audio files and films, made in memory."""

import io
from fractions import Fraction

import numpy as np
import pytest
import soundfile

RATE = 16000


def tone(seconds, hertz=300, rate=RATE):
    return (0.4 * np.sin(2 * np.pi * hertz * np.arange(round(seconds * rate)) / rate)).astype(np.float32)


def encoded(samples, container, encoding=None, rate=RATE):
    soundfile.write(content := io.BytesIO(), samples, rate, encoding, format=container)
    return content.getvalue()


def write_film(path, container, tracks, default=None, codec="aac", picture_seconds=1, options=None):
    """Each track is a list of (start in seconds, samples)."""
    av = pytest.importorskip("av")
    with av.open(str(path), "w", format=container, options=options) as output:
        streams = [output.add_stream(codec, rate=RATE, layout="mono") for _ in tracks]
        for number, stream in enumerate(streams):
            stream.disposition = av.stream.Disposition.default.value if number == default else 0
        packets = []
        if picture_seconds:
            video = output.add_stream("mpeg4", rate=5, width=16, height=16)
            for number in range(5 * picture_seconds):
                frame = av.VideoFrame.from_ndarray(np.zeros((16, 16, 3), np.uint8), "rgb24")
                frame.pts, frame.time_base = number, Fraction(1, 5)
                packets += video.encode(frame)
            packets += video.encode(None)
        for stream, stretches in zip(streams, tracks, strict=True):
            stream.codec_context.open()
            size = stream.codec_context.frame_size or 1024
            for start, samples in stretches:
                padded = np.pad(samples, (0, -len(samples) % size)).astype(np.float32)
                for first in range(0, len(padded), size):
                    frame = av.AudioFrame.from_ndarray(padded[None, first : first + size], "fltp", "mono")
                    frame.sample_rate, frame.time_base, frame.pts = RATE, Fraction(1, RATE), round(start * RATE) + first
                    packets += stream.encode(frame)
            packets += stream.encode(None)
        output.mux(packets)
    return path
