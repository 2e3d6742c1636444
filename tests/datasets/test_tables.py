import csv
import gzip
import json
from pathlib import Path

import pandas as pd
import pytest

from tests.toys import write_table
from tfbert.datasets import labels
from tfbert.datasets.spreadsheet import write_csv
from tfbert.datasets.tables import read_table
from tfbert.errors import TfbertError

HEADER = ["text", "label"]
ROWS = [["NA", "1"], ['a "fine", warm; tea', "2"], ["two\nlines", "1"], ["null", "2"], ["é", "1"]]


def read(path, **options):
    table = read_table(Path(path), HEADER, **options)
    return list(map(list, zip(table.column("text"), table.column("label"), strict=True)))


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


def test_every_format_gives_the_same_rows(tmp_path):
    frame = pd.DataFrame(ROWS, columns=HEADER).astype({"label": int})
    frame.to_parquet("t.parquet")
    frame.to_excel("t.xlsx", index=False, startrow=2)
    Path("t.jsonl").write_text("\n".join(map(json.dumps, frame.to_dict("records"))))
    Path("t.csv.gz").write_bytes(gzip.compress(frame.to_csv(index=False).encode()))
    for name in ("t.parquet", "t.xlsx", "t.jsonl", "t.csv.gz"):
        assert read(name) == ROWS, name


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
        (b"good tea,1\nbad tea,2\n", "needs a header"),
        (b"text,label\na,1\nb, and c,2\n", "line 3: the header has 2 cells, and this row 3"),
        (b'text,label\na,1\n"b,2\nc,1\n', "line 3: the quotes do not pair up"),
        (b"text,label\na,1\ncaf\xe9,2\n", "line 3 is not utf-8 text.*--encoding"),
        (b"text,label,text\na,1,b\n", "2 columns called 'text'"),
    ],
)
def test_a_broken_table_gets_its_cause(content, message):
    Path("t.csv").write_bytes(content)
    with pytest.raises(TfbertError, match=message):
        read("t.csv")


def test_a_named_encoding_is_used():
    Path("t.csv").write_bytes(b"text,label\ncaf\xe9,2\n")
    assert read("t.csv", encoding="cp1252") == [["café", "2"]]


def test_text_is_never_written_as_a_formula_and_numbers_stay_numbers():
    cells = ["=1+1", "@a", "-a", "+cmd", "-1.5", "tea"]
    write_csv(Path("t.csv"), ["text", "number"], [(cell, -1 / 3) for cell in cells])
    with Path("t.csv").open(newline="") as file:
        _, *rows = csv.reader(file)
    assert [text for text, _ in rows] == ["'=1+1", "'@a", "'-a", "'+cmd", "-1.5", "tea"]
    assert float(rows[0][1]) == -1 / 3


def test_labels_have_one_spelling_and_a_natural_order():
    assert labels.tidy(["5", "5.0", " 5", "5,0", "NA", "2.5"]) == ["5", "5", "5", "5", "", "2.5"]
    assert labels.tidy(["none", "some"]) == ["none", "some"]
    assert labels.find_classes(["10", "9", "-1"]) == ("-1", "9", "10")
    assert labels.find_classes(["good", "Bad", "bad", "bad"]) == ("bad", "good")
    assert [labels.as_number(c) for c in ("3,5", "1,234", "inf")] == [3.5, None, None]
