import pytest

from sayhear.base.files import without_folders


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("/home/Ann Lee/a.tsv:3: no file '/mnt/O'Neil, J./b.wav'; mend it", "a.tsv:3: no file 'b.wav'; mend it"),
        ("/a/b/c.wav, /a/d.wav and (/a/e.wav)", "c.wav, d.wav and (e.wav)"),
        (r"no file 'C:\\Users\\Ann\\b.wav' or D:\Ann Lee\c.wav", "no file 'b.wav' or c.wav"),
        (r"\\server\ann\b.wav", "b.wav"),
        ("data=/home/ann/x scp:/home/ann/feats.scp", "data=x feats.scp"),
        ("not in /home/ann/corpus/; mend it", "not in corpus/; mend it"),
        ("/home/ann/a.wav is read at 4 kB/s", "a.wav is read at 4 kB/s"),
    ],
)
def test_absolute_paths_lose_their_folders(message, expected):
    assert without_folders(message) == expected


@pytest.mark.parametrize("message", ["corpus/wavs/a.wav", "see https://example.org/a/b", "3 / 4 and/or 1/2/3"])
def test_other_slashes_stay(message):
    assert without_folders(message) == message
