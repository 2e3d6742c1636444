import json
import pickle
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import tfbert
from tests import plain_bert, toys
from tests.outputs import features, weights
from tests.toy_runs import SAME, SHORT, TEA, make_run
from tfbert.runtime.layout import Features


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return tfbert.load_run(make_run(tmp_path_factory.mktemp("run"), (TEA, SAME)))


def test_a_list_a_series_and_a_dataframe_get_what_the_command_writes(command, toy_run):
    frame = pd.DataFrame({"Body": [*SHORT, None]}, index=list("uvwxyz"), dtype="string")
    frame.to_parquet("t.parquet")
    command("predict", "--run", toy_run, "--data=t.parquet", "--text=body", "--output_file=o.csv")
    expected = pd.read_csv("o.csv").drop(columns="Body")
    model = tfbert.load_run(toy_run)
    pd.testing.assert_frame_equal(model.predict([*SHORT, ""]), expected)
    for got in (model.predict(frame, text="body"), model.predict(frame["Body"])):
        pd.testing.assert_frame_equal(got, expected.set_index(frame.index))


def test_pairs_come_as_tuples_or_columns_and_whole_numbers_stay_numbers(model):
    pairs = list(zip(SHORT, reversed(SHORT), strict=True))
    got = model.predict(pairs, task="same")
    assert got.equals(model.predict(pd.DataFrame(pairs, columns=["a", "b"]), task="same"))
    assert got["prediction"].tolist() == (got["probability_1"] > 0.5).astype(int).tolist()
    assert model.tasks == ("tea", "same")


def test_no_texts_get_no_answers(model):
    assert model.predict([], task="same").shape == (0, 3)
    assert model.embed([]).shape == (0, 16)


@pytest.mark.parametrize(
    ("data", "task", "message"),
    [
        ("one string", "tea", "Give a list"),
        (["a"], "same", "takes pairs"),
        ([("a", "b")], "tea", "single strings"),
        (["a", ("a", "b")], "tea", "all are strings"),
        ([{"body": "a"}], None, "the texts of no task"),
        (pd.DataFrame({"body": ["a"]}), "tea", "no column 'text'"),
    ],
)
def test_a_mistake_raises(model, data, task, message):
    with pytest.raises(tfbert.TfbertError, match=message):
        model.predict(data, task=task)


def test_embeddings_are_a_padded_bert_s():
    words = [["tea", "was", "great"], ["jam"]]
    ids = np.zeros((2, 16), np.int32)
    for row, each in zip(ids, words, strict=True):
        row[: len(each) + 2] = [toys.TOKENS.index(t) for t in ("[CLS]", *each, "[SEP]")]
    run, mask = make_run(pooling="mean"), (ids > 0).astype(np.int32)
    states = np.asarray(plain_bert.sequence_output(weights(run), toys.CONFIG, (ids, mask, 0 * ids)))
    model, texts = tfbert.load_run(run), list(map(" ".join, words))
    mean = (states * mask[..., None]).sum(axis=1) / mask.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(model.embed(texts), mean, atol=1e-5)
    np.testing.assert_allclose(model.embed(texts, pooling="cls"), states[:, 0], atol=1e-5)
    with pytest.raises(tfbert.TfbertError, match="no pooler"):
        model.embed(texts, pooling="pooler")


def test_embed_gives_chosen_layers_and_every_token():
    run = make_run(tasks=[TEA])
    model, given = tfbert.load_run(run), Features(**tfbert.load_tokenizer(run)(SHORT))
    first, last = (
        plain_bert.sequence_output(weights(run), replace(toys.CONFIG, num_hidden_layers=n), given)
        for n in (1, 2)
    )
    found = model.embed(SHORT, pooling="none", layers=[-1, 0])
    assert list(found[0].index) == ["[CLS]", "the", "tea", "was", "great", ".", "[SEP]"]
    for own, expected, mask in zip(found, np.c_[last, first], given.input_mask, strict=True):
        np.testing.assert_allclose(own, expected[mask == 1], atol=1e-4)
    np.testing.assert_allclose(model.embed(SHORT, pooling="cls", layers=-2), first[:, 0], atol=1e-4)
    for flags, message in (
        ({"layers": 2}, "from -2 to 1"),
        ({"layers": 0, "pooling": "pooler"}, "last"),
    ):
        with pytest.raises(tfbert.TfbertError, match=message):
            model.embed(SHORT, **flags)


def test_the_jobs_take_a_dataframe_as_they_take_its_file(
    toy_table, toy_model, toy_records, toy_run
):
    frame = pd.read_csv(toy_table).rename_axis("id")
    settings = tfbert.MakeRecordsSettings(data=frame, model=toy_model, max_seq_length=16)
    made, expected = (
        features(*sorted(each.glob("label/*.tfrecord")))
        for each in (tfbert.make_records(settings), toy_records)
    )
    np.testing.assert_equal(made, expected)
    manifest = json.loads(Path("records/data/manifest.json").read_text())
    assert manifest["tasks"][0]["splits"]["dev"]["source"] == "DataFrame"

    scores = [
        tfbert.evaluate(tfbert.EvaluateSettings(run=toy_run, data=each))
        for each in (frame, toy_table)
    ]
    assert scores[0] == scores[1]
    tfbert.predict(tfbert.PredictSettings(run=toy_run, data=frame, output_file="out.csv"))
    assert pd.read_csv("out.csv", index_col="id").iloc[:, :2].equals(frame)


@pytest.mark.parametrize("name", ["tf1_checkpoint", "huggingface_legacy", "hub_tf2_savedmodel"])
def test_a_pretrained_model_in_any_format_embeds_as_a_padded_bert_does(reference, name):
    stored = tf.train.load_checkpoint(str(reference / "tf1_checkpoint/bert_model.ckpt"))
    w = {key: stored.get_tensor(key) for key in stored.get_variable_to_shape_map()}
    config = SimpleNamespace(
        **json.loads((reference / "tf1_checkpoint/bert_config.json").read_text())
    )
    records = features(reference / "classifier.tfrecord")
    inputs = [records[key] for key in ("input_ids", "input_mask", "segment_ids")]
    states = plain_bert.sequence_output(w, config, inputs)
    table = pd.read_csv(reference / "classifier_input.tsv", sep="\t", na_filter=False)
    model = tfbert.load_run(reference / name, max_seq_length=32)
    got = model.embed(table, text=["text_a", "text_b"], pooling="cls")
    np.testing.assert_allclose(got, states[:, 0], atol=1e-5)


def test_a_run_that_is_named_like_a_size_is_still_that_run():
    make_run("tiny")
    assert tfbert.load_run("tiny").tasks == ("tea",)


def test_a_run_s_tokenizer_needs_no_weights():
    run = make_run()
    expected = tfbert.load_tokenizer(run)(SHORT)
    (run / "model.safetensors").unlink()
    tokenizer = pickle.loads(pickle.dumps(tfbert.load_tokenizer(run, task="tea")))
    np.testing.assert_equal(tokenizer(SHORT), expected)
