import pytest
from corpus.building import faults, write

from sayhear.base.errors import SayhearError
from sayhear.data.readers import read_corpus


@pytest.mark.parametrize(
    ("table", "texts"),
    [
        ('u1|"Stop,\nu2.wav|now"\n', ['"Stop,', 'now"']),
        ("u1|1|one\nu2|two\nu3|a|b|a|b\nu4|4|four\n", ["one", "two", "a|b", "four"]),
        ("u1|one|\nu2|two|\n", ["one", "two"]),
        ("u1|12\nu2|7\n", ["12", "7"]),
        ("u1|text\nu2|file\n", ["text", "file"]),
        ("a|b|u1.wav\nc|u2.wav\n", ["a|b", "c"]),
        ('"u1|one, two"\nu2|three\n', ["one, two", "three"]),
        ('"path"\t"sentence"\n"u1.wav"\t"say ""one"""\n', ['say "one"']),
        ("file,text\nu1.wav,one, two\nfile,text\nu2.wav,three\n", ["one, two", "three"]),
        ('file , Text\nu1.wav , "one\ntwo" \n', ["one\ntwo"]),
        (",file_name,transcription\n0,wavs/u1.wav,one\n", ["one"]),
        ("wav_filename,wav_filesize,transcript\nu1.wav,8044,one\n", ["one"]),
        ("Datei;Satz\nu1.wav;eins\nu2.wav;zwei\n", ["eins", "zwei"]),
        ('path\ttext\tage\nu1.wav\t"one\n""two"""\t7\nu2.wav\t"open\t8\n', ['one\n"two"', '"open']),
        ("7\tu1.wav\tGo on.\tgo on\tg o | o n |\t4000\tMALE\n", ["Go on."]),
        ("id\ttext\nu1\tone\n", ["one"]),
        ("u1.wav,one\nu2.wav,two, three\n", ["one", "two, three"]),
        ("u1 one, two\nu2 three\n", ["one, two", "three"]),
        ("wavs/u1.wav\nwavs/u2.wav\n", [None, None]),
        ("path\tup_votes\nu1.wav\t2\n", [None]),
    ],
)
def test_shapes_of_table(folder, table, texts):
    corpus = read_corpus(write(folder / "list.csv", table))
    assert (corpus.texts, corpus.problems) == (texts, [])


@pytest.mark.parametrize(
    ("table", "expected"),
    [
        ("a note\nu1|one\nu9|two\n", [(1, "bad-line"), (3, "missing-audio")]),
        ("u9|one\nu1|two\nu1.wav|two\n", [(1, "missing-audio"), (3, "duplicate")]),
        ("u1|one\nu2|a|b\nu3|\n", [(2, "bad-line"), (3, "empty-text")]),
        ('file,text\nu1.wav,"open\nu2.wav,close"\n', [(2, "bad-line")]),
        ("file,duration,text\nu1.wav,0,5,one\nu2.wav,0.5,two\n", [(2, "bad-line")]),
        ("Title\n\nclient_id\tpath\tsentence\nc\tu1.wav\nc\tu2.wav\ttwo\n", [(4, "bad-line")]),
    ],
)
def test_faulty_rows_leave_the_others(folder, table, expected):
    corpus = read_corpus(write(folder / "list.csv", table))
    assert (len(corpus), faults(corpus)) == (1, expected)


def test_speakers_without_a_header(folder):
    middle = read_corpus(write(folder / "a.txt", "u1|ann|one\nu2|ann|two\nu3|bo|three\nu4|bo|four\n"))
    assert middle.speakers == ["ann", "ann", "bo", "bo"]
    for first, second in (("0", "1"), ("ann", "ann")):
        last = read_corpus(write(folder / "a.txt", f"u1|one two three|{first}\nu2|four five six|{second}\n"))
        assert (last.texts, last.speakers) == (["one two three", "four five six"], [first, second])
    with pytest.raises(SayhearError, match="could be column 2 or 3"):
        read_corpus(write(folder / "a.txt", "u1|one|ann\nu2|two|ann\n"))
    assert read_corpus(folder / "a.txt", columns="text=2").speakers == ["ann", "ann"]


def test_times_in_a_table(folder):
    corpus = read_corpus(write(folder / "a.csv", "file;start;end;text\nu1.wav;0,1;00:00.35;one\n"))
    assert (corpus[0].offset, corpus[0].seconds) == (0.1, 0.25)


def test_common_voice_durations_are_used(folder):
    write(folder / "clip_durations.tsv", "clip\tduration[ms]\nu1.wav\t510\n")
    write(folder / "train.tsv", "client_id\tpath\tsentence\nc\tu1.wav\tone\nc\tu2.wav\ttwo\n")
    assert read_corpus(folder).seconds.tolist() == [0.51, 0.5]


def test_fairseq_letters(folder):
    path = write(folder / "train.tsv", "/elsewhere/wavs\nu1.wav\t4000\nu2.wav\t4000\n")
    assert read_corpus(path).texts == [None, None]
    write(folder / "train.ltr", "H I | Y O U |\nN O |\n")
    assert read_corpus(path).texts == ["HI YOU", "NO"]
    write(folder / "train.ltr", "H I |\n")
    with pytest.raises(SayhearError, match="1 transcripts for the 2 clips"):
        read_corpus(path)
