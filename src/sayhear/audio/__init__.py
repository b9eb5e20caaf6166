"""Reading, resampling and writing audio. Formats are recognised by content, never by a file's name."""

from sayhear.audio.reading import audio_seconds, open_audio, read_audio, read_channels, resample, to_mono
from sayhear.audio.source import AudioError, AudioSource, Decoder, Samples
from sayhear.audio.writing import audio_writer, lossless_bytes, write_audio

__all__ = [
    "AudioError",
    "AudioSource",
    "Decoder",
    "Samples",
    "audio_seconds",
    "audio_writer",
    "lossless_bytes",
    "open_audio",
    "read_audio",
    "read_channels",
    "resample",
    "to_mono",
    "write_audio",
]
