"""The separator, the header and the quoting of delimited files."""

from pathlib import Path

import pandas as pd
import pytest

from tests.data.tables.plain_rows import HEADER, ROWS, read
from tests.toys import write_table
from tfbert.data.tables import read_table
from tfbert.runtime.errors import TfbertError


@pytest.mark.parametrize("delimiter", ",;\t|")
def test_any_separator_under_any_extension(tmp_path, delimiter):
    assert read(write_table(tmp_path / "t.csv", HEADER, ROWS, delimiter=delimiter)) == ROWS


@pytest.mark.parametrize(
    "change",
    [
        lambda text: "\ufeff" + text,
        lambda text: "Reviews, 2024\r\n\r\n" + text,
        lambda text: text.replace("\r\n", "\r\n\r\n,\r\n"),
        lambda text: text.replace("text,label", " Text , LABEL"),
    ],
    ids=["byte order mark", "title", "empty rows", "other spelling"],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(tmp_path, change):
    path = write_table(tmp_path / "t.csv", HEADER, ROWS)
    path.write_bytes(change(path.read_bytes().decode()).encode())
    assert read(path) == ROWS


@pytest.mark.parametrize("last", ['ends with 12"', "has no quote"])
def test_stray_quotes_in_an_unquoted_tsv_merge_no_rows(last):
    rows = [['"opens', "1"], ["middle", "2"], [last, "1"]]
    Path("t.tsv").write_text("".join("\t".join(row) + "\n" for row in [HEADER, *rows]))
    assert read("t.tsv") == rows


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "has no rows"),
        (b"text,label\n", "has no rows"),
        (b"body,label\na,1\n", "no column 'text'. Its columns are 'body', 'label'"),
        (b"good tea,1\nbad tea,2\n", "no header, name all its columns with --columns"),
        (b"text,label\na,1\nb, and c,2\n", "line 3: the header has 2 cells, and this row 3"),
        (b'text,label\na,1\n"b,2\nc,1\n', "line 3: the quotes do not pair up"),
        (b"text,label\na,1\ncaf\xe9,2\n", "line 3 is not utf-8 text.*--encoding"),
        ("text,label\na,1\n".encode("utf-16-le"), "line 1 is not utf-8 text.*--encoding"),
        (b'text\tlabel\n"a\t1\nb"\t2\nno label\n', "line 2: .* may be one row or several"),
        (b"text,label,text\na,1,b\n", "2 columns called 'text'"),
    ],
)
def test_a_broken_table_gets_its_cause(content, message):
    Path("t.csv").write_bytes(content)
    with pytest.raises(TfbertError, match=message):
        read("t.csv")


def test_a_space_after_each_separator_keeps_quotes_working():
    Path("t.csv").write_text('"label", "text"\n1, "warm, fine"\n2, cold\n')
    assert read("t.csv") == [["warm, fine", "1"], ["cold", "2"]]


def test_rows_above_the_header_are_counted(capsys):
    Path("t.csv").write_text("good tea,1\n\nbad tea,2\ntext,label\nmore tea,1\n")
    assert read("t.csv") == [["more tea", "1"]]
    assert "the header is line 4. Left out 2 lines above it" in capsys.readouterr().out


def test_a_single_column_keeps_empty_texts_and_tells_of_quotes_that_run_on(capsys):
    pd.DataFrame({"text": ["a, b", "", "c\nd", "NA"]}).to_csv("t.csv", index=False)
    assert read_table(Path("t.csv"), ["text"]).column("text") == ["a, b", "", "c\nd", "NA"]
    assert "line 4: a quoted text runs on" in capsys.readouterr().err


def test_unquoted_and_quoted_layouts_of_real_data_keep_every_row(shared):
    glue = {"SST-2/train": "sentence", "STS-B/train": "sentence2"}
    for name, column in (glue | {"STS-B/dev": "sentence1", "STS-B/test": "sentence1"}).items():
        path = shared / f"data/layouts/glue/{name}.tsv"
        header, *rows = (line.split("\t") for line in path.read_text("utf-8-sig").splitlines())
        expected = [row[header.index(column)] for row in rows]
        assert read_table(path, [column]).column(column) == expected, name
    for name, separator, column in (
        ("layouts/kaggle_quora_train.csv", ",", "question1"),
        ("layouts/glue/QQP/train.tsv", "\t", "question2"),
        ("cs224n/sts-train.csv", "\t", "sentence2"),
        ("cs224n/quora-dev.csv", "\t", "sentence1"),
    ):
        expected = pd.read_csv(shared / "data" / name, sep=separator, na_filter=False)[column]
        assert read_table(shared / "data" / name, [column]).column(column) == expected.tolist()
