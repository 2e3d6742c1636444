"""Three or more text columns, from a table to the exports."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import tfbert
from tests import toys
from tfbert.runtime.serving import ServedModel

NAMES = ["Shop name", "title", "body"]


@pytest.fixture(scope="module")
def table():
    """The label is in a column of three values. Each long text stands under two titles."""
    rng = np.random.default_rng(0)
    bodies = [" ".join(rng.choice(toys.FILLERS, 40)) for _ in range(150)] * 2
    labels = list(rng.choice(list(toys.CUES), 150)) * 2
    titles = [" ".join(rng.choice(toys.FILLERS, 3)) for _ in bodies]
    shops = [toys.CUES[label][0] for label in labels]
    return pd.DataFrame(dict(zip([*NAMES, "label"], (shops, titles, bodies, labels), strict=True)))


@pytest.fixture(scope="module")
def run(tmp_path_factory, table, toy_model):
    folder = tmp_path_factory.mktemp("columns")
    flags = {"model": toy_model, "max_seq_length": 16}
    made = tfbert.MakeRecordsSettings(data=table, text=NAMES, output_dir=folder / "r", **flags)
    flags |= {"records": tfbert.make_records(made), "num_train_steps": 5}
    return tfbert.finetune(tfbert.FinetuneSettings(output_dir=folder / "run", **flags))


def test_a_short_column_decides_beside_a_long_one(run):
    test = pd.read_parquet(run / "outputs/label/test.parquet")
    assert (test["ngram_prediction"] == test["label"]).all()
    assert json.loads((run / "metrics.json").read_text())["test"]["overall"] == 1
    row = {"body": "tea " * 40, "title": "jam", "Shop name": "awful"}
    [ids] = tfbert.load_tokenizer(run)([row])["input_ids"]
    assert [toys.TOKENS[n] for n in ids[:6]] == ["[CLS]", "awful", "[SEP]", "jam", "[SEP]", "tea"]


def test_rows_with_the_same_main_text_are_copies(run, table, command):
    train, test = (pd.read_parquet(run.parent / f"r/label/{s}.parquet") for s in ("train", "test"))
    assert not test["text_3"].isin(train["text_3"]).any()
    assert train["group"].nunique() > 1.9 * train["block"].nunique()
    table.assign(title="new").to_csv("t.csv")
    said = command("evaluate", "--run", run, "--data=t.csv")
    assert f"trained on the texts of {len(train)} of" in said


def test_the_run_and_its_exports_join_dicts_and_tuples_alike(run, table, command, refused):
    rows = table[:5].assign(title=["", "jam " * 30, "茶", "tea", None])
    dicts, model = rows.iloc[:, ::-1].to_dict("records"), tfbert.load_run(run)
    expected = model.predict(rows).filter(like="probability_").to_numpy()
    for data in (dicts, list(rows[NAMES].itertuples(index=False))):
        np.testing.assert_array_equal(model.predict(data).filter(like="probability_"), expected)
    with pytest.raises(tfbert.TfbertError, match="takes rows of 3 texts"):
        model.predict([("a", "b")])

    for format in ("onnx", "savedmodel"):
        command("export", "--run", run, "--format", format, "--output_dir", format)
    served = ServedModel(Path("onnx"))
    answers = served([{name.upper(): cell for name, cell in row.items()} for row in dicts])
    chances = [list(each["probabilities"].values()) for each in answers]
    np.testing.assert_allclose(chances, expected, atol=1e-4)
    with pytest.raises(tfbert.TfbertError, match="no key 'title'"):
        served([{"Shop name": "great", "body": "tea"}])
    lines = [json.dumps(dicts[3]), "\t".join(rows[NAMES].iloc[3])]
    printed = subprocess.check_output([sys.executable, "onnx/predict.py", *lines])
    assert [json.loads(line)["prediction"] for line in printed.splitlines()] == [
        rows["label"][3]
    ] * 2

    inputs = {name.replace(" ", "_"): tf.constant(rows[name].fillna("").tolist()) for name in NAMES}
    saved = tf.saved_model.load("savedmodel").signatures["serving_default"](**inputs)
    np.testing.assert_allclose(saved["probabilities"], expected, atol=1e-4)
    assert "no input of 3 text columns" in refused("export", "--run", run, "--format=huggingface")


def test_more_columns_than_a_record_has_room_for_are_refused(table, refused, toy_model):
    table.to_csv("t.csv")
    flags = "--data=t.csv", "--model", toy_model, "--max_seq_length=6", "--text", *NAMES
    assert "a --max_seq_length of at least 7" in refused("make_records", *flags)
