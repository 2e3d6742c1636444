"""One toy BERT in four formats, against what Google's own code computed with it."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from tests.outputs import curves
from tests.toys import loaded, pretraining_logits
from tfbert import TfbertError, load_encoder
from tfbert.data.records.serialization import serialize
from tfbert.data.records.tfrecords import Masks
from tfbert.models.packing import pack
from tfbert.models.run.description import read_run
from tfbert.runtime.layout import Features

HAS_NSP = {
    "tf1_checkpoint": True,
    "huggingface_legacy": True,
    "hub_tf1_module": False,
    "hub_tf2_savedmodel": False,
}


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


@pytest.mark.parametrize("name", HAS_NSP)
def test_each_format_gives_the_original_outputs(reference, expected, packed, name, capsys):
    bert = loaded(reference / name)
    got = load_encoder(reference / name)(packed)
    tokens = got.pop("sequence_output")
    logits = pretraining_logits(bert, packed, expected["masked_lm_positions"])
    got |= {f"{head}_log_probs": tf.nn.log_softmax(each) for head, each in logits.items()}
    assert len(got) == 2 + HAS_NSP[name]
    for key, value in got.items():
        np.testing.assert_allclose(value, expected[key], atol=1e-5, rtol=0, err_msg=key)
    for example, mask in enumerate(expected["input_mask"]):
        theirs = expected["sequence_output"][example][mask == 1]
        np.testing.assert_allclose(tokens[packed.example_ids == example], theirs, atol=1e-5)

    printed = capsys.readouterr()
    assert "Left out" not in printed.out + printed.err
    assert ("casing is not stated" in printed.out) == (not name.startswith("hub"))
    assert (len(bert.vocabulary), bert.vocabulary.do_lower_case) == (296, True)
    # This covers the key biases too, which no output shows.
    original = tf.train.load_checkpoint(str(reference / "tf1_checkpoint/bert_model.ckpt"))
    assert len(bert.weights) == (46 if HAS_NSP[name] else 44)
    np.testing.assert_equal(bert.weights, {key: original.get_tensor(key) for key in bert.weights})


@pytest.mark.xla
def test_ten_steps_of_pretrain_follow_the_original(command, reference, expected, packed):
    names = [*Features._fields, *Masks._fields, "next_sentence_labels"]
    with tf.io.TFRecordWriter("batch.tfrecord") as writer:
        for record in serialize({name: expected[name] for name in names}):
            writer.write(record)
    command(
        *("pretrain", "--model", reference / "tf1_checkpoint", "--records=batch.tfrecord"),
        *("--learning_rate=1e-3", "--num_train_steps=10", "--num_warmup_steps=3"),
        *("--train_batch_size=6", "--dropout=0", "--output_dir=run"),
    )
    train = {tag: list(values.values()) for tag, values in curves("run", "train").items()}
    np.testing.assert_allclose(train["loss"], expected["train_loss"], rtol=1e-5)
    np.testing.assert_allclose(train["gradient_norm"], expected["train_grad_norm"], rtol=1e-4)
    np.testing.assert_allclose(train["learning_rate"], expected["train_learning_rate"], rtol=1e-6)
    for head in ("mlm", "nsp"):
        assert train[f"{head}/loss"][0] == pytest.approx(expected[f"{head}_loss"], rel=1e-5)
    after = load_encoder("run")(packed)["pooled_output"]
    np.testing.assert_allclose(after, expected["pooled_output_after_training"], atol=1e-4)


def test_google_s_pretraining_records_train_as_they_are(command, refused, reference):
    flags = ("--model", reference / "tf1_checkpoint", "--num_train_steps=1", "--records")
    pretraining, finetuning = (reference / f"{n}.tfrecord" for n in ("pretraining", "classifier"))
    printed = command("pretrain", *flags, pretraining, "--max_seq_length=32", "--output_dir=run")
    assert "New weights: none." in printed
    assert {"mlm/accuracy", "nsp/accuracy"} <= curves("run", "train").keys()
    message = refused("pretrain", *flags, pretraining, "--max_predictions_per_seq=20")
    assert f"is 20, but {pretraining} has 5" in message
    assert "fine-tuning records, and pretrain needs" in refused("pretrain", *flags, finetuning)
    assert "pretraining records, and finetune needs" in refused("finetune", *flags, pretraining)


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
        loaded(name)


def test_google_s_records_train_with_google_s_flags(command, reference):
    folder = reference / "tf1_checkpoint"
    printed = command(
        *("finetune", "--records", reference / "classifier.tfrecord", "--num_train_steps=1"),
        *("--init_checkpoint", folder / "bert_model.ckpt", "--vocab_file", folder / "vocab.txt"),
        *("--bert_config_file", folder / "bert_config.json", "--do_lower_case=True"),
    )
    assert "nothing is known about this model's quality" in printed
    assert read_run(next(Path("runs").iterdir())).tasks[0].classes == ("0", "1", "2")
