"""A pruned run is an ordinary run: it loads, embeds and is trained further."""

import json
from dataclasses import replace
from pathlib import Path

import keras
import numpy as np
import pytest

import tfbert
from tests import plain_bert, toys
from tests.outputs import weights
from tests.toy_runs import SHORT, make_run
from tfbert.models.run.description import read_run
from tfbert.runtime.layout import Features
from tfbert.runtime.model_config import LayerSize

QUERY = "attention/self/query/kernel"


def test_its_keras_files_and_its_embeddings_are_those_of_the_plain_model():
    run = make_run(config=toys.PRUNED_CONFIG, pooling="cls")
    trained = tfbert.load_run(run)
    inputs = tfbert.load_tokenizer(run)(SHORT)
    features = Features(inputs["input_ids"], inputs["input_mask"], inputs["segment_ids"])
    vectors = plain_bert.sequence_output(weights(run), toys.PRUNED_CONFIG, features)[:, 0]
    np.testing.assert_allclose(trained.embed(SHORT), vectors, atol=1e-5)

    tfbert.load_encoder(run).save("encoder.keras")
    encoder = keras.saving.load_model("encoder.keras")
    np.testing.assert_allclose(encoder(inputs)["sequence_output"][:, 0], vectors, atol=1e-5)

    trained.keras_model.save("run.keras")
    logits = plain_bert.outputs(weights(run), read_run(run).model, features, "tea")
    np.testing.assert_allclose(
        keras.saving.load_model("run.keras")(inputs)["tea"], logits, atol=1e-5
    )


@pytest.mark.parametrize("job", ["finetune", "pretrain"])
def test_further_training_keeps_its_sizes(command, toy_records, pretraining_records, job):
    sizes = (LayerSize(heads=1, units=5),)  # one layer, since each takes time to trace
    first = make_run(config=replace(toys.PRUNED_CONFIG, num_hidden_layers=1, pruned_sizes=sizes))
    flags = ["--records", pretraining_records]
    if job == "finetune":
        flags = ["--records", toy_records, "--head=bert", "--baselines=false"]
    command(job, "--model", first, *flags, "--num_train_steps=2", "--output_dir=next")

    assert read_run(Path("next")).model.encoder.pruned_sizes == sizes
    assert weights("next")[f"bert/encoder/layer_0/{QUERY}"].shape == (16, 4)
    if job == "finetune":
        assert weights("next")[f"heads/label/layer/{QUERY}"].shape == (16, 16)
    assert "The encoder is pruned to 1 layer," in Path("next/report.html").read_text()


@pytest.mark.parametrize(
    ("sizes", "words"),
    [
        ([[3, 5], [1, 24]], "pruned_sizes` has 2 sizes for 3 layers"),
        ([[3, 5], [0, 24], [2, 9]], "pruned_sizes[1]` is [0, 24], but a layer has 1 to 4 heads"),
        ([[3, 5], [1, 24], [2, 25]], "pruned_sizes[2]` is [2, 25]"),
        ([[3, 5], [1], [2, 9]], "pruned_sizes[1]"),
        ([[3, 5], [1, 24], [2, 9.5]], "pruned_sizes[2]"),
    ],
)
def test_damaged_sizes_are_named(refused, sizes, words):
    path = make_run(config=toys.PRUNED_CONFIG) / "run.json"
    stored = json.loads(path.read_text())
    stored["model"]["encoder"]["pruned_sizes"] = sizes
    path.write_text(json.dumps(stored))
    message = refused("export", "--run=run", "--format=onnx")
    assert "run.json was altered or damaged" in message
    assert words in message


def test_damaged_sizes_of_an_export_are_named():
    run = make_run(config=toys.PRUNED_CONFIG)
    path = tfbert.export(run=run, format="onnx", output_dir="out") / "export.json"
    stored = json.loads(path.read_text())
    stored["model"]["encoder"]["pruned_sizes"].pop()
    path.write_text(json.dumps(stored, indent=2))
    with pytest.raises(tfbert.TfbertError, match="has 2 sizes for 3 layers"):
        tfbert.load_run("out")
