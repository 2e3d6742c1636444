"""Training only the used rows of the embedding matrix."""

import numpy as np
import pandas as pd

from tests import toys
from tests.outputs import weights
from tfbert.pretrained.names import WORD_EMBEDDINGS
from tfbert.training.step import TrainStep

ROWS = pd.DataFrame(toys.reviews(200), columns=["text", "label"]).drop_duplicates("text")
CLASSES = ("bad", "fair", "good")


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
