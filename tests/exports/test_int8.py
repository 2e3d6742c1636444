"""An ONNX export in int8: its graph, and its trial on dev."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
import pytest

import tfbert
from tests import toys
from tests.exports.onnx_helpers import exported
from tests.toy_runs import (
    AWKWARD,
    TOPICS,
    make_run,
)
from tfbert.runtime.serving import ServedModel


def test_the_last_block_has_no_product_for_each_token_and_int8_cannot_overflow():
    graph = onnx.load(exported(make_run(), quantize="int8") / "model.onnx").graph
    constants = {each.name: onnx.numpy_helper.to_array(each) for each in graph.initializer}
    kernels = [constants[node.input[1]] for node in graph.node if node.op_type == "MatMulInteger"]
    assert len(kernels) == 6 * (toys.CONFIG.num_hidden_layers - 1)
    # Without VNNI, two products with a uint8 are summed in an int16.
    assert 2**14 < 2 * 255 * max(int(abs(each).max()) for each in kernels) < 2**15
    [words] = [each for each in constants.values() if each.shape == (len(toys.TOKENS), 16)]
    assert words.dtype == np.int8


def test_int8_scores_itself_on_dev_as_evaluate_does(command, toy_run, toy_records):
    printed = command(
        "export", "--run", toy_run, "--format=onnx", "--quantize=int8", "--output_dir=out"
    )
    dev = pd.read_parquet(toy_records / "label/dev.parquet")
    ours, theirs = (
        tfbert.evaluate(tfbert.EvaluateSettings(run=each, data=dev))["label"]["accuracy"]
        for each in ("out", toy_run)
    )
    assert theirs > 0.8
    assert f"on {len(dev)} dev rows: accuracy {ours:.4f} in int8 and {theirs:.4f} in" in " ".join(
        printed.split()
    )
    assert "warning" not in printed


def test_a_loss_in_int8_is_warned_of(command, toy_run, toy_records, monkeypatch):
    flags = "--records", toy_records, "--num_train_steps=0", "--ngrams=false", "--output_dir=run"
    command("finetune", "--model", toy_run, *flags)
    monkeypatch.setattr("tfbert.models.onnx.int8._MAX_INT8", 0.4)  # every weight rounds to 0
    printed = command("export", "--run=run", "--format=onnx", "--quantize=int8")
    assert "warning: The task loses 0." in printed


def test_a_run_of_release_1_is_scored_on_its_records_if_they_are_there(command):
    released = Path(__file__).parents[1] / "released/v1"
    flags = "export", "--run", released / "run", "--format=onnx", "--quantize=int8"
    assert "No dev rows of tea, same, score were found" in command(*flags)
    shutil.copytree(released / "records", "records")
    printed = command(*flags)
    assert "tea, on " in printed
    assert "No dev rows" not in printed


@pytest.mark.parametrize("options", [{}, {"pooling": "mean", "head_kind": "bert"}])
def test_in_int8_a_text_gets_the_same_answer_alone_as_among_others(options):
    config = replace(toys.CONFIG, hidden_size=64, intermediate_size=128, num_hidden_layers=3)
    run = make_run(tasks=(TOPICS,), config=config, scale=0.1, **options)
    model, texts = ServedModel(exported(run, quantize="int8")), [t for t, _ in toys.reviews(200)]

    def chances(answers):
        return [list(each["probabilities"].values()) for each in answers]

    together = chances(model([*texts, *AWKWARD]))[:200]
    np.testing.assert_allclose(together, chances(model([t])[0] for t in texts), atol=2e-6)
    exact = tfbert.load_run(run).predict(texts).iloc[:, 1:].to_numpy()
    assert abs(together - exact).mean() < 0.25 * exact.std(axis=0).mean()


def test_a_model_too_large_for_float32_exports_in_int8(command, refused, toy_run, monkeypatch):
    size = (toy_run / "model.safetensors").stat().st_size
    monkeypatch.setattr("tfbert.models.onnx.model._MAX_WEIGHT_BYTES", size // 2)
    flags = "export", "--run", toy_run, "--format=onnx"
    assert "needs --quantize int8" in refused(*flags)
    expected = json.loads((toy_run / "metrics.json").read_text())["dev"]["label"]["accuracy"]
    assert f"and {expected:.4f} in float32" in " ".join(command(*flags, "--quantize=int8").split())
