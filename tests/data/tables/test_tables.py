import csv
import gzip
import json
import os
from pathlib import Path

import pandas as pd
import pytest

from tests.toys import write_table
from tfbert.data import tables
from tfbert.data.tables import read_table
from tfbert.kinds import classification
from tfbert.kinds.label_spelling import normalize_labels, parse_number
from tfbert.runtime.errors import TfbertError
from tfbert.runtime.task import Task
from tfbert.settings.table import build_table_options

HEADER = ["text", "label"]
ROWS = [["NA", "1"], ['a "fine", warm; tea', "2"], ["two\nlines", "1"], ["null", "2"], ["é", "1"]]


def read(path, **options):
    table = read_table(Path(path), HEADER, build_table_options(options))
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


@pytest.mark.parametrize(
    ("name", "make", "message"),
    [
        ("t.csv", os.mkfifo, "is a pipe"),
        ("t.xlsb", Path.touch, "Save the table as .csv or .xlsx"),
        ("t.xls", lambda path: path.write_text("text,label\ntea,a\n"), r"end its name in \.csv"),
        ("t.arff", Path.touch, "is Weka's ARFF"),
        ("nlu.yml", Path.touch, "is YAML, as Rasa's"),
    ],
)
def test_what_is_no_readable_table_is_named(name, make, message):
    make(Path(name))
    with pytest.raises(TfbertError, match=message):
        read(name)


@pytest.mark.parametrize("unit", ["ab", "a\n"])
def test_a_text_past_the_limit_is_refused_in_every_format(tmp_path, unit):
    frame = pd.DataFrame({"text": ["tea", unit * 5_000_001], "label": 1})
    frame.to_csv("t.csv", index=False)
    frame.to_parquet("t.parquet")
    frame.to_json("t.jsonl", orient="records", lines=True)
    for name, place in (("t.csv", "line 3"), ("t.parquet", "row 2"), ("t.jsonl", "line 2")):
        with pytest.raises(TfbertError, match=f"{place}.* limit of 10,000,000 characters"):
            read(name)


def test_long_texts_come_a_few_at_a_time(tmp_path):
    table = read_table(write_table(tmp_path / "t.csv", HEADER, [("a" * 900_000, 1)] * 7), HEADER)
    assert [len(chunk.places) for chunk in table.chunks(HEADER)] == [3, 3, 1]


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


def test_text_is_never_written_as_a_formula_and_numbers_stay_numbers():
    cells = ["=1+1", "@a", "-a", "+cmd", "-1.5", "tea"]
    tables.write_table(Path("t.csv"), ["text", "number"], [(cell, -1 / 3) for cell in cells])
    with Path("t.csv").open(newline="") as file:
        _, *rows = csv.reader(file)
    assert [text for text, _ in rows] == ["'=1+1", "'@a", "'-a", "'+cmd", "-1.5", "tea"]
    assert float(rows[0][1]) == -1 / 3


def test_labels_have_one_spelling_and_a_natural_order():
    assert normalize_labels(["5", "5.0", " 5", "5,0", "NA", "2.5"]) == [
        "5",
        "5",
        "5",
        "5",
        "",
        "2.5",
    ]
    assert normalize_labels(["none", "some"]) == ["none", "some"]
    for cells, classes in (("10 9 -1", ("-1", "9", "10")), ("good Bad bad bad", ("bad", "good"))):
        assert classification.KIND.fit_task(Task("t"), cells.split()).classes == classes
    assert [parse_number(c) for c in ("3,5", "1,234", "inf")] == [3.5, None, None]
