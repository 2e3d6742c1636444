"""Byte order marks, and --encoding."""

import gzip
from pathlib import Path

import pytest

from tests.data.tables.plain_rows import HEADER, read
from tfbert.data.tables import read_table


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-8"])
def test_a_byte_order_mark_names_the_encoding_of_every_text_format(encoding):
    contents = {
        "t.txt": "text\tlabel\r\nthé 😀\ta\r\n",
        "t.csv.gz": "text,label\nthé 😀,a\n",
        "t.jsonl": '{"text": "thé 😀", "label": "a"}\n',
        "t.json": '[\n{"text": "thé 😀", "label": "a"}]',
        "t.train": "__label__a thé 😀\n",
        "t.conll": "thé a\n😀 a\n",
        "folder/a/1.txt": "thé 😀",
    }
    for name, content in contents.items():
        marked = f"\ufeff{content}".encode(encoding)
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(gzip.compress(marked) if name.endswith(".gz") else marked)
        assert read_table(Path(name).parts[0], HEADER).column("text") == ["thé 😀"], name


def test_utf32_is_read_when_named_though_its_mark_starts_as_that_of_utf16():
    Path("t.csv").write_bytes("text,label\nthé,a\n".encode("utf-32"))
    assert read("t.csv", encoding="utf-32") == [["thé", "a"]]


def test_the_row_that_checks_an_encoding_is_the_first_that_is_not_ascii(capsys):
    plain = "text,label\n" + "tea,a\n" * 3000
    Path("t.csv").write_bytes(f"{plain}jam,чай\n".encode("cp1251"))
    read("t.csv", encoding="cp1251")
    assert "line 3002 reads 'чай'" in capsys.readouterr().out
    Path("t.csv").write_text(plain)
    read("t.csv", encoding="cp1251")
    assert "every row of t.csv is plain ASCII" in capsys.readouterr().out


def test_a_named_encoding_is_used():
    Path("t.csv").write_bytes(b"text,label\ncaf\xe9,2\n")
    assert read("t.csv", encoding="cp1252") == [["café", "2"]]
