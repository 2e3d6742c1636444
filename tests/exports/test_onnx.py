"""An ONNX export against its run, whose Keras model shares no arithmetic with it."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
import pytest
import tokenizers
from onnx.reference import ReferenceEvaluator

import tfbert
from tests import processes, toys
from tests.exports.onnx_helpers import (
    EVERY_KIND,
    TEXTS,
    assert_same,
    data_for,
    exported,
    needs_reference_evaluator,
)
from tests.pretrained.families import models
from tests.toy_runs import (
    NAMES,
    SAME,
    SHORT,
    TEA,
    make_run,
)
from tfbert.runtime.serving import ServedModel


@pytest.mark.parametrize(
    ("tasks", "options"),
    [
        (EVERY_KIND, {}),
        (EVERY_KIND, {"pooling": "mean", "head_kind": "mlp", "prefix_id": 9}),
        (EVERY_KIND, {"pooling": "cls", "head_kind": "bert", "truncation": "tail"}),
        # With no head that reads every token, the last block runs at [CLS] alone.
        ((TEA, SAME), {}),
        ((SAME,), {"pooling": "cls", "config": replace(toys.CONFIG, hidden_act="gelu_erf")}),
    ],
)
def test_every_kind_head_and_pooling_answers_as_the_run_does(tasks, options):
    run = tfbert.load_run(make_run(tasks=tasks, **options))
    alone, ours = ServedModel(folder := exported("run")), tfbert.load_run(folder)
    onnx.checker.check_model(folder / "model.onnx", full_check=True)
    assert alone.tasks == ours.tasks == run.tasks
    for task in tasks:
        expected = run.predict(data := data_for(task), task=task.name)
        assert_same(alone(data, task.name), expected)
        assert_same(alone(data[2:3], task.name), expected[2:3].reset_index(drop=True))
        pd.testing.assert_frame_equal(ours.predict(data, task=task.name), expected, atol=2e-5)
        assert alone([], task.name) == []
    if NAMES in tasks:
        words = [text.split() for text in SHORT]
        assert_same(alone(words, "names"), run.predict(words, task="names"))


@pytest.mark.parametrize(("name", "head"), models.MODELS)
def test_every_family_gives_its_keras_model_s_outputs(name, head):
    texts = [*TEXTS, "tea " * 40]  # beyond ModernBERT's local window
    run = tfbert.load_run(source := models.copied(name, head))
    if run.tasks:
        data = list(zip(texts, texts[::-1], strict=True)) if "Question" in head else texts
        assert_same(ServedModel(exported(source))(data), run.predict(data))
        assert len(ServedModel(exported(source, "small", quantize="int8"))(data)) == len(data)
    folder = exported(source, "encoder", encoder_only=True)
    found = [each["embedding"] for each in ServedModel(folder)(texts)]
    np.testing.assert_allclose(found, run.embed(texts), atol=2e-5)
    by_token = (model.embed(texts, pooling="none") for model in (tfbert.load_run(folder), run))
    pd.testing.assert_frame_equal(*map(pd.concat, by_token), atol=5e-5)


def test_an_encoder_keeps_its_run_s_clean_up_and_pooling(refused):
    expected = tfbert.load_run(make_run()).embed(TEXTS)
    model = tfbert.load_run(folder := exported("run", encoder_only=True))
    np.testing.assert_allclose(model.embed(TEXTS), expected, atol=2e-5)
    found = [each["embedding"] for each in ServedModel(folder)(TEXTS)]
    np.testing.assert_allclose(found, expected, atol=2e-5)
    with pytest.raises(tfbert.TfbertError, match="by its own pooling"):
        model.embed(TEXTS, pooling="cls")
    with pytest.raises(tfbert.TfbertError, match="holds only an encoder"):
        model.predict(TEXTS)


@pytest.mark.parametrize("quantize", ["none", "int8"])
@needs_reference_evaluator
def test_another_runtime_needs_only_the_graph_and_tokenizer_json(quantize):
    run = tfbert.load_run(make_run(tasks=(SAME,), scale=0.2))
    folder, pairs = exported("run", quantize=quantize), [("The tea.", "jam"), ("okay", "is stale")]
    tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.enable_padding(length=100)  # longer than the run's records
    encoded = tokenizer.encode_batch(pairs)
    names = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
    inputs = {k: np.array([getattr(each, v) for each in encoded]) for k, v in names.items()}
    graph = onnx.load(folder / "model.onnx")
    assert {node.domain for node in graph.graph.node} == {""}
    [logits] = ReferenceEvaluator(graph).run(["logits"], inputs)
    chances = np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)
    tolerance = 1e-5 if quantize == "none" else 0.01
    np.testing.assert_allclose(chances, run.predict(pairs).iloc[:, 1:], atol=tolerance)
    assert json.loads((folder / "labels.json").read_text()) == {"logits": ["0", "1"]}


def test_the_verbs_take_an_export_and_load_no_tensorflow(command, toy_run, toy_table):
    program = f"""
        import tfbert
        from tfbert.cli import main
        assert main(["export", "--run={toy_run}", "--format=onnx", "--output_dir=out"]) == 0
        given = ["--run=out", "--data={toy_table}"]
        assert main(["predict", *given, "--top_k=2", "--output_file=ours.csv"]) == 0
        assert main(["evaluate", *given, "--output_file=ours.json"]) == 0
        print(tfbert.load_run("out").predict(["great fresh tea"])["prediction"][0])
    """
    assert processes.python(program, without=["tensorflow", "keras"]).endswith("good\n")
    given = "--run", toy_run, "--data", toy_table
    command("predict", *given, "--top_k=2", "--output_file=theirs.csv")
    command("evaluate", *given, "--output_file=theirs.json")
    pd.testing.assert_frame_equal(pd.read_csv("ours.csv"), pd.read_csv("theirs.csv"), atol=1e-5)
    ours, theirs = (json.loads(Path(f"{n}.json").read_text())["label"] for n in ("ours", "theirs"))
    assert ours == pytest.approx(theirs, abs=1e-5)


def test_what_an_export_cannot_do_is_refused(refused, toy_table):
    folder, use = exported(make_run()), ("--run=out", "--data", toy_table)
    assert "needs --format onnx" in refused(
        "export", "--run=run", "--format=savedmodel", "--quantize=int8"
    )
    assert "is an export itself" in refused("export", "--run=out", "--format=huggingface")
    assert "only for serving" in refused("finetune", "--model=out", "--data", toy_table)
    assert "never replaces an input" in refused(
        "predict", *use, "--output_file=out/labels.json", "--overwrite"
    )
    for use_it in (
        lambda: tfbert.load_run(folder).keras_model,
        lambda: tfbert.load_encoder(folder),
    ):
        with pytest.raises(tfbert.TfbertError, match="is an ONNX export"):
            use_it()
    (folder / "model.onnx").write_bytes((folder / "model.onnx").read_bytes()[:-9])
    assert "model.onnx is missing, damaged" in refused("evaluate", *use)
