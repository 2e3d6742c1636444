"""One toy BERT in four formats, against what Google's own code computed with it."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from tfbert import FinetuneSettings, TfbertError
from tfbert.model.encoder import encode
from tfbert.model.heads import mlm_logits, nsp_logits, pooled
from tfbert.model.layers import Layers
from tfbert.records.packing import pack
from tfbert.runs.folder import read_run
from tfbert.runs.start import load_start
from tfbert.training.optimizer import Adam, Schedule

HAS_NSP = {
    "tf1_checkpoint": True,
    "huggingface_legacy": True,
    "hub_tf1_module": False,
    "hub_tf2_savedmodel": False,
}


def load(model=None, **settings):
    return load_start(FinetuneSettings(model=model, **settings)).bert


def writable_copy(folder):
    copy = shutil.copytree(folder, Path(folder.name), copy_function=shutil.copyfile)
    for each in (copy, *copy.rglob("*")):
        each.chmod(0o755)
    return copy


@pytest.fixture(scope="module")
def expected(reference):
    return dict(np.load(reference / "expected.npz"))


@pytest.fixture(scope="module")
def packed(expected):
    return pack(expected["input_ids"], expected["input_mask"], expected["segment_ids"])


def at_cls(layers, packed):
    return encode(layers, packed, np.zeros((6, 1), np.int32))


@pytest.mark.parametrize("name", HAS_NSP)
def test_each_format_gives_the_original_outputs(reference, expected, packed, name, capsys):
    bert = load(reference / name)
    layers = Layers(bert.config, bert.weights)
    tokens = encode(layers, packed).numpy()
    got = {
        "pooled_output": pooled(layers, at_cls(layers, packed)),
        "mlm_log_probs": tf.nn.log_softmax(
            mlm_logits(layers, encode(layers, packed, expected["masked_lm_positions"]))
        ),
    }
    if HAS_NSP[name]:
        got["nsp_log_probs"] = tf.nn.log_softmax(nsp_logits(layers, at_cls(layers, packed)))
    for key, value in got.items():
        np.testing.assert_allclose(value, expected[key], atol=1e-5, rtol=0, err_msg=key)
    for example, mask in enumerate(expected["input_mask"]):
        theirs = expected["sequence_output"][example][mask == 1]
        np.testing.assert_allclose(tokens[packed.example_ids.ravel() == example], theirs, atol=1e-5)

    printed = capsys.readouterr()
    assert "Left out" not in printed.out + printed.err
    assert ("casing is not stated" in printed.out) == (not name.startswith("hub"))
    assert (len(bert.vocabulary), bert.vocabulary.do_lower_case) == (296, True)
    # This covers the key biases too, which no output shows.
    original = tf.train.load_checkpoint(str(reference / "tf1_checkpoint/bert_model.ckpt"))
    assert len(bert.weights) == (46 if HAS_NSP[name] else 44)
    np.testing.assert_equal(bert.weights, {key: original.get_tensor(key) for key in bert.weights})


def test_ten_training_steps_follow_the_original(reference, expected, packed):
    bert = load(reference / "tf1_checkpoint")
    weights = {name: tf.Variable(value) for name, value in bert.weights.items()}
    adam, schedule = Adam(weights, 0.01, dict.fromkeys(weights, 1), False), Schedule(1e-3, 10, 3)
    layers, cross_entropy = Layers(bert.config, weights), tf.losses.sparse_categorical_crossentropy
    counted = expected["masked_lm_weights"].ravel()

    @tf.function(autograph=False)
    def step(rate):
        with tf.GradientTape() as tape:
            logits = mlm_logits(layers, encode(layers, packed, expected["masked_lm_positions"]))
            mlm = cross_entropy(expected["masked_lm_ids"].ravel(), logits, from_logits=True)
            logits = nsp_logits(layers, at_cls(layers, packed))
            nsp = cross_entropy(expected["next_sentence_labels"], logits, from_logits=True)
            loss = tf.reduce_sum(mlm * counted) / (counted.sum() + 1e-5) + tf.reduce_mean(nsp)
        gradients = tf.nest.map_structure(tf.convert_to_tensor, tape.gradient(loss, weights))
        return loss, adam.update(gradients, rate)

    losses, norms = np.transpose([step(tf.constant(schedule.rate(n))) for n in range(10)])
    np.testing.assert_allclose(losses, expected["train_loss"], rtol=1e-5)
    np.testing.assert_allclose(norms, expected["train_grad_norm"], rtol=1e-4)
    after = pooled(layers, at_cls(layers, packed))
    np.testing.assert_allclose(after, expected["pooled_output_after_training"], atol=1e-4)


@pytest.mark.parametrize(
    ("name", "file"),
    [
        ("tf1_checkpoint", "bert_model.ckpt.data-00000-of-00001"),
        ("tf1_checkpoint", "bert_model.ckpt.index"),
        ("huggingface_legacy", "pytorch_model.bin"),
        ("hub_tf1_module", "saved_model.pb"),
        ("hub_tf2_savedmodel", "variables/variables.data-00000-of-00001"),
    ],
)
def test_a_truncated_file_is_named_as_such(reference, name, file):
    path = writable_copy(reference / name) / file
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(TfbertError, match="cut short or damaged"):
        load(name)


def test_google_s_records_train_with_google_s_flags(command, reference):
    folder = reference / "tf1_checkpoint"
    printed = command(
        *("finetune", "--records", reference / "classifier.tfrecord", "--num_train_steps=1"),
        *("--init_checkpoint", folder / "bert_model.ckpt", "--vocab_file", folder / "vocab.txt"),
        *("--bert_config_file", folder / "bert_config.json", "--do_lower_case=True"),
    )
    assert "nothing is known about this model's quality" in printed
    assert read_run(next(Path("runs").iterdir())).tasks[0].classes == ("0", "1", "2")
