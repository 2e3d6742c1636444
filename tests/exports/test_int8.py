"""An ONNX export in int8: its graph, and its trial on dev."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
import pytest
from onnx.reference import ReferenceEvaluator

import tfbert
from tests import toys
from tests.exports.onnx_helpers import exported
from tests.toy_runs import (
    AWKWARD,
    TOPICS,
    make_run,
)
from tfbert.models.onnx.builder import GraphBuilder
from tfbert.models.onnx.four_bit_embeddings import add_four_bit_lookup
from tfbert.models.onnx.model import build_whole_graph
from tfbert.runtime.serving import ServedModel


def get_network(proto):
    """Returns the body of the graph's loop, which has the encoder and its heads."""
    [loop] = [node for node in proto.graph.node if node.op_type == "Loop"]
    return loop.attribute[0].g


def test_the_last_block_has_no_product_for_each_token_and_int8_cannot_overflow():
    proto = onnx.load(exported(make_run(), quantize="int8") / "model.onnx")
    graph = get_network(proto)
    constants = {each.name: onnx.numpy_helper.to_array(each) for each in proto.graph.initializer}
    kernels = [constants[node.input[1]] for node in graph.node if node.op_type == "MatMulInteger"]
    assert len(kernels) == 6 * (toys.CONFIG.num_hidden_layers - 1)
    # Without VNNI, two products with a uint8 are summed in an int16.
    assert 2**14 < 2 * 255 * max(int(abs(each).max()) for each in kernels) < 2**15
    [words] = [each for each in constants.values() if each.shape == (len(toys.TOKENS), 16)]
    assert words.dtype == np.int8


def test_the_graph_has_only_standard_operators_and_computes_each_norm_once():
    model = toys.loaded(make_run(config=toys.PRUNED_CONFIG, pooling="mean"))
    proto = onnx.load_from_string(build_whole_graph(model, is_int8=True))
    onnx.checker.check_model(proto, full_check=True)
    assert {node.domain for node in get_network(proto).node} == {""}
    norms = [node for node in get_network(proto).node if node.op_type == "LayerNormalization"]
    assert len(norms) == 1 + 2 * toys.PRUNED_CONFIG.num_hidden_layers


@pytest.mark.parametrize(
    ("config", "hidden_size", "bytes_per_row"),
    [(toys.PRUNED_CONFIG, 384, 192), (toys.PRUNED_CONFIG, 128, 128), (toys.CONFIG, 384, 384)],
)
def test_only_a_wide_pruned_encoder_has_four_bit_embeddings(config, hidden_size, bytes_per_row):
    model = toys.loaded(make_run(config=replace(config, hidden_size=hidden_size)))
    proto = onnx.load_from_string(build_whole_graph(model, is_int8=True))
    matrices = [each for each in proto.graph.initializer if each.dims[:1] == [len(toys.TOKENS)]]
    assert max(len(each.raw_data) for each in matrices) == len(toys.TOKENS) * bytes_per_row


def test_four_bits_round_each_block_by_its_own_largest_value():
    matrix = np.random.default_rng(0).normal(size=(4, 96)).astype(np.float32)
    matrix[1] = 0
    matrix[2, 40] = 100
    matrix[3, 70] = -100
    graph = GraphBuilder("lookup")
    rows = add_four_bit_lookup(graph, matrix, graph.add_input("ids", [2, 2]))
    graph.add_output("rows", rows, [2, 2, 96])
    [found] = ReferenceEvaluator(graph.build_model()).run(None, {"ids": np.int64([[0, 1], [2, 3]])})

    blocks = matrix.reshape(-1, 32)
    errors = abs(found.reshape(-1, 32) - blocks)
    steps = abs(blocks).max(axis=1) / 8
    assert (errors.max(axis=1) <= steps).all()
    assert (errors.mean(axis=1) <= steps / 3).all()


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
