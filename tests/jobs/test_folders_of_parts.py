"""The commands give for a folder of parts what they give for the same rows in one file."""

from pathlib import Path

import pandas as pd
import pytest

import tfbert
from tests import toys


@pytest.fixture
def frame():
    """Writes the same rows as whole.parquet, and as the folder parts/, partitioned by label."""
    frame = pd.DataFrame(toys.reviews(90), columns=["text", "label"])
    frame = frame.sort_values("label", ignore_index=True)
    frame.to_parquet("whole.parquet")
    frame.to_parquet("parts", partition_cols=["label"], index=False)
    Path("parts/_SUCCESS").touch()
    return frame


def read_records(folder):
    files = sorted(Path(folder).glob("*/*.tfrecord"))
    assert files
    return [file.read_bytes() for file in files]


@pytest.mark.parametrize(
    "flags",
    [
        {"data": "parts"},
        {"data": "parts/*/*.parquet"},
        {"dataset": "pattern.toml"},
        {"dataset": "file.toml", "data": "parts"},
    ],
)
def test_records_are_those_of_one_file(frame, toy_model, flags):
    Path("pattern.toml").write_text('[tasks.label]\ntrain = "parts/label=*"\n')
    Path("file.toml").write_text('[tasks.label]\ntrain = "absent.csv"\n')
    expected = tfbert.make_records(data="whole.parquet", model=toy_model)
    assert read_records(tfbert.make_records(**flags, model=toy_model)) == read_records(expected)


@pytest.mark.parametrize("data", ["parts", "parts/*/*.parquet"])
def test_pretraining_takes_parts_for_a_table(frame, toy_model, data):
    flags = {"model": toy_model, "pretraining": True, "max_seq_length": 16}
    expected = tfbert.make_records(data="whole.parquet", **flags)
    assert read_records(tfbert.make_records(data=data, **flags)) == read_records(expected)


def test_predict_and_evaluate_read_parts(frame, toy_run, command, refused):
    printed = {}
    for data, name in (("whole.parquet", "whole"), ("parts", "parts")):
        flags = "--run", toy_run, "--data", data
        command("predict", *flags, f"--output_file=out/{name}.parquet")
        printed[name] = command("evaluate", *flags).replace(data, "DATA").split()
    assert pd.read_parquet("out/parts.parquet").equals(pd.read_parquet("out/whole.parquet"))
    assert printed["parts"] == printed["whole"]
    assert "would lie among" in refused("predict", *flags, "--output_file=parts/out.parquet")


def test_review_writes_every_row_of_the_parts(frame, toy_model, command):
    more = pd.DataFrame({"text": [f"{text} tea" for text, _ in toys.reviews(30, seed=5)]})
    Path("parts/label=__HIVE_DEFAULT_PARTITION__").mkdir()
    more.to_parquet("parts/label=__HIVE_DEFAULT_PARTITION__/0.parquet")
    command("review", "--data=parts", "--model", toy_model, "--rows=5", "--output_file=o.parquet")
    written = pd.read_parquet("o.parquet").fillna("")
    expected = pd.concat([frame, more]).fillna("")
    assert sorted(written[["text", "label"]].to_numpy().tolist()) == sorted(
        expected.to_numpy().tolist()
    )
