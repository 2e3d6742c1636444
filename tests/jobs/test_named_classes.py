"""--classes beside a table's labels."""

import numpy as np
import pandas as pd
import pytest

from tests import toys
from tests.kinds.rows import gathered
from tests.outputs import weights
from tfbert.pretrained.names import WORD_EMBEDDINGS
from tfbert.runtime.errors import TfbertError
from tfbert.training.step import TrainStep

ROWS = pd.DataFrame(toys.reviews(200), columns=["text", "label"]).drop_duplicates("text")
CLASSES = ("bad", "fair", "good")


def test_names_for_a_column_of_ids_are_refused_and_descriptions_are_not():
    table = ROWS.assign(label=ROWS["label"].map(CLASSES.index))
    with pytest.raises(TfbertError, match=r"'label' are '0', '1', '2'.*--classes 0=bad 1=fair"):
        gathered(table, classes=CLASSES)
    assert gathered(table, classes=("0=bad", "1=fair", "2=good")).task.classes == ("0", "1", "2")


@pytest.mark.parametrize("rare", ["refund", "goods"])
def test_a_class_that_the_user_named_is_no_typing_slip(rare):
    table = ROWS.copy()
    table.loc[0, "label"] = rare
    [warning] = gathered(table).warnings
    assert repr(rare) in warning
    assert gathered(table, classes=(*CLASSES, rare)).warnings == ()


def test_the_vocabulary_is_pruned_beside_unlabelled_texts_with_the_same_result(
    command, toy_model, monkeypatch
):
    unlabelled = ROWS[30:].assign(text=ROWS["text"][30:] + " quiz", label=None)
    pd.concat([ROWS[:30], unlabelled]).to_csv("t.csv")
    flags = "--data=t.csv", "--model", toy_model, "--classes", *CLASSES, "--num_train_steps=3"
    # The Keras model reads through the pruned matrix, where ONNX Runtime gets the whole one.
    monkeypatch.setattr("tfbert.models.engines._MAX_LIGHT_WIDTH", 0)
    command("finetune", *flags, "--output_dir=whole")

    sizes = []
    take_steps = TrainStep.__call__

    def recording(step, *arguments):
        sizes.append(step.trained[WORD_EMBEDDINGS].shape[0])
        return take_steps(step, *arguments)

    monkeypatch.setattr(TrainStep, "__call__", recording)
    monkeypatch.setattr("tfbert.models.vocabulary_pruning.MIN_UNUSED_ROWS", 1)
    command("finetune", *flags, "--output_dir=pruned")
    assert max(sizes) < len(toys.TOKENS) / 2
    for name, value in weights("whole").items():
        np.testing.assert_allclose(weights("pruned")[name], value, atol=1e-4, err_msg=name)
    whole, pruned = (np.load(f"{run}/familiar.npz") for run in ("whole", "pruned"))
    np.testing.assert_allclose(pruned["label/mean"], whole["label/mean"], atol=1e-5)
