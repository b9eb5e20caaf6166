"""All of a file is heard, at its own time, or it is refused."""

import numpy as np
import pytest
from recordings import RATE, encoded, tone, write_film

from sayhear.audio import AudioError, DamagedAudio, Selection, audio_seconds, open_audio, read_audio
from sayhear.audio.reading import read_blocks

NOISE = np.random.default_rng(0).uniform(-0.3, 0.3, 6 * RATE).astype(np.float32)
ID3V1 = b"TAG" + b"title".ljust(125, b"\0")
APE = b"APETAGEX" + bytes(56)


def id3v2(content):
    return b"ID3\3\0\0" + bytes(len(content) >> shift & 0x7F for shift in (21, 14, 7, 0)) + content


def uncounted_mp3(samples):
    """Without its first frame, which states the length."""
    content = encoded(samples, "MP3")
    return content[content.index(content[:2], 100) :]


def pitch(samples, rate):
    return round(np.abs(np.fft.rfft(samples)).argmax() * rate / len(samples), -1)


@pytest.fixture
def stored(tmp_path):
    def store(content):
        (tmp_path / "audio").write_bytes(content)
        return tmp_path / "audio"

    return store


@pytest.mark.parametrize("rates", [(16000, 16000, 16000), (16000, 48000, 8000)])
@pytest.mark.parametrize(
    ("container", "encodings", "before", "after"),
    [
        ("OGG", ["VORBIS"] * 3, b"", b""),
        ("OGG", ["OPUS"] * 3, b"", ID3V1),
        ("OGG", ["OPUS", "VORBIS", "OPUS"], b"", b""),
        ("MP3", [None] * 3, b"", b""),
        ("MP3", [None] * 3, id3v2(encoded(tone(1), "MP3")), APE + ID3V1),
        ("WAV", ["PCM_16", "FLOAT", "PCM_24"], b"", b""),
    ],
    ids=range(6),
)
def test_joined_files_are_read_whole(stored, container, encodings, before, after, rates):
    sounds = [tone(2, hertz, rate) for hertz, rate in zip((300, 500, 700), rates, strict=True)]
    sounds[1] = np.stack([sounds[1]] * 2, 1)
    files = [encoded(sounds[n], container, encodings[n], rates[n]) for n in range(3)]
    path = stored(b"".join(before + file + after for file in files))
    samples, rate = read_audio(path)
    assert rate == max(rates) and audio_seconds(path) == len(samples) / rate == 6
    assert [pitch(third, rate) for third in np.split(samples, 3)] == [300, 500, 700]
    for offset in (1.5, 5.25):
        part = read_audio(path, offset=offset, seconds=0.75)[0]
        np.testing.assert_allclose(part, samples[round(offset * rate) :][: round(0.75 * rate)], atol=0.03)


def test_an_ogg_chained_to_itself_has_one_serial_number_twice(stored):
    assert audio_seconds(stored(encoded(tone(1), "OGG") * 2)) == 2


def test_a_long_recording_that_grows_is_measured_again(stored, monkeypatch):
    monkeypatch.setattr("sayhear.audio.decoders._LONG_RECORDING_BYTES", 0)
    link = encoded(tone(1), "OGG")
    assert [len(read_audio(stored(link * count), offset=0.5)[0]) / RATE for count in (1, 2, 3)] == [0.5, 1.5, 2.5]


@pytest.mark.parametrize("skipped", [0, 101])
def test_joined_mp3s_that_state_no_length(stored, skipped):
    pytest.importorskip("av")
    path = stored(uncounted_mp3(tone(2))[skipped:] + ID3V1 + id3v2(bytes(50)) + uncounted_mp3(tone(2, 500)))
    samples, _ = read_audio(path)
    assert len(samples) / RATE == pytest.approx(4.2, abs=0.25) and pitch(samples[-RATE:], RATE) == 500


@pytest.mark.parametrize("sounds", [(tone(0.1), tone(0.1)), (NOISE, tone(0.1)), (NOISE, NOISE)], ids=range(3))
def test_joined_flacs_are_refused(stored, sounds):
    with pytest.raises(AudioError, match="several FLAC files"):
        read_audio(stored(b"".join(encoded(sound, "FLAC") for sound in sounds)))


def damaged(content, how):
    middle = len(content) * 2 // 3 + 1
    return content[:middle] + {"cut": b"", "removed": content[middle + 999 :]}.get(
        how, bytes(999) + content[middle + 999 :]
    )


@pytest.mark.parametrize("how", ["cut", "removed"])
@pytest.mark.parametrize("container", ["WAV", "WAVEX", "RF64", "W64", "AIFF", "AU", "NIST"])
def test_uncompressed_audio_with_bytes_missing_is_refused_by_its_header(stored, container, how):
    content = encoded(NOISE, container)
    assert audio_seconds(stored(content)) == 6
    with pytest.raises(DamagedAudio, match="cut short"):
        audio_seconds(stored(damaged(content, how)))


@pytest.mark.parametrize("how", ["cut", "removed", "zeroed"])
@pytest.mark.parametrize("kind", ["FLAC", "MP3", "uncounted", "VORBIS", "OPUS", "ipod", "matroska"])
def test_compressed_audio_with_bytes_missing_is_refused(stored, tmp_path, kind, how):
    if kind in ("ipod", "matroska"):
        options = {"movflags": "faststart"} if kind == "ipod" else {"cluster_time_limit": "500"}
        content = write_film(tmp_path / "a", kind, [[(0, NOISE)]], picture_seconds=0, options=options).read_bytes()
    elif kind == "uncounted":
        content = uncounted_mp3(NOISE)
    else:
        content = encoded(NOISE, "OGG", kind) if kind in ("VORBIS", "OPUS") else encoded(NOISE, kind)
    assert len(read_audio(stored(content))[0]) / RATE == pytest.approx(6, abs=0.15)
    with pytest.raises(DamagedAudio, match="cut short or damaged"):
        read_audio(stored(damaged(content, how)))


def test_a_segment_after_a_hole_in_an_mp3_is_refused(stored):
    with pytest.raises(DamagedAudio):
        read_audio(stored(damaged(encoded(NOISE, "MP3"), "zeroed")), offset=5, seconds=0.2)


def test_an_ogg_needs_every_page_but_no_end_mark(stored):
    pages = [b"OggS" + page for page in encoded(NOISE, "OGG", "OPUS").split(b"OggS")[1:]]
    assert audio_seconds(stored(b"".join(pages[:-1]))) > 4
    with pytest.raises(DamagedAudio, match="pages are missing"):
        audio_seconds(stored(b"".join(pages[:4] + pages[5:])))


@pytest.mark.parametrize("tail", [ID3V1, id3v2(bytes(9000)), b"LIST\0\x20\0\0" + b"x" * 8192, bytes(500)], ids=range(4))
def test_what_follows_a_wav_is_not_sound(stored, tail):
    assert audio_seconds(stored(encoded(tone(1), "WAV") + tail)) == 1


@pytest.mark.parametrize("container", ["matroska", "mp4", "mpegts"])
def test_sound_keeps_its_place_in_a_film(tmp_path, container):
    path = write_film(tmp_path / "film", container, [[(2, tone(1)), (14, tone(1)), (17, tone(1))]])
    samples, _ = read_audio(path)
    loud = np.flatnonzero(np.abs(samples) > 0.2) / RATE
    assert [loud[0], *loud[1:][np.diff(loud) > 0.5]] == pytest.approx([2, 14, 17], abs=0.07)
    assert audio_seconds(path) == len(samples) / RATE
    for offset in (1, 13.5, 16.5):
        part = read_audio(path, offset=offset, seconds=1.25)[0]
        assert len(part) == 1.25 * RATE
        expected = samples[round(offset * RATE) :]
        assert (np.abs(part) > 0.2).argmax() == pytest.approx((np.abs(expected) > 0.2).argmax(), abs=0.07 * RATE)


def test_joined_broadcasts_follow_each_other(stored, tmp_path):
    first, later = (
        write_film(tmp_path / "a", "mpegts", [[(start, tone(1))]], None, "mp2", 0).read_bytes() for start in (0, 9000)
    )
    assert audio_seconds(stored(first + later + first)) == pytest.approx(3, abs=0.1)


@pytest.mark.parametrize("container", ["matroska", "mp4"])
def test_the_default_track_is_heard_unless_another_is_chosen(tmp_path, container):
    path = write_film(tmp_path / "film", container, [[(0, tone(1, hertz))] for hertz in (300, 500, 700)], default=1)
    heard = [np.concatenate([*read_blocks(path, RATE, Selection(track=track))]) for track in (None, 0, 2)]
    assert [pitch(samples, RATE) for samples in heard] == [500, 300, 700]
    with pytest.raises(AudioError, match="no sound track 3; choose from: 0, 1, 2"), open_audio(path, 3):
        pass


def test_joined_aac_keeps_its_speed_when_the_rate_changes(stored, tmp_path):
    media = pytest.importorskip("sayhear.audio.media")
    content = b""
    for hertz, rate in ((300, 16000), (500, 44100)):
        with media.aac_writer(tmp_path / "part", rate) as write:
            write(tone(2, hertz, rate))
        content += (tmp_path / "part").read_bytes()
    samples, rate = read_audio(stored(content))
    assert len(samples) / rate == pytest.approx(4, abs=0.2)
    assert [pitch(half, rate) for half in np.array_split(samples, 2)] == [300, 500]


@pytest.mark.parametrize(
    "content", [encoded(tone(1), "AIFF"), b"\0\0\0\x10ftypM4A \0\0\0\0\0\0\0\x08mdat"], ids=range(2)
)
def test_joined_aiff_and_mp4_files_are_refused(stored, content):
    with pytest.raises(AudioError, match="copied end to end"):
        read_audio(stored(content * 2))
