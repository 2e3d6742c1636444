"""Transformers is no dependency. The opt-in tests open these exports with it."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

import tfbert
from tests import toys
from tests.outputs import weights
from tests.toy_runs import PRICE, SAME, SHORT, TEA, make_run
from tfbert.exports import huggingface

EXPORT = ("export", "--format=huggingface", "--output_dir=out")


def written(name):
    return json.loads(Path("out", name).read_text())


def test_a_classifier_has_transformers_names_labels_and_gelu(command):
    output = command(*EXPORT, "--run", make_run(tasks=(SAME, TEA)), "--task=tea")
    expected = {f"bert.{name}": value.shape for name, value in toys.huggingface_tensors().items()}
    expected |= {"classifier.weight": (3, 16), "classifier.bias": (3,)}
    assert {name: v.shape for name, v in load_file("out/model.safetensors").items()} == expected
    config = written("config.json")
    assert config["id2label"] == {"0": "bad", "1": "fair", "2": "good"}
    assert config["architectures"] == ["BertForSequenceClassification"]
    assert config["hidden_act"] == "gelu_new"
    assert written("tokenizer_config.json")["model_max_length"] == 16

    card = Path("out/README.md").read_text()
    for text in (" ".join(output.split()), card):
        assert "keeps head+tail" in text
        assert "no clean-up" in text
    assert "| dev | 0.250 |" in card
    assert "someone" not in card


def test_a_regression_s_scale_goes_into_its_layer(command):
    run = make_run(tasks=(PRICE,), truncation="tail")
    assert "keeps" not in command(*EXPORT, "--run", run)
    model, tensors = tfbert.load_run(run), load_file("out/model.safetensors")
    prices = model.embed(SHORT) @ tensors["classifier.weight"].T + tensors["classifier.bias"]
    np.testing.assert_allclose(prices, model.predict(SHORT), atol=1e-4)
    assert written("config.json")["problem_type"] == "regression"
    assert written("tokenizer_config.json")["truncation_side"] == "left"


@pytest.mark.parametrize(
    ("nsp", "architecture"), [(True, "BertForPreTraining"), (False, "BertForMaskedLM")]
)
def test_a_pretraining_run_reads_back_with_its_heads(command, nsp, architecture):
    config = replace(toys.CONFIG, hidden_act="gelu_erf")
    run = make_run(tasks=(), config=config, mlm="tied", nsp=nsp)
    command(*EXPORT, "--run", run)
    bert = toys.loaded("out")
    assert (bert.encoder, bert.vocabulary) == (config, toys.VOCABULARY)
    np.testing.assert_equal(bert.weights, weights(run))
    assert written("config.json")["architectures"] == [architecture]


@pytest.mark.parametrize(
    ("model", "part"),
    [
        ({"pooling": "mean"}, "--pooling mean"),
        ({"head_kind": "mlp"}, "--head mlp"),
        ({"prefix_id": 9}, "task prefix"),
        ({"tasks": (), "mlm": "linear"}, "linear MLM head"),
    ],
)
def test_what_transformers_lacks_is_named_and_the_encoder_offered(command, refused, model, part):
    run = make_run(**model)
    message = refused(*EXPORT, "--run", run)
    assert part in message
    assert "--encoder_only" in message
    command(*EXPORT, "--run", run, "--encoder_only")
    assert load_file("out/model.safetensors").keys() <= toys.huggingface_tensors().keys()


def test_an_export_is_whole_or_absent_and_replaces_only_an_export(command, refused, monkeypatch):
    run = make_run(tasks=(TEA, SAME))
    export = (*EXPORT, "--run", run, "--task=tea")
    assert "--task one of: tea, same" in refused(*EXPORT, "--run", run)
    assert "did not write" in refused(*export, "--output_dir", run, "--overwrite")
    command(*export)
    assert "--overwrite" in refused(*export, "--task=same")

    def full_disk(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(huggingface, "make_model_card", full_disk)
    assert "No space" in refused(*export, "--task=same", "--overwrite")
    assert len(written("config.json")["id2label"]) == 3
    assert sorted(path.name for path in Path().iterdir()) == ["out", "run"]


@pytest.mark.parametrize("start", ["runs/acme-secret", "acme-secret", "s3://b/acme-secret"])
@pytest.mark.parametrize("key", ["model", "init_checkpoint", "teacher"])
def test_a_card_names_no_folder(command, start, key):
    path = make_run("acme-secret-2") / "run.json"
    stored = json.loads(path.read_text())
    stored["settings"] |= {"model": None, key: [start] if key == "teacher" else start}
    path.write_text(json.dumps(stored))
    command("export", "--run", path.parent, "--format=huggingface", "--output_dir=out")
    assert "starting from another model" in Path("out/README.md").read_text()
    assert [file for file in Path("out").iterdir() if b"acme" in file.read_bytes()] == []


@pytest.mark.parametrize(
    ("steps", "history"),
    [(0, "took the encoder from `tiny`, and did not"), (1200, "fine-tuned it for 1,200 steps")],
)
def test_a_card_says_whether_the_encoder_was_trained(command, steps, history):
    path = make_run() / "run.json"
    stored = json.loads(path.read_text())
    stored["settings"] |= {"model": "tiny", "num_train_steps": steps}
    path.write_text(json.dumps(stored))
    command(*EXPORT, "--run", path.parent)
    assert history in Path("out/README.md").read_text()
