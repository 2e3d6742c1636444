"""A pruned run in the formats that run Keras, or whose layers must all have one shape."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from scipy.special import softmax

import tfbert
from tests import plain_bert, toys
from tests.outputs import weights
from tests.pretrained.families import models
from tests.toy_runs import SHORT, make_run, printed_code
from tfbert.models.run.description import read_run
from tfbert.pretrained.architecture import can_prune
from tfbert.runtime.layout import Features
from tfbert.runtime.model_config import LayerSize

# No layer is whole, so the padded ones are narrower than the original's.
THIN = replace(toys.PRUNED_CONFIG, intermediate_size=40)
EXPORT = ("export", "--run=run", "--output_dir=out")


def compute_plain_probabilities(run):
    inputs = tfbert.load_tokenizer(run)(SHORT)
    features = Features(inputs["input_ids"], inputs["input_mask"], inputs["segment_ids"])
    return softmax(plain_bert.outputs(weights(run), read_run(run).model, features, "tea"), axis=1)


def test_keras_hub_gives_the_outputs_of_the_pruned_model(command):
    run = make_run(config=THIN)
    printed = command(*EXPORT, "--format=kerashub")
    assert "the padded model is not as fast" in " ".join(printed.split())
    loaded = {}
    exec(printed_code(printed), loaded)
    assert loaded["classifier"].backbone.intermediate_dim == 24
    found = loaded["classifier"].predict(SHORT, verbose=0)
    np.testing.assert_allclose(found, compute_plain_probabilities(run), atol=1e-5)


@pytest.mark.parametrize("encoder_only", [False, True])
def test_a_transformers_export_has_layers_of_one_shape_and_the_same_outputs(command, encoder_only):
    run = make_run(config=THIN, head_kind="bert" if encoder_only else "linear")
    command(*EXPORT, "--format=huggingface", f"--encoder_only={encoder_only}")
    config = json.loads(Path("out/config.json").read_text())
    assert (config["num_attention_heads"], config["intermediate_size"]) == (4, 24)
    card = Path("out/README.md").read_text()
    assert "pruned to 3 layers, with 3 + 1 + 2 attention heads and 5 + 24 + 9 feed-forward" in card
    assert "not as fast" in card

    padded = toys.loaded("out")  # which checks every shape against config.json
    features = toys.random_features([16, 5])
    np.testing.assert_allclose(
        plain_bert.sequence_output(padded.weights, padded.encoder, features),
        plain_bert.sequence_output(weights(run), THIN, features),
        atol=1e-5,
    )


def test_layers_that_need_no_padding_get_no_note(command):
    make_run(config=replace(toys.CONFIG, pruned_sizes=(LayerSize(2, 7), LayerSize(2, 7))))
    assert "padded" not in command(*EXPORT, "--format=huggingface")


def test_a_saved_model_gives_the_outputs_of_the_pruned_model(command):
    run = make_run(config=THIN, head_kind="bert", pooling="mean")
    command(*EXPORT, "--format=savedmodel")
    served = tf.saved_model.load("out").signatures["tea"](text=tf.constant(SHORT))
    np.testing.assert_allclose(served["probabilities"], compute_plain_probabilities(run), atol=1e-5)


def test_every_family_but_modernbert_can_be_pruned():
    for name in models.NAMES:
        assert can_prune(toys.loaded(models.copied(name)).encoder) == ("modernbert" not in name)
