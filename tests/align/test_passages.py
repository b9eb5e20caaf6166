"""How a text is divided, and how its files may be saved."""

import textwrap
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sayhear import SayhearError
from sayhear.text.passages import by_line, by_sentence, filled, is_prose, read_lines

SENTENCES = [
    "The ferry left at dawn, and Mr. Okafor watched the harbour shrink until it was a smudge.",
    '"Are we late?" asked the girl with the cello.',
    "Nobody answered her, for the engine had begun to cough and the gulls were louder still.",
    "By noon they had crossed 14 miles of grey water and eaten all of the bread.",
]


def divided(text):
    lines = filled(enumerate(text.split("\n"), 1))
    return [
        (passage.lines[0], " ".join(passage.words)) for passage in (by_sentence if is_prose(lines) else by_line)(lines)
    ]


@pytest.mark.parametrize("width", [50, 60, 72, 80, 100, 1000])
def test_wrapped_prose_is_read_by_sentence(width):
    text = textwrap.fill(" ".join(SENTENCES * 3), width)
    assert [sentence for _, sentence in divided(f"Chapter 1\n\n{text}")] == ["Chapter 1", *SENTENCES * 3]


def test_lines_stay_lines_however_they_end():
    lines = [SENTENCES[0][:60], "and so on. And so forth", f"{SENTENCES[1]} {SENTENCES[2]}", "it goes on,", "THE END"]
    assert divided("\n".join(lines)) == list(enumerate(lines, 1))
    alike = [f"{SENTENCES[0]} It was a cold day and", f"{SENTENCES[2]} So they sat and", "waited."]
    assert divided("\n".join(alike)) == list(enumerate(alike, 1))
    assert divided("\n".join(SENTENCES)) == list(enumerate(SENTENCES, 1))


def test_a_paragraph_on_each_line_is_read_by_sentence():
    assert divided(f"Title\n{' '.join(SENTENCES * 3)}") == [(1, "Title"), *((2, text) for text in SENTENCES * 3)]
    assert divided("天黑了。我们回家吧！") == [(1, "天黑了。"), (1, "我们回家吧！")]


@given(st.lists(st.text("ab A.!,。 ", max_size=900), max_size=5))
def test_no_character_is_lost(lines):
    passages = by_sentence(filled(enumerate(lines, 1)))
    assert "".join(word for passage in passages for word in passage.words) == "".join(lines).replace(" ", "")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le"])
def test_a_file_reads_alike_however_it_is_saved(tmp_path, encoding):
    (path := tmp_path / "a.txt").write_bytes(
        unicodedata.normalize("NFD", "Un café \r\n\r\n\tvoilà\r\n").encode(encoding)
    )
    assert read_lines(path).lines == [(1, "Un café"), (3, "voilà")]


@pytest.mark.parametrize(
    ("content", "message"), [(b"caf\xc3\xa9\n\xff\xfe\xfd\xfc", ":2: is not UTF-8"), (b" \n* *", "no words")]
)
def test_what_is_no_text_is_refused(tmp_path, content, message):
    (path := tmp_path / "a.txt").write_bytes(content)
    with pytest.raises(SayhearError, match=message):
        read_lines(path)
