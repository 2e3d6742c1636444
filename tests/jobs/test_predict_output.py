"""The columns that `predict` adds have fixed types, and suit the table's rows."""

import json
from dataclasses import replace
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pytest
from pyarrow import parquet

from tests import toys
from tests.toy_runs import ANSWER, NAMES, TEA, TOPICS, make_run
from tfbert.jobs.predict_column_types import choose_column_types

STRINGS = pa.list_(pa.string())


def test_parquet_keeps_its_schema_and_the_new_types_are_fixed(command, toy_run):
    features = {"label": {"names": ["bad", "good"], "_type": "ClassLabel"}}
    schema = pa.schema(
        [
            pa.field("text", pa.large_string(), nullable=False),
            ("label", pa.int32()),
            ("price", pa.decimal128(12, 2)),
            ("tags", pa.map_(pa.string(), pa.int16())),
            ("shop", pa.dictionary(pa.int32(), pa.string())),
            ("empty", pa.date32()),
        ],
        metadata={"huggingface": json.dumps({"info": {"features": features}})},
    )
    row = {"text": "", "label": -1, "price": Decimal("1.50"), "tags": [("a", 1)], "shop": "x"}
    parquet.write_table(pa.Table.from_pylist([row], schema), "t.parquet")
    flags = "--data=t.parquet", "--output_file=o.parquet", "--min_confidence=1", "--explain"
    command("predict", "--run", toy_run, *flags)

    given, written = parquet.read_table("t.parquet"), parquet.read_table("o.parquet")
    assert written.select(schema.names).equals(given, check_metadata=True)
    assert written.select(["prediction", "evidence"]).to_pylist() == [
        {"prediction": None, "evidence": []}
    ]
    new_types = [pa.string(), *[pa.float64()] * 4, pa.bool_(), STRINGS]
    assert written.schema.types[len(schema) :] == new_types


@pytest.mark.parametrize(
    ("task", "are_words", "expected"),
    [
        (replace(TEA, classes=("1", "2")), set(), "int64"),
        (TOPICS, set(), "list<item: string>"),
        (ANSWER, set(), "string"),
        (NAMES, {True}, "list<item: string>"),
        (
            NAMES,
            {False},
            "list<item: struct<text: string, type: string, start: int64, end: int64, "
            "confidence: double>>",
        ),
    ],
)
def test_the_task_decides_the_type_of_a_prediction(task, are_words, expected):
    assert str(choose_column_types(task, ["prediction"], are_words)["prediction"]) == expected


def test_a_table_with_a_word_a_row_gets_a_tag_on_each(command):
    flags = "predict", "--run", make_run(tasks=(NAMES,)), "--text=word"
    Path("t.csv").write_text("word,n\ngreat,1\ntea,2\n\njam,3\n")
    command(*flags, "--data=t.csv", "--output_file=words.parquet")
    toys.write_lines(Path("t.jsonl"), [{"word": ["great", "tea"]}, {"word": ["jam"]}])
    command(*flags, "--data=t.jsonl", "--output_file=sentences.parquet")

    first, second = parquet.read_table("sentences.parquet")["prediction"].to_pylist()
    assert parquet.read_table("words.parquet").to_pydict() == {
        "word": ["great", "tea", None, "jam"],
        "n": ["1", "2", None, "3"],
        "prediction": [*first, None, *second],
    }
