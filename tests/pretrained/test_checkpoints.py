"""Google's checkpoints, on files that the tests write."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from tests import toys
from tests.toys import loaded
from tfbert import TfbertError
from tfbert.io.files import find_input_files
from tfbert.io.vocabulary_files import save_vocabulary
from tfbert.pretrained.shapes import list_encoder_shapes

WEIGHTS = toys.random_weights(list_encoder_shapes(toys.CONFIG))


def save_checkpoint(prefix, arrays):
    names, values = zip(*arrays.items(), strict=True)
    tf.raw_ops.SaveV2(
        prefix=prefix, tensor_names=names, shape_and_slices=[""] * len(names), tensors=values
    )


@pytest.fixture
def release():
    slots = {f"{name}/adam_{m}": value for name, value in WEIGHTS.items() for m in "mv"}
    save_checkpoint("bert/model.ckpt-9", WEIGHTS | slots | {"global_step": 9})
    config = vars(toys.CONFIG) | {"hidden_act": "gelu"}
    Path("bert/bert_config.json").write_text(json.dumps(config))
    save_vocabulary(toys.VOCABULARY, Path("bert"))


@pytest.mark.parametrize(
    "settings",
    [
        {"model": "bert"},
        {"model": "bert/model.ckpt-9.index"},
        {"init_checkpoint": "bert/model.ckpt-9"},
    ],
)
def test_a_checkpoint_loads_without_its_optimizer(release, settings, capsys):
    bert = loaded(**settings, do_lower_case=True)
    assert (bert.encoder, bert.vocabulary) == (toys.CONFIG, toys.VOCABULARY)
    np.testing.assert_equal(bert.weights, WEIGHTS)
    assert capsys.readouterr().out == ""


def test_among_several_checkpoints_only_the_state_file_chooses(release):
    save_checkpoint("bert/model.ckpt-10", {name: 2 * value for name, value in WEIGHTS.items()})
    with pytest.raises(TfbertError, match="several checkpoints"):
        loaded("bert")
    Path("bert/checkpoint").write_text('model_checkpoint_path: "/elsewhere/model.ckpt-9"')
    np.testing.assert_equal(loaded("bert").weights, WEIGHTS)


def test_the_config_and_vocabulary_may_lie_elsewhere(release):
    shutil.move("bert/vocab.txt", "v.txt")
    shutil.move("bert/bert_config.json", "c.json")
    flags = {"init_checkpoint": "bert/model.ckpt-9"}
    with pytest.raises(TfbertError, match="--bert_config_file"):
        loaded(**flags)
    with pytest.raises(TfbertError, match="--vocab_file"):
        loaded(**flags, bert_config_file="c.json")
    assert loaded(**flags, bert_config_file="c.json", vocab_file="v.txt").encoder == toys.CONFIG


def test_brackets_in_a_folder_s_name_are_no_pattern(reference):
    expected = loaded(reference / "tf1_checkpoint").weights
    folder = shutil.copytree(reference / "tf1_checkpoint", "model[1]")
    np.testing.assert_equal(loaded(folder).weights, expected)
    assert find_input_files(Path(folder, "*.txt"), "--data") == [Path(folder, "vocab.txt")]
