"""The same rows, in each layout that data sets are published in."""

import bz2
import json
import lzma
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tfbert.data.tables import read_table
from tfbert.runtime.errors import TfbertError
from tfbert.settings.table import build_table_options

ROWS = [
    ["warm soup, fresh bread", "good"],
    ["it's 12\" long; thé", "bad"],
    ["fine, thanks", "good"],
]
FRAME = pd.DataFrame(ROWS, columns=["body", "mood"])
NAMES = ["body", "mood"]


def read(data, **options):
    table = read_table(data, NAMES, build_table_options(options), implied=tuple(NAMES))
    return [
        list(row) for c in table.chunks(["body"], "mood") for row in zip(*c.columns, strict=True)
    ]


def written(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)
    return name


@pytest.mark.parametrize("separator", ",;\t|")
def test_a_file_without_a_header(separator):
    FRAME.to_csv("t.txt", sep=separator, header=False, index=False)
    assert read("t.txt", columns=NAMES) == ROWS
    with pytest.raises(TfbertError, match="name all its columns with --columns"):
        read("t.txt")
    with pytest.raises(TfbertError, match="--columns names 3, but it seems to have 2 columns"):
        read("t.txt", columns=[*NAMES, "id"])


def test_columns_name_those_of_a_sheet_or_of_json_arrays_too():
    FRAME.to_excel("t.xlsx", header=False, index=False)
    FRAME.to_json("t.json", orient="values")
    for name in ("t.xlsx", "t.json", written("t.jsonl", "\n".join(map(json.dumps, ROWS)))):
        assert read(name, columns=NAMES) == ROWS
        with pytest.raises(TfbertError, match="--columns"):
            read(name)


def test_columns_are_refused_where_a_file_has_its_own():
    FRAME.to_csv("t.csv", index=False)
    FRAME.to_excel("t.xlsx", index=False)
    FRAME.to_parquet("t.parquet")
    for name in ("t.csv", "t.xlsx", "t.parquet"):
        with pytest.raises(TfbertError, match="drop --columns"):
            read(name, columns=NAMES[::-1])


@pytest.mark.parametrize(("word", "separator"), [("@", "@"), (" ::: ", " ::: "), ("tab", "\t")])
def test_any_separator_can_be_named(word, separator):
    written("t.txt", "".join(f"{separator.join(row)}\n" for row in [NAMES, *ROWS]))
    assert read("t.txt", separator=word) == ROWS


def test_a_refusal_shows_what_was_read_and_names_the_flag():
    for text, message in (
        ("body@mood\na, b@1\nc, d@2\n", "Line 1 is 'body@mood'.*--separator"),
        ("1\ta, b\n2\tc\n", "columns are '1', 'a, b'"),
        ("body;mood\n'a; b';1\n", 'line 2.*--quote "\'"'),
        ('body|mood\n"a" b|1\n', "line 2.*--quote none"),
    ):
        with pytest.raises(TfbertError, match=message):
            read(written("t.txt", text))
    with pytest.raises(TfbertError, match=r"both ',' and ';'.*--separator"):
        read(written("t.txt", "a,b;1\n"), columns=NAMES)


def test_any_quote_or_none_can_be_named():
    FRAME.to_csv("t.csv", index=False, quotechar="'")
    assert read("t.csv", quote="'") == ROWS
    assert read(written("t.csv", 'body,mood\n"a,1\nb",2\n'), quote="none") == [
        ['"a', "1"],
        ['b"', "2"],
    ]


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("orient", ["records", "columns", "index", "split", "table"])
def test_each_json_layout_of_pandas(orient, indent):
    FRAME.to_json("t.json", orient=orient, indent=indent)
    assert read("t.json") == ROWS


def test_json_that_wraps_one_table_is_that_table():
    items = FRAME.to_dict("records")
    for document in ({"version": 1, "tags": [{"a": 1}], "rows": items}, FRAME.to_dict("list")):
        assert read(written("t.json", json.dumps(document))) == ROWS
    with pytest.raises(TfbertError, match=r"several tables \('train', 'test'\)"):
        read(written("t.json", json.dumps({"train": items, "test": items})))
    with pytest.raises(TfbertError, match=r"not valid JSON.*line 2"):
        read(written("t.json", json.dumps(items, indent=1)[:3]))


@pytest.mark.parametrize("line", ["__label__{1} {0}", "{0}\t__label__{1}"])
def test_fasttext_lines(line):
    assert read(written("t.train", "\n\n".join(line.format(*row) for row in ROWS))) == ROWS
    with pytest.raises(TfbertError, match="line 2: 'mood' holds several labels"):
        read(written("t.train", "__label__a tea\n__label__a __label__b jam\n"))


def test_a_folder_for_each_class(capsys):
    for number, (text, label) in enumerate(ROWS):
        written(f"set/train/{label}/{number}.txt", f"{text}\n")
    for name in ("urls.txt", "README", "good/.DS_Store"):
        written(f"set/train/{name}", "no text")
    assert sorted(read("set/train")) == sorted(ROWS)
    assert "left out 2 files of no class: 'README', 'urls.txt'" in capsys.readouterr().out
    with pytest.raises(TfbertError, match=r"folders within folders.*such as 'set/train"):
        read("set")
    written("set/train/t.csv", "")
    with pytest.raises(TfbertError, match=r"holds tables \('t.csv'\)"):
        read("set/train")


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar", "bztar", "xztar"])
def test_an_archive_of_one_table_is_that_table(kind):
    for name in ("set/README.md", "set/LICENSE", "__MACOSX/set/._t.csv"):
        written(f"in/{name}", "no table")
    for name, write in (("t.csv", FRAME.to_csv), ("t.parquet", FRAME.to_parquet)):
        write(path := Path("in/set", name))
        assert read(shutil.make_archive("out", kind, "in")) == ROWS
        path.rename(name)
    for name in ("train.csv", "test.csv"):
        shutil.copy("t.csv", f"in/{name}")
    archive = Path(shutil.make_archive("out", kind, "in"))
    with pytest.raises(TfbertError, match=r"holds 2 files.*(train.*test|test.*train)"):
        read(archive)
    archive.write_bytes(archive.read_bytes()[:100])
    with pytest.raises(TfbertError, match="is not a whole"):
        read(archive)


@pytest.mark.parametrize(("suffix", "library"), [("bz2", bz2), ("xz", lzma)])
def test_a_compressed_table(suffix, library):
    (path := Path(f"t.csv.{suffix}")).write_bytes(library.compress(FRAME.to_csv().encode()))
    assert read(path) == ROWS
    path.write_bytes(b"other bytes")
    with pytest.raises(TfbertError, match="is not a whole"):
        read(path)


def test_bytes_and_lists_of_words_are_their_text():
    as_bytes = FRAME.map(str.encode)
    as_words = FRAME.assign(body=FRAME["body"].str.split(), mood=[[y] for _, y in ROWS])
    for frame in (as_bytes, as_words, as_words.map(np.array)):
        frame.to_parquet("t.parquet")
        assert read("t.parquet") == read(frame) == ROWS
    latin = FRAME.map(lambda cell: cell.encode("latin-1"))
    assert read(latin, encoding="latin-1") == ROWS
    with pytest.raises(TfbertError, match=r"row 2: 'body' holds bytes.*--encoding"):
        read(latin)
    with pytest.raises(TfbertError, match="row 1: 'body' holds an object, with the keys en"):
        read(FRAME.assign(body=[{"en": "tea"}] * 3))


def test_half_a_surrogate_pair_is_replaced_and_counted(capsys):
    items = [{"body": "whole 😀", "mood": "a"}, {"body": "cut \ud83d", "mood": "b"}]
    lines, array = (
        written("t.jsonl", "\n".join(map(json.dumps, items))),
        written("t.json", json.dumps(items)),
    )
    for data in (lines, array, pd.DataFrame(items, dtype=object)):
        assert read(data) == [["whole 😀", "a"], ["cut \ufffd", "b"]]
        assert capsys.readouterr().err.count("U+FFFD in 1 row") == 1


def test_no_encoding_is_suggested_and_a_named_one_is_shown(capsys):
    Path("t.csv").write_bytes("body,mood\ntea,a\nчай,b\n".encode("koi8-r"))
    with pytest.raises(TfbertError, match=r"line 3.*--encoding") as caught:
        read("t.csv")
    assert "1252" not in str(caught.value)
    read("t.csv", encoding="koi8-r")
    assert "line 3 reads 'чай'" in capsys.readouterr().out


def test_what_is_only_named_xlsx_gets_a_message():
    Path("t.xlsx").write_bytes(bytes.fromhex("d0cf11e0a1b11ae1") + bytes(600))
    with pytest.raises(TfbertError, match=r"old .xls workbook, or is locked"):
        read("t.xlsx")
    with zipfile.ZipFile("t.xlsx", "w") as archive:
        archive.writestr("content.xml", "")
    for name in ("t.xlsx", written("text.xlsx", "body,mood\n")):
        with pytest.raises(TfbertError, match=r"not a whole .xlsx file"):
            read(name)
